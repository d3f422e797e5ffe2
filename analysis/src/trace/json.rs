//! A scanner that checks strict JSON and builds nothing.
//!
//! It also refuses what the grammar allows but common parsers do not: lone surrogates, numbers
//! beyond `f64`, and very deep nesting.

use std::borrow::Cow;

/// Leaves room below serde_json's limit of 128 for the levels around a value.
pub const MAX_DEPTH: usize = 100;

/// The length of a surrogate pair, written as escapes.
const LONGEST_ESCAPE: usize = 12;

/// Walks over JSON text. A method that returns `None` leaves it at the fault.
pub struct Scanner<'a> {
    text: &'a [u8],
    at: usize,
}

impl<'a> Scanner<'a> {
    pub fn new(text: &'a [u8]) -> Self {
        Self { text, at: 0 }
    }

    /// The text passed so far.
    pub fn scanned(&self) -> &'a [u8] {
        &self.text[..self.at]
    }

    /// The text ahead. After a fault it is empty if more text might have mended that fault.
    pub fn rest(&self) -> &'a [u8] {
        &self.text[self.at..]
    }

    /// Passes one value that nests at most `depth` levels, and returns its text.
    #[inline]
    pub fn value(&mut self, depth: usize) -> Option<&'a [u8]> {
        let start = self.at;
        match self.peek()? {
            b'"' => self.string().map(drop),
            b'-' | b'0'..=b'9' => self.number(),
            _ => self.other_value(depth),
        }?;
        Some(&self.text[start..self.at])
    }

    /// Passes an object, showing `visit` each key, without its quotes, and each value.
    pub fn object(
        &mut self,
        depth: usize,
        mut visit: impl FnMut(&'a [u8], &'a [u8]),
    ) -> Option<()> {
        let depth = depth.checked_sub(1)?;
        self.list(b'{', b'}', |scanner| {
            let key = scanner.string()?;
            scanner.skip_space();
            scanner.eat(b':').then_some(())?;
            scanner.skip_space();
            visit(key, scanner.value(depth)?);
            Some(())
        })
    }

    /// Passes a string, and returns what stands between its quotes.
    #[inline]
    pub fn string(&mut self) -> Option<&'a [u8]> {
        self.eat(b'"').then_some(())?;
        let start = self.at;
        loop {
            self.at += plain_len(self.rest());
            if self.eat(b'"') {
                return Some(&self.text[start..self.at - 1]);
            }
            self.special_character()?;
        }
    }

    fn other_value(&mut self, depth: usize) -> Option<()> {
        match self.peek()? {
            b'{' => self.object(depth, |_, _| {}),
            b'[' => {
                let depth = depth.checked_sub(1)?;
                self.list(b'[', b']', |scanner| scanner.value(depth).map(drop))
            }
            b't' => self.word(b"true"),
            b'f' => self.word(b"false"),
            _ => self.word(b"null"),
        }
    }

    #[inline]
    fn list(
        &mut self,
        open: u8,
        close: u8,
        mut item: impl FnMut(&mut Self) -> Option<()>,
    ) -> Option<()> {
        self.eat(open).then_some(())?;
        self.skip_space();
        if self.eat(close) {
            return Some(());
        }
        loop {
            item(self)?;
            self.skip_space();
            if !self.eat(b',') {
                return self.eat(close).then_some(());
            }
            self.skip_space();
        }
    }

    #[cold]
    fn special_character(&mut self) -> Option<()> {
        let rest = self.rest();
        if self.peek()? == b'\\' {
            let Some((Some(_), len)) = escape(rest) else {
                if rest.len() < LONGEST_ESCAPE && !rest.contains(&b'"') {
                    self.at = self.text.len();
                }
                return None;
            };
            self.at += len;
            return Some(());
        }
        let len = rest.iter().take_while(|byte| !byte.is_ascii()).count();
        self.at += len;
        (len > 0 && str::from_utf8(&rest[..len]).is_ok()).then_some(())
    }

    #[inline]
    fn number(&mut self) -> Option<()> {
        let start = self.at;
        self.eat(b'-');
        if !self.eat(b'0') {
            self.digits()?;
        }
        if self.eat(b'.') {
            self.digits()?;
        }
        if self.eat(b'e') || self.eat(b'E') {
            if !self.eat(b'+') {
                self.eat(b'-');
            }
            self.digits()?;
        } else if self.at - start < f64::MAX_10_EXP as usize {
            return Some(());
        }
        parse::<f64>(&self.text[start..self.at])?.is_finite().then_some(())
    }

    #[inline]
    fn digits(&mut self) -> Option<()> {
        let len = self.rest().iter().take_while(|byte| byte.is_ascii_digit()).count();
        self.at += len;
        (len > 0).then_some(())
    }

    fn word(&mut self, word: &[u8]) -> Option<()> {
        word.iter().all(|&byte| self.eat(byte)).then_some(())
    }

    #[inline]
    fn skip_space(&mut self) {
        while let Some(b' ' | b'\n' | b'\t' | b'\r') = self.peek() {
            self.at += 1;
        }
    }

    #[inline]
    fn eat(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        if found {
            self.at += 1;
        }
        found
    }

    #[inline]
    fn peek(&self) -> Option<u8> {
        self.text.get(self.at).copied()
    }
}

