//! The meaning layer: finds keys however they are spelt, and checks their values.

mod declare;
mod section;
pub(crate) mod values;

pub(crate) use self::declare::section;
pub(crate) use self::section::Section;

use super::text::is_blank;

/// What is left of a name without case, spaces, hyphens and underscores. Equal folds are one name.
pub(crate) fn fold(name: &str) -> String {
    let counts = |c: &char| !is_blank(*c) && !matches!(c, '_' | '-');
    name.chars().map(narrow).filter(counts).map(|c| c.to_ascii_lowercase()).collect()
}

/// The ASCII character behind a full-width one, as Chinese and Japanese keyboards type them.
fn narrow(c: char) -> char {
    match c {
        '！'..='～' => char::from_u32(c as u32 - '！' as u32 + '!' as u32).unwrap_or(c),
        _ => c,
    }
}
