//! The one error type, and the exit status that it stands for.

use std::fmt::Display;

pub type Result<T, E = Failure> = std::result::Result<T, E>;

/// Why something was not done. The text says what happened, then what to do.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    /// It ran, and the answer is bad.
    #[error("{0}")]
    BadAnswer(String),
    /// It cannot run as it was asked to.
    #[error("{0}")]
    BadInput(String),
}

impl Failure {
    pub fn bad_answer(text: impl Display) -> Self {
        Self::BadAnswer(text.to_string())
    }

    pub fn bad_input(text: impl Display) -> Self {
        Self::BadInput(text.to_string())
    }

    /// After a panic.
    pub fn bug() -> Self {
        Self::bad_answer("this is a bug in dyn-prof; please report the message above")
    }

    pub fn exit_status(&self) -> u8 {
        match self {
            Self::BadAnswer(_) => 1,
            Self::BadInput(_) => 2,
        }
    }
}

impl From<dyn_prof_transport::tls::Unusable> for Failure {
    fn from(error: dyn_prof_transport::tls::Unusable) -> Self {
        Self::bad_input(error)
    }
}

impl From<serde_json::Error> for Failure {
    fn from(error: serde_json::Error) -> Self {
        // All that JSON cannot hold of our types is a path that is not Unicode.
        Self::bad_input(format!("{error}; use a path that is valid UTF-8"))
    }
}
