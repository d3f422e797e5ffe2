//! Markers: name what the job is doing, and find it in the trace.
//!
//! Outside a capture they cost a few loads and keep nothing.
//!
//! ```
//! use dyn_prof::mstx::{self, Domain};
//!
//! const IO: Domain = Domain::new("io");
//!
//! mstx::mark("epoch begins");
//! let loading = IO.range("load");
//! std::thread::spawn(move || drop(loading));
//! ```

#[cfg(feature = "tracing")]
mod layer;

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

#[cfg(feature = "tracing")]
pub use self::layer::TracingLayer;
use crate::markers::MarkerRecorder;
use crate::process::Process;

/// Marks this instant, in the default domain.
pub fn mark(message: &str) {
    Domain::DEFAULT.mark(message);
}

/// Begins a range in the default domain.
pub fn range(message: &str) -> Range {
    Domain::DEFAULT.range(message)
}

/// A group of markers that a request can include or exclude.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Domain<'a>(&'a str);

impl<'a> Domain<'a> {
    const DEFAULT: Self = Self("default");

    /// The domain called `name`.
    pub const fn new(name: &'a str) -> Self {
        Self(name)
    }

    /// Marks this instant.
    pub fn mark(self, message: &str) {
        mark_in(self.0, message);
    }

    /// Begins a range.
    pub fn range(self, message: &str) -> Range {
        Range(recorder().map(|_| begin_range(self.0, message)))
    }
}

/// A range that ends when this is dropped, on any thread and in any step.
#[derive(Debug)]
#[must_use = "a range ends when it is dropped"]
pub struct Range(Option<u64>);

impl Drop for Range {
    fn drop(&mut self) {
        if let Some(id) = self.0 {
            end_range(id);
        }
    }
}

fn recorder() -> Option<&'static MarkerRecorder> {
    Process::existing().map(|process| &process.markers).filter(|recorder| recorder.is_on())
}

#[doc(hidden)]
pub fn is_recording() -> bool {
    recorder().is_some()
}

#[doc(hidden)]
pub fn mark_in(domain: &str, message: &str) {
    if let Some(recorder) = recorder() {
        recorder.add(domain, message, None);
    }
}

#[doc(hidden)]
pub fn next_range_id() -> u64 {
    static NEXT_ID: AtomicU64 = AtomicU64::new(1);
    NEXT_ID.fetch_add(1, Relaxed)
}

#[doc(hidden)]
pub fn begin_range(domain: &str, message: &str) -> u64 {
    let id = next_range_id();
    if let Some(recorder) = recorder() {
        recorder.add(domain, message, Some(id));
    }
    id
}

#[doc(hidden)]
pub fn end_range(id: u64) {
    if let Some(recorder) = recorder() {
        recorder.end(id);
    }
}
