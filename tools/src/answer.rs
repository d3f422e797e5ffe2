//! What a command returns, and the one place where that becomes output and an exit status.

use std::io::{self, BufWriter, StdoutLock, Write};

use dyn_prof_client::{Failure, Result};
use serde::Serialize;
use serde_json::{Map, Value};

use crate::view::Page;

type Out = BufWriter<StdoutLock<'static>>;

/// How an answer is printed.
#[derive(Debug, Clone, PartialEq)]
pub enum Format {
    Text,
    /// One document, which has the keys of `empty_json` however early the command failed.
    Json {
        empty_json: Value,
    },
}

/// A command's result, in both formats. A failure does not take its place.
#[derive(Debug, Default)]
pub struct Answer {
    keys: Map<String, Value>,
    page: Page,
    failure: Option<Failure>,
    /// What a person is shown instead of `failure`, if the command line does not parse.
    usage: Option<Page>,
    /// How the printing went, if that is done already.
    printed: Option<io::Result<()>>,
}

impl Answer {
    /// An answer that is `page` as text, and has no keys yet as JSON.
    pub fn new(page: Page) -> Self {
        Self { page, ..Self::default() }
    }

    /// Prints at once what `write` writes, for an output that is too large to hold.
    pub fn streamed(write: impl FnOnce(&mut Out) -> io::Result<()>) -> Self {
        Self { printed: Some(print(write)), ..Self::default() }
    }

    /// Adds a key to the JSON document.
    pub fn with(mut self, key: &str, value: impl Serialize) -> Result<Self> {
        self.keys.insert(key.to_owned(), serde_json::to_value(value)?);
        Ok(self)
    }

    /// Adds each field of `value` as a key.
    pub fn with_fields(mut self, value: impl Serialize) -> Result<Self> {
        self.keys.extend(serde_json::from_value::<Map<_, _>>(serde_json::to_value(value)?)?);
        Ok(self)
    }

    /// Makes it a bad answer, if there is a `failure`.
    pub fn failing(self, failure: Option<Failure>) -> Self {
        Self { failure, ..self }
    }

    /// Prints it, and returns the exit status.
    pub fn deliver(mut self, format: Format) -> u8 {
        let status = self.failure.as_ref().map_or(0, Failure::exit_status);
        let (usage, printed) = (self.usage.take(), self.printed.take());
        let (output, failure) = match format {
            Format::Text => (self.page.to_string(), self.failure),
            Format::Json { empty_json } => (format!("{:#}\n", self.document(empty_json)), None),
        };
        let printed = printed.unwrap_or_else(|| print(|out| out.write_all(output.as_bytes())));
        if let Some(failure) = failure {
            usage.unwrap_or_else(|| error_page(&failure)).print_aside();
        }
        match printed {
            // A reader such as `head` has left because it has all that it wants.
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
                error_page(&Failure::bad_answer(format!("cannot write the output: {error}")))
                    .print_aside();
                status.max(1)
            }
            _ => status,
        }
    }

    fn document(self, mut document: Value) -> Value {
        if let Value::Object(keys) = &mut document {
            keys.extend(self.keys);
            keys.extend(self.failure.map(|failure| ("error".into(), failure.to_string().into())));
        }
        document
    }
}

impl From<Failure> for Answer {
    fn from(failure: Failure) -> Self {
        Self::default().failing(Some(failure))
    }
}

impl From<clap::Error> for Answer {
    fn from(error: clap::Error) -> Self {
        let text = error.to_string();
        let first_paragraph = text.split("\n\n").next().unwrap_or_default();
        let words = Vec::from_iter(first_paragraph.trim_start_matches("error:").split_whitespace());
        let failure = Failure::bad_input(format!("{}; see --help", words.join(" ")));
        Self { usage: Some(Page::of_lines(&text)), ..failure.into() }
    }
}

fn print(write: impl FnOnce(&mut Out) -> io::Result<()>) -> io::Result<()> {
    let mut stdout = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    write(&mut stdout)?;
    stdout.flush()
}

fn error_page(failure: &Failure) -> Page {
    Page::of_line(format!("error: {failure}"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_failure_joins_the_result_and_the_empty_keys() {
        let answer = Answer::default().with("id", "x").unwrap();
        let answer = answer.failing(Some(Failure::bad_answer("rank 1 failed")));
        assert_eq!(
            answer.document(json!({"id": null, "receipts": [], "error": null})),
            json!({"id": "x", "receipts": [], "error": "rank 1 failed"})
        );
    }
}
