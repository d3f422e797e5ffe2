//! Finds keys and values in text that only resembles JSON.

use memchr::memmem;

use crate::trace::json::{MAX_DEPTH, Scanner};

/// How far the end of a key is looked for.
pub const MAX_KEY: usize = 4 << 10;

/// `text` after its leading white space and commas.
pub fn skip_separators(text: &[u8]) -> &[u8] {
    let len = text.iter().take_while(|&&byte| byte == b',' || byte.is_ascii_whitespace()).count();
    &text[len..]
}

/// The inside of the key that starts `text`, and what follows its colon.
pub fn split_key(text: &[u8]) -> Option<(&[u8], &[u8])> {
    let head = &text[..text.len().min(MAX_KEY)];
    let mut scanner = Scanner::new(head);
    if let Some(key) = scanner.string()
        && let [b':', value @ ..] = text[scanner.scanned().len()..].trim_ascii_start()
    {
        return Some((key, value.trim_ascii_start()));
    }
    let inside = head.strip_prefix(b"\"")?;
    let key = &inside[..memmem::find(inside, b"\":")?];
    let is_several_things = key.contains(&b'\n') || key.contains(&b',') && key.contains(&b'"');
    (!is_several_things).then(|| (key, text[key.len() + 3..].trim_ascii_start()))
}

/// The length of the value that starts `text`, if its quotes and brackets pair up.
pub fn balanced_len(text: &[u8]) -> Option<usize> {
    if !matches!(text.first()?, b'"' | b'{' | b'[') {
        return text.iter().position(|byte| matches!(byte, b',' | b']' | b'}'));
    }
    let (mut depth, mut in_string) = (0, false);
    let mut bytes = text.iter().enumerate();
    while let Some((at, byte)) = bytes.next() {
        match (in_string, byte) {
            (_, b'"') => in_string = !in_string,
            (true, b'\\') => _ = bytes.next(),
            // Far more often a lost quote than part of the string.
            (true, b'\n') => return None,
            (false, b'{' | b'[') if depth > MAX_DEPTH => return None,
            (false, b'{' | b'[') => depth += 1,
            (false, b'}' | b']') => depth -= 1,
            _ => {}
        }
        if depth == 0 && !in_string {
            return Some(at + 1);
        }
    }
    None
}

/// Where each run of commas starts.
pub fn commas(text: &[u8]) -> impl Iterator<Item = usize> {
    memchr::memchr_iter(b',', text).filter(|&at| !text[..at].trim_ascii_end().ends_with(b","))
}
