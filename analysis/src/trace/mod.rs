//! Chrome traces: [`read`] streams one, [`finalize`] turns a backend's raw one into the final file,
//! and [`slice()`] cuts steps out of one.

pub(crate) mod choice;
mod codec;
mod event;
mod finalize;
pub(crate) mod json;
mod read;
mod slice;
pub(crate) mod time;
pub(crate) mod write;

use std::io;

pub use choice::SliceError;
pub use codec::Codec;
pub use event::Event;
pub use finalize::{Additions, Finalized, Span, finalize};
pub use read::{Item, Member, read, read_file, read_in_parts};
pub use slice::{Sliced, slice};

/// A `pid` and a `tid`.
pub type TrackKey = (Vec<u8>, Vec<u8>);

const FORMAT: u32 = 1;

#[derive(Debug, thiserror::Error)]
pub enum TraceError {
    /// The input could not be opened, read or decompressed.
    #[error("cannot read the trace: {0}")]
    Read(#[source] io::Error),
    /// The output could not be written, as on a full disk.
    #[error("cannot write the trace: {0}")]
    Write(#[source] io::Error),
    #[error("the trace is cut short")]
    CutShort,
    /// The input is something else, for the reason given.
    #[error("not a Chrome trace: {0}")]
    NotATrace(&'static str),
}
