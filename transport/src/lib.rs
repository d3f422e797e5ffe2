//! Carries calls from jobs to a reference, and verdicts back. Both are opaque bytes.
//!
//! ```text
//! Client: in_flight → connection ─ frames over a link ─ connection → session → workers: Server
//!                                  (TCP, TLS or files)
//! ```
//!
//! A session outlives its links, so a call is checked at most once however often it is sent, and
//! every call ends in one outcome: its verdict, or why it was dropped. What to send, keep, wait for
//! and drop is decided in `client::{in_flight, backpressure}` and `server::session`, which do no I/O.
//!
//! Internal to `dyn_prof`: nothing here is a stable interface.

mod address;
mod client;
mod dropped;
mod frame;
mod link;
mod protocol;
mod server;
#[cfg(test)]
mod simulation;
pub mod tls;

pub use self::address::Address;
pub use self::client::{Client, ClientOptions, Timeouts};
pub use self::dropped::Dropped;
#[doc(hidden)]
pub use self::frame::fuzz;
pub use self::link::Listener;
pub use self::server::{Server, ServerOptions};
