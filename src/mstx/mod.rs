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
        recorder().inspect(|it| it.add(self.0, message, None));
    }

    /// Begins a range.
    pub fn range(self, message: &str) -> Range {
        let Some(recorder) = recorder() else { return Range(None) };
        let id = next_range_id();
        recorder.add(self.0, message, Some(id));
        Range(Some(id))
    }
}

/// A range that ends when this is dropped, on any thread and in any step.
#[derive(Debug)]
#[must_use = "a range ends when it is dropped"]
pub struct Range(Option<u64>);

impl Drop for Range {
    fn drop(&mut self) {
        if let Some(id) = self.0
            && let Some(recorder) = recorder()
        {
            recorder.end(id);
        }
    }
}

/// What takes markers, while a capture records them.
#[doc(hidden)]
pub fn recorder() -> Option<&'static MarkerRecorder> {
    Process::existing().map(|process| &process.markers).filter(|recorder| recorder.is_on())
}

#[doc(hidden)]
pub fn next_range_id() -> u64 {
    static NEXT_ID: AtomicU64 = AtomicU64::new(1);
    NEXT_ID.fetch_add(1, Relaxed)
}
