//! What users write to choose among dotted names, such as `Module.blocks.0.qkv.Linear.forward.0`.

use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

/// A name or a glob, with `*` and `?`. It matches any run of whole parts of a dotted name, so
/// `blocks.1` finds that module and all below it, and not `blocks.10`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(with = "String"))]
#[serde(from = "String", into = "String")]
pub struct Pattern {
    text: String,
    among_dots: WildMatch,
}

impl Pattern {
    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub fn matches(&self, name: &str) -> bool {
        self.among_dots.matches(&format!(".{name}."))
    }
}

impl From<String> for Pattern {
    fn from(text: String) -> Self {
        // A bare number means a layer of a `Sequential`, and not the count that ends a name.
        let rest = if text.bytes().all(|byte| byte.is_ascii_digit()) { "?*" } else { "*" };
        Self { among_dots: WildMatch::new(&format!("*.{}.{rest}", text.trim_matches('.'))), text }
    }
}

impl From<Pattern> for String {
    fn from(pattern: Pattern) -> Self {
        pattern.text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_matches_whole_parts() {
        let name = "Module.blocks.10.qkv.Linear.forward.0";
        let matches = |text: &str| Pattern::from(text.to_owned()).matches(name);
        for text in
            [name, "qkv", "blocks.10", "blocks.*.qkv", "Lin*", "*", "blocks.1?", "*kv*", "10"]
        {
            assert!(matches(text), "{text}");
        }
        for text in ["blocks.1", "kv", "linear", "blocks.qkv", "q?", "0"] {
            assert!(!matches(text), "{text}");
        }
    }
}
