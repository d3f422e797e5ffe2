//! Text from outside: reading a range, and making any text safe to show.

use std::ops::RangeInclusive;

/// Reads `7` or a rising range such as `7-9`, whose ends are read by `number`.
pub fn range<T: PartialOrd>(
    text: &str,
    number: impl Fn(&str) -> Option<T>,
) -> Option<RangeInclusive<T>> {
    let (first, last) = text.split_once(['-', '–']).unwrap_or((text, text));
    Some(number(first)?..=number(last)?).filter(|range| !range.is_empty())
}

/// `text` on one line, with everything that a terminal would act on escaped.
pub fn printable(text: &str) -> String {
    let reorders = |c| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() || reorders(c) {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

/// The start of `text`, in at most about `bytes` bytes.
pub fn shortened(text: &str, bytes: usize) -> String {
    if text.len() <= bytes {
        return text.to_owned();
    }
    format!("{}…", &text[..text.floor_char_boundary(bytes)])
}

/// A count with its noun: "1 rank", "2 ranks".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_what_a_terminal_would_act_on_and_nothing_else() {
        assert_eq!(printable("é训\"\x1b[2J\n\u{202e}"), "é训\"\\u{1b}[2J\\n\\u{202e}");
    }

    #[test]
    fn shortens_between_characters() {
        assert_eq!(shortened("训练训练", 7), "训练…");
        assert_eq!(shortened("short", 7), "short");
    }
}