/// How many bytes come before the first quote, backslash, control character or non-ASCII byte.
#[inline]
fn plain_len(text: &[u8]) -> usize {
    const fn each(byte: u8) -> u64 {
        u64::from_ne_bytes([byte; 8])
    }
    let (words, tail) = text.as_chunks::<8>();
    for (index, word) in words.iter().enumerate() {
        // A byte that underflows sets its top bit. Its borrow can only mislead about later bytes.
        let word = u64::from_le_bytes(*word);
        let quote = (word ^ each(b'"')).wrapping_sub(each(1));
        let backslash = (word ^ each(b'\\')).wrapping_sub(each(1));
        let control = word.wrapping_sub(each(b' '));
        let special = (quote | backslash | control | word) & each(0x80);
        if special != 0 {
            return index * 8 + special.trailing_zeros() as usize / 8;
        }
    }
    let is_plain = |byte: &&u8| matches!(byte, b' '..=0x7f) && !matches!(byte, b'"' | b'\\');
    words.len() * 8 + tail.iter().take_while(is_plain).count()
}

/// The character and length of the escape that starts `text`. A lone surrogate has no character.
fn escape(text: &[u8]) -> Option<(Option<char>, usize)> {
    let character = match *text.get(1)? {
        byte @ (b'"' | b'\\' | b'/') => char::from(byte),
        b'b' => '\x08',
        b'f' => '\x0c',
        b'n' => '\n',
        b'r' => '\r',
        b't' => '\t',
        _ => {
            let units = [Some(code_unit(text)?), code_unit(text.get(6..)?)];
            let character = char::decode_utf16(units.into_iter().flatten()).next()?.ok();
            return Some((character, 6 * character.map_or(1, char::len_utf16)));
        }
    };
    Some((Some(character), 2))
}

fn code_unit(text: &[u8]) -> Option<u16> {
    let digits = text.strip_prefix(b"\\u")?.get(..4)?;
    digits.iter().try_fold(0, |unit, &hex| Some(unit << 4 | char::from(hex).to_digit(16)? as u16))
}

/// The text that the inside of a string stands for, with U+FFFD for what is not Unicode.
///
/// A bare quote or a false escape shows that the writer escaped nothing, so then every backslash
/// stands for itself.
pub fn decode(inside: &[u8]) -> Cow<'_, str> {
    let unescaped = inside.contains(&b'\\').then(|| unescape(inside)).flatten();
    unescaped.map_or_else(|| String::from_utf8_lossy(inside), Cow::Owned)
}

fn unescape(mut rest: &[u8]) -> Option<String> {
    let mut text = String::with_capacity(rest.len());
    while let Some(at) = memchr::memchr2(b'\\', b'"', rest) {
        let (character, len) = escape(&rest[at..]).filter(|_| rest[at] == b'\\')?;
        text += &String::from_utf8_lossy(&rest[..at]);
        text.push(character.unwrap_or(char::REPLACEMENT_CHARACTER));
        rest = &rest[at + len..];
    }
    Some(text + &String::from_utf8_lossy(rest))
}

/// The inside of a string, or any other value as it is.
pub fn unquote(value: &[u8]) -> &[u8] {
    match value {
        [b'"', inside @ .., b'"'] => inside,
        _ => value,
    }
}

/// `text` as a JSON string.
pub fn quote(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// The number that `text` spells.
pub fn parse<T: std::str::FromStr>(text: &[u8]) -> Option<T> {
    str::from_utf8(text).ok()?.parse().ok()
}
