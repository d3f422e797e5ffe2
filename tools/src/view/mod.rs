//! Text for people. All of it passes through a [`Page`], which makes it safe for a terminal.

pub mod capture;
pub mod checks;
pub mod compare;
pub mod history;
pub mod inspect;
pub mod job;
pub mod markup;
pub mod memory;
mod page;
mod progress;
pub mod stacks;
pub mod summary;
pub mod watchpoints;

pub use page::{Column, Page};
pub use progress::Progress;
