//! The stacks of a Python process, this one or another, read without the GIL and without stopping it.
//!
//! An [`Interpreter`] holds the landmarks that a [`Reader`] starts from. No pointer of the
//! interpreter's is ever followed directly: each is read through the kernel.
//!
//! Internal to `dyn_prof`: nothing here is a stable interface.

mod interpreter;
mod layout;
mod lines;
mod memory;
mod reader;
pub mod state;
mod symbols;
mod unreadable;
pub mod workers;

pub use self::interpreter::Interpreter;
pub use self::reader::{KnownCalls, Reader, Whereabouts};
pub use self::unreadable::{Denial, Unreadable};
