//! Everything that is done to a job from outside it. Nothing here prints or reads arguments.
//!
//! Find a job with [`jobs`]. Then [`ask()`] its ranks a query, request a [`capture`], or [`pause`]
//! it; [`rpc`] reaches the daemons of other hosts. [`traces`], [`stacks`] and [`hits`] read results,
//! and [`recorded`] its [`history`]. [`outside`] looks into a job that never joined.
//!
//! Internal to `dyn_prof`: nothing here is a stable interface.

mod ask;
pub mod baseline;
pub mod cancel;
pub mod capture;
mod delivery;
pub mod doctor;
mod failure;
mod far_history;
pub mod history;
pub mod hits;
pub mod inspect;
pub mod jobs;
pub mod outside;
pub mod overview;
pub mod pause;
mod presence;
pub mod recorded;
pub mod rpc;
pub mod stacks;
pub mod traces;
pub mod watchpoints;
pub mod words;

pub use self::ask::{Missing, Question, Replies, ask};
pub use self::delivery::Absent;
pub use self::failure::{Failure, Result};
