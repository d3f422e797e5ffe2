//! What the parts say to each other: requests, messages, receipts and status. It reads no file.
//!
//! Internal to `dyn_prof`: nothing here is a stable interface.

pub mod id;
pub mod message;
pub mod overdue;
pub mod pattern;
pub mod pause;
pub mod public_status;
pub mod query;
pub mod receipt;
pub mod request;
pub mod stacks;
pub mod status;
pub mod text;
pub mod watchpoint;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The `format` of every file that we write for others to read.
pub const FORMAT: u32 = 1;
