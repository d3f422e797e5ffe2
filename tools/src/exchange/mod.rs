//! Asking a job for something, and waiting for its answer. Nothing here prints.
//!
//! A [`Delivery`] follows any message to its ranks. A [`Capture`] follows a request on to its
//! receipts, and a [`Tally`] is the pure judgement of who has answered and who never will.
//! A [`Survey`] gathers stacks, and [`query::ask`] the answers to a query.

mod capture;
mod delivery;
mod gathering;
pub mod query;
mod recipient;
mod reins;
mod stacks;
pub mod standing;
mod tally;
pub mod watchpoints;

pub use capture::Capture;
pub use delivery::Delivery;
pub use gathering::Missing;
pub use recipient::{Absent, Recipient};
pub use reins::Reins;
pub use stacks::Survey;
pub use tally::Tally;
