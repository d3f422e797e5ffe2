//! How requests reach a job, and how its answers come back.
//!
//! One way in (files), one writer of requests ([`watch`]), one place where a host's ranks meet
//! ([`segment`]), and one way out ([`receipt`]). [`client`] is the view from outside.
//!
//! Internal to `dyn_prof`: nothing here is a stable interface.

pub mod admission;
pub mod client;
pub mod control;
pub mod dir;
pub mod host;
pub mod id;
pub mod message;
pub mod overdue;
pub mod pause;
pub mod query;
pub mod quota;
mod range_lock;
pub mod receipt;
pub mod relay;
pub mod request;
pub mod retention;
pub mod segment;
pub mod shelf;
pub mod shown;
pub mod stacks;
pub mod status;
pub mod text;
pub mod triggers;
pub mod watch;
pub mod watchpoint;

/// The version of dyn_prof.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The `format` of every file that we write for others to read.
pub const FORMAT: u32 = 1;
