//! The `dyn-prof` command.
//!
//! Each of the `commands` reads its `flags`, finds its job in `jobs`, talks to it through
//! `exchange`, and returns an `answer`, whose text is put together by `view`.
//! The `daemon` does the same for callers that reach it by `rpc`, perhaps over TLS.
//!
//! Internal to `dyn_prof`: only [`run`] is a stable interface.

mod answer;
mod cli;
mod commands;
mod daemon;
mod diagnosis;
mod engine;
mod exchange;
mod failure;
mod flags;
mod groups;
mod jobs;
mod output;
mod rpc;
mod top;
mod traces;
mod view;

use std::ffi::OsString;
use std::panic::{self, AssertUnwindSafe};

use crate::cli::Invocation;
#[doc(hidden)]
pub use crate::daemon::fuzzing;
pub use crate::engine::{Checker, Engine, Setup};
use crate::failure::Failure;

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
    let answer = answer.unwrap_or_else(|_| {
        Failure::bad_answer("this is a bug in dyn-prof; please report the message above").into()
    });
    answer.deliver(invocation.format())
}
