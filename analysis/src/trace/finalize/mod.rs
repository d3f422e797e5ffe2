//! Turns a backend's raw trace into the final, checked file.

mod additions;
mod crossings;
mod cut;
mod header;
mod output;
mod source;

use std::{fs::File, path::Path};

use super::{Codec, TraceError};
pub use additions::{Additions, Span};
use output::{Attempt, Output};
use source::Source;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Finalized {
    /// Events of every kind, added ones included.
    pub events: u64,
    pub kernels: u64,
    /// The file's size on disk.
    pub bytes: u64,
    /// The N of each of the host's `ProfilerStep#N` events, sorted and without repeats.
    pub steps: Vec<u64>,
    /// Events and top-level members that were not JSON, and were mended.
    pub repaired: u64,
    /// Those that were beyond repair.
    pub dropped: u64,
    /// Whether events were left out to meet the size limit.
    pub cut: bool,
    /// What was lost or replaced, in words for the user.
    pub warnings: Vec<String>,
}

/// Writes `raw` and `additions` to the empty file `out` as one trace in strict JSON.
///
/// `raw` may be compressed. Without it, the trace is the additions alone. It is read at least
/// twice, and is never held in memory.
///
/// A trace that would take more than `max_bytes` on disk keeps its leading whole steps, with
/// their kernels and flows, or failing that its earliest events. Only the top-level members are
/// written even if they do not fit.
///
/// # Errors
///
/// If `raw` is unreadable, cut short or no trace, or `out` cannot be written. Whatever is in
/// `out` must then be discarded.
pub fn finalize(
    raw: Option<&Path>,
    additions: &Additions,
    codec: Codec,
    max_bytes: u64,
    out: &mut File,
) -> Result<Finalized, TraceError> {
    let (source, header, damage) = Source::survey(raw, additions)?;
    let mut warnings = Vec::new();
    let header = header.render(additions, &mut warnings);
    let mut output = Output { source: &source, header, codec, max_bytes, file: out };
    let mut finalized = match output.write(|_| true)? {
        Attempt::Fits(finalized) => finalized,
        Attempt::Overflows { share } => cut::shorten(&mut output, share)?,
    };
    finalized.repaired += damage.repaired_members;
    finalized.dropped += damage.dropped;
    if finalized.dropped > 0 {
        warnings
            .push(format!("entries left out of the trace as beyond repair: {}", finalized.dropped));
    }
    finalized.warnings.append(&mut warnings);
    Ok(finalized)
}
