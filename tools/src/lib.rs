//! The `dyn-prof` command.
//!
//! Each of the `commands` reads its `flags`, calls `dyn_prof_client`, and returns an `answer`, whose
//! text is put together by `view`. The `daemon` calls the same client for other hosts and programs,
//! and the `page` for a browser.
//!
//! Internal to `dyn_prof`: only [`run`] is a stable interface.

mod answer;
mod cli;
mod commands;
mod daemon;
mod engine;
mod flags;
mod follow;
mod output;
mod page;
mod selftest;
mod signals;
mod top;
mod view;

use std::ffi::OsString;
use std::panic::{self, AssertUnwindSafe};

use dyn_prof_client::Failure;

use crate::cli::Invocation;

#[doc(hidden)]
pub use crate::daemon::fuzzing;
pub use crate::engine::{Checker, Engine, Setup};

/// Runs the command line `args`, which starts with the program's name, and returns its exit status.
///
/// It never ends the process and never unwinds, so another program may host it. The one exception
/// is `dyn-prof run`, whose command takes the process's place.
pub fn run(args: impl IntoIterator<Item = OsString>) -> u8 {
    run_with(args, None)
}

/// [`run`], with an `engine` for the commands that rerun operators.
pub fn run_with(args: impl IntoIterator<Item = OsString>, engine: Option<&dyn Engine>) -> u8 {
    let invocation = Invocation::new(args);
    let answer = panic::catch_unwind(AssertUnwindSafe(|| invocation.answer(engine)));
    let answer = answer.unwrap_or_else(|_| Failure::bug().into());
    answer.deliver(invocation.format())
}
