//! A place in the text, which moves forward and knows its line and column.

use crate::request::RequestError;
use crate::request::report::quote;

/// The last is Markdown's fence, which comes along when a file is pasted from a page or a chat.
const LINE_COMMENTS: [&str; 3] = ["#", "//", "```"];

/// A copy remembers a place, for an error that is found later.
#[derive(Clone, Copy)]
pub(super) struct Cursor<'a> {
    text: &'a str,
    rest: &'a str,
}

impl<'a> Cursor<'a> {
    pub(super) fn new(text: &'a str) -> Self {
        Self { text, rest: text }
    }

    pub(super) fn peek(&self) -> Option<char> {
        self.rest.chars().next()
    }

    pub(super) fn bump(&mut self) -> Option<char> {
        let mut chars = self.rest.chars();
        let next = chars.next();
        self.rest = chars.as_str();
        next
    }

    /// Passes the next character if it is one of `choices`.
    pub(super) fn eat(&mut self, choices: &[char]) -> bool {
        self.rest.strip_prefix(choices).map(|rest| self.rest = rest).is_some()
    }

    pub(super) fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        let end = self.rest.find(|c| !wanted(c)).unwrap_or(self.rest.len());
        let (taken, rest) = self.rest.split_at(end);
        self.rest = rest;
        taken
    }

    /// Takes a number, a literal or a key without quotes. It is empty at anything else.
    pub(super) fn take_word(&mut self) -> &'a str {
        self.take_while(|c| c.is_alphanumeric() || "_$.+-\u{2212}\u{2013}".contains(c))
    }

    /// Passes white space and comments.
    pub(super) fn skip_blanks(&mut self) -> Result<(), RequestError> {
        loop {
            self.take_while(is_blank);
            if LINE_COMMENTS.iter().any(|start| self.rest.starts_with(start)) {
                self.take_while(|c| c != '\n');
            } else if let Some(comment) = self.rest.strip_prefix("/*") {
                let Some((_, rest)) = comment.split_once("*/") else {
                    return Err(self.error("this comment never ends; close it with */"));
                };
                self.rest = rest;
            } else {
                return Ok(());
            }
        }
    }

    pub(super) fn error(&self, message: impl Into<String>) -> RequestError {
        RequestError::after(&self.text[..self.text.len() - self.rest.len()], message)
    }

    /// The error for finding what is here instead of `wanted`.
    pub(super) fn expected(&self, wanted: &str) -> RequestError {
        self.error(match self.rest.lines().next() {
            Some(found) => format!("found {}; write {wanted} here", quote(found)),
            None => format!("the file ends too soon; write {wanted} here"),
        })
    }
}

/// White space, with the invisible characters that pasting and old editors leave behind.
pub(crate) fn is_blank(c: char) -> bool {
    c.is_whitespace() || matches!(c, '\u{200B}'..='\u{200F}' | '\u{2060}' | '\u{FEFF}' | '\u{1A}')
}
