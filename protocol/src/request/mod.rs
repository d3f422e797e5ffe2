//! What a user asks of a job, and the reader of the files that say it.
//!
//! A file is read in two layers that know nothing of requests: `text` turns bytes into JSON, and
//! `meaning` finds keys and checks values. `keys` says what a request holds, with a file for each
//! of its sections.

mod choices;
mod crosscheck;
mod dump;
mod experimental;
mod keys;
pub(crate) mod meaning;
mod msprobe;
mod overlay;
pub mod path;
mod recorder;
mod report;
mod rules;
#[cfg(feature = "schema")]
mod schema;
pub(crate) mod text;
mod watchpoints;

use serde_json::{Map, Value};

pub use choices::{Activity, Compression, Export, Start, TaskKind};
pub use crosscheck::{CrosscheckOptions, DumpMode};
pub use dump::{DataMode, DumpOptions, Level, Span, SummaryMode, TensorFormat};
pub use keys::{Limits, Request};
pub use recorder::RecorderLevel;
pub use report::RequestError;
pub use rules::{Condition, Rules, Trigger, holds_rules, parse_rules};
#[cfg(feature = "schema")]
pub use schema::schema;
pub use text::MAX_FILE_BYTES;
pub use watchpoints::parse_watchpoints;

/// The largest `start_step`, `warmup` and `active`, so that their sum cannot overflow.
pub const MAX_STEP: u64 = 1 << 40;

/// The idle file that a new control directory starts with.
pub const TEMPLATE: &str = include_str!("template.json");

/// A valid file: what it asks for, and what looked like a mistake.
#[derive(Debug, Clone, PartialEq)]
pub struct ParsedRequest {
    /// The request, with defaults filled in. It may be [`Start::Off`].
    pub request: Request,
    /// One line each, and few.
    pub warnings: Vec<String>,
}

/// Reads a request file, or msprobe's `config.json`.
pub fn parse(bytes: &[u8]) -> Result<ParsedRequest, RequestError> {
    parse_with(Some(bytes), Map::new())
}

/// Reads `overrides` laid over the file `base`, as one request. Objects merge by key.
pub fn parse_with(
    base: Option<&[u8]>,
    overrides: Map<String, Value>,
) -> Result<ParsedRequest, RequestError> {
    let mut document = base.map(text::read).transpose()?.unwrap_or_default();
    let mut warnings = report::Warnings::default();
    if msprobe::wrote(&document) {
        document = msprobe::translate(document, &mut warnings)?;
    }
    overlay::apply(&mut document, overrides)?;
    keys::read(document, warnings)
}
