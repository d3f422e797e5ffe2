//! JSON that is taken apart only as far as it is needed, and never copied.

use std::borrow::Cow;
use std::fmt;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

/// A string, which is borrowed unless it has escapes.
#[derive(Deserialize)]
pub struct Text<'a>(#[serde(borrow)] pub Cow<'a, str>);

/// The members of an object, in order.
#[derive(Default)]
pub struct Members<'a>(pub Vec<(Cow<'a, str>, &'a RawValue)>);

impl<'a> Members<'a> {
    pub fn raw(&self, key: &str) -> Option<&'a RawValue> {
        self.0.iter().find(|(name, _)| name == key).map(|(_, raw)| *raw)
    }

    /// `None` too if it is of another type.
    pub fn get<T: Deserialize<'a>>(&self, key: &str) -> Option<T> {
        parse(self.raw(key)?)
    }

    pub fn text(&self, key: &str) -> Option<Cow<'a, str>> {
        self.get(key).map(|Text(text)| text)
    }
}

impl<'a, 'de: 'a> Deserialize<'de> for Members<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Object;
        impl<'de> Visitor<'de> for Object {
            type Value = Members<'de>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
                let mut members = Vec::new();
                while let Some((Text(key), raw)) = map.next_entry()? {
                    members.push((key, raw));
                }
                Ok(Members(members))
            }
        }
        deserializer.deserialize_map(Object)
    }
}

pub fn parse<'a, T: Deserialize<'a>>(raw: &'a RawValue) -> Option<T> {
    serde_json::from_str(raw.get()).ok()
}

/// A number, a truth value, or a word such as `NaN` or `-Infinity`.
pub fn number(raw: &RawValue) -> Option<f64> {
    match raw.get() {
        "true" => Some(1.0),
        "false" => Some(0.0),
        text => text.trim_matches('"').parse().ok(),
    }
}

/// `text` with quotes around the bare `NaN`, `Infinity` and `-Infinity` that Python writes.
pub fn strict(mut text: Vec<u8>) -> Vec<u8> {
    const WORDS: [&[u8]; 3] = [b"NaN", b"Infinity", b"-Infinity"];
    let mut edges = Vec::new();
    let (mut at, mut in_string) = (0, false);
    while let Some(byte) = text.get(at) {
        match byte {
            b'"' => in_string = !in_string,
            b'\\' => at += 1,
            b'N' | b'I' | b'-' if !in_string => {
                if let Some(word) = WORDS.iter().find(|word| text[at..].starts_with(word)) {
                    edges.extend([at, at + word.len()]);
                    at += word.len();
                    continue;
                }
            }
            _ => {}
        }
        at += 1;
    }
    // In place and from the end, since the text may be large.
    let mut end = text.len();
    text.reserve_exact(edges.len());
    text.resize(end + edges.len(), 0);
    for (earlier, edge) in edges.into_iter().enumerate().rev() {
        text.copy_within(edge..end, edge + earlier + 1);
        text[edge + earlier] = b'"';
        end = edge;
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_bare_words_are_quoted() {
        let text = br#"[NaN,-Infinity, -1, "NaN \" Infinity \\", Infinity]"#;
        let expected = br#"["NaN","-Infinity", -1, "NaN \" Infinity \\", "Infinity"]"#;
        assert_eq!(strict(text.into()), expected);
    }
}
