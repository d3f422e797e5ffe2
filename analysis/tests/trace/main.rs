//! The trace reader and `finalize`, through their public interface.

#![allow(clippy::unwrap_used, reason = "a test's helpers fail by panicking")]

mod finalize;
mod limit;
mod properties;
mod public_traces;
mod read;
mod repair;
mod support;
