//! What a framework tells the recorder, beyond what goes straight into the [journal](super::Journal).

use std::time::Duration;

use dyn_prof_analysis::history::{Event, EventKind, Shortage};
use dyn_prof_os::host;

pub use super::recompilation::{function as function_of_frame, reason as reason_of_guard};
pub use crate::context::{Collectives, Queued};
use crate::process::Process;

/// A compilation that `took` so long, and ended some time `ago`.
pub fn add_compilation(function: &str, reason: Option<String>, took: Duration, ago: Duration) {
    let Some(rank) = Process::existing().and_then(Process::rank) else { return };
    let step_at = |ago: Duration| {
        let ns = Duration::from_nanos(host::now_ns()).saturating_sub(ago).as_nanos() as u64;
        rank.context.boundaries.step_at(ns).unwrap_or_else(|| rank.context.step())
    };
    // Its middle, which a small error in either clock does not move into another step.
    let step = step_at(ago.saturating_add(took / 2));
    let (function, us) = (function.chars().take(100).collect(), took.as_micros() as u64);
    let kind = EventKind::Compilation { function, reason, us };
    rank.context.journal.add_event(Event { first_step: step, last_step: step, kind });
}

/// An allocation of this thread's has failed. This allocates nothing: the recorder's thread fills
/// in the rest, and reads this thread's stack while it waits.
pub fn add_shortage(shortage: Shortage) {
    if let Some(rank) = Process::existing().and_then(Process::member) {
        let context = &rank.context;
        if context.journal.is_on() {
            context.shortages.hand_over(shortage, || context.segment().wake_all());
        }
    }
}

/// This thread has asked, at `line`, whether `handle` has finished.
pub fn note_poll(line: i32, handle: Collectives, is_finished: bool) {
    let Some(rank) = Process::existing().and_then(Process::member) else { return };
    let in_callback = rank.context.callbacks.own_waits();
    for waits in rank.context.own_waits().into_iter().chain(in_callback.as_deref()) {
        waits.note_poll(rank.context.step(), line, handle.clone(), is_finished);
    }
}

/// Runs `call`, in which this thread waits for `handle`.
pub fn wait_for_collective<T>(handle: Collectives, call: impl FnOnce() -> T) -> T {
    let Some(rank) = Process::existing().and_then(Process::member) else { return call() };
    let in_callback = rank.context.callbacks.own_waits();
    let noted = || match in_callback {
        Some(waits) => waits.wait(handle.clone(), call),
        None => call(),
    };
    match rank.context.own_waits() {
        Some(waits) => waits.wait(handle.clone(), noted),
        None => noted(),
    }
}

/// Runs `call`, which is the job's own work on the result of `handle`, on any thread. With
/// `has_groups_thread`, that is the one on which the process group finished it.
pub fn run_callback<T>(
    handle: Collectives,
    has_groups_thread: bool,
    call: impl FnOnce() -> T,
) -> T {
    match Process::existing().and_then(Process::member) {
        Some(rank) => rank.context.callbacks.run(handle, has_groups_thread, call),
        None => call(),
    }
}
