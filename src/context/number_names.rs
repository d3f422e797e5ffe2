//! The names that a job logs its numbers under. History has a fixed size, so they are bounded.

use std::collections::BTreeSet;

const MAX_NAMES: usize = 64;
const MAX_CHARS: usize = 100;

#[derive(Default)]
pub struct NumberNames {
    kept: BTreeSet<String>,
    warned_of: BTreeSet<String>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadName {
    #[error("a name may have {MAX_CHARS} characters at most")]
    TooLong,
    #[error("only the first {MAX_NAMES} names are kept")]
    TooMany,
}

impl NumberNames {
    pub fn admit(&mut self, name: &str) -> Result<(), BadName> {
        match self.kept.contains(name) {
            true => Ok(()),
            false if shortened(name) != name => Err(BadName::TooLong),
            false if self.kept.len() == MAX_NAMES => Err(BadName::TooMany),
            false => {
                self.kept.insert(name.to_owned());
                Ok(())
            }
        }
    }

    /// The warning that a number was left out, unless its name has had one, or too many have.
    pub fn warning(&mut self, name: &str, why: &str) -> Option<String> {
        let name = shortened(name);
        let is_first = self.warned_of.len() < MAX_NAMES && self.warned_of.insert(name.to_owned());
        is_first.then(|| format!("the number {name:?} is not recorded: {why}"))
    }
}

fn shortened(name: &str) -> &str {
    name.char_indices().nth(MAX_CHARS).map_or(name, |(end, _)| &name[..end])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_warnings_are_bounded() {
        let mut names = NumberNames::default();
        assert_eq!(names.admit(&"é".repeat(MAX_CHARS + 1)), Err(BadName::TooLong));
        let all = || (0..1000).map(|it| it.to_string());
        assert_eq!(all().filter(|it| names.admit(it).is_ok()).count(), MAX_NAMES);
        assert_eq!((names.admit("0"), names.admit("new")), (Ok(()), Err(BadName::TooMany)));

        assert_eq!(
            names.warning("a\n", "why").unwrap(),
            r#"the number "a\n" is not recorded: why"#
        );
        assert_eq!(names.warning("a\n", "another reason"), None);
        assert_eq!(all().filter_map(|it| names.warning(&it, "why")).count(), MAX_NAMES - 1);
    }
}
