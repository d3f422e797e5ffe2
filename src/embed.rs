//! What the Python package needs beyond the public calls. Not a stable interface.

use std::path::Path;

use dyn_prof_protocol::request::parse_watchpoints;
use dyn_prof_protocol::watchpoint::{WatchQuery, Watchpoint};

use crate::Options;
use crate::process::Process;

pub use dyn_prof_monitor::store::{Store, TcpStore};
pub use dyn_prof_os::host::{is_main_thread, is_own_thread, without_signals};
pub use dyn_prof_protocol::receipt::Outcome;
pub use dyn_prof_protocol::request::{CrosscheckOptions, SummaryMode};
pub use dyn_prof_protocol::stacks::{Frame, Stack, Thread, is_jobs_own};
pub use dyn_prof_protocol::text::shortened;

pub use crate::backend::{Interrupted, Native, StackReader};
pub use crate::block::Block;
pub use crate::capture::{CollectiveCounts, Hold, Throttle};
pub use crate::crosscheck::{Comparison, Crosscheck, Reference, Site, ReportSink, Workers};
pub use crate::dump::{Choice, Dump, Entry};
pub use crate::job::InspectRequest;
pub use crate::job::overlap::begin_request;
pub use crate::launch::is_step_asked_for;
pub use crate::log::Level;
pub use crate::mstx::{begin_range, end_range, is_recording, mark_in, next_range_id};
pub use crate::process::Stepped;
pub use crate::sigterm::{
    alert_with as on_dying, freeze_main_thread, is_default as is_default_handler, is_dying,
};
pub use crate::stderr::is_usable as stderr_is_usable;
pub use crate::updates::{Call as OptimizerCall, Updates};
pub use crate::watch::{WatchPhase, Watchpoints};
pub use dyn_prof_protocol::watchpoint::{Action, Hit, Need};

/// [`Options::init`] for a runtime that calls [`shutdown`](crate::shutdown) at exit itself.
pub fn init(path: &Path, options: Options) -> bool {
    Process::current().init(path, options)
}

/// [`step`](crate::step), unless it would have to wait for another thread.
#[inline]
pub fn try_step() -> Stepped {
    Process::existing().map_or(Stepped::Idle, Process::try_step)
}

/// [`step`](crate::step) for a runtime that has its own way to exit.
#[inline]
pub fn step() -> Stepped {
    Process::existing().map_or(Stepped::Idle, Process::step)
}

/// Ends a step and begins `step`, whichever that is.
pub fn step_to(step: u64) -> Stepped {
    Process::current().step_to(step)
}

/// Drives the captures from here, as [`Backend::defer`](crate::Backend::defer) and
/// [`Backend::interrupt`](crate::Backend::interrupt) have asked for.
pub fn tend() {
    Process::current().tend();
}

/// Starts the first step's capture anew, if that step is still under way. Its probe is not stopped.
pub fn begin_capture_again() {
    Process::current().try_with_stepper(|stepper| stepper.begin_capture_again());
}

/// Has the watchpoints hold for the rest of this step.
pub fn watch_from_here() {
    Process::current().try_with_stepper(|stepper| stepper.watch_from_here());
}

/// After SIGTERM, keeps this thread from the job's code for good, unless a capture needs it to go on.
pub fn wait_for_death() {
    Process::existing().inspect(|process| process.wait_for_death());
}

/// Defers SIGTERM again if a receipt is owed, now that the job may have taken its handler back.
pub fn guard_receipts() {
    Process::existing().and_then(Process::job).inspect(|job| job.guard_receipts_again());
}

/// Pauses this rank here, at `module`, within a step.
pub fn hold(why: &str, module: &str) {
    Process::current().hold(why, module);
}

/// Whether the rank should [`hold`] at a module that has one of these `names`.
pub fn seeks(names: &[&str]) -> bool {
    Process::current().job().is_some_and(|job| job.seeks(names))
}

/// Makes sure that the next step is not [`Stepped::Idle`].
pub fn wake_at_next_step() {
    Process::current().job().inspect(|job| job.wake_at_next_step());
}

/// Sets the watchpoints that the JSON `written` describes in this process, and returns their ids.
pub fn add_watchpoints(written: &str) -> Result<Vec<String>, String> {
    let written = serde_json::from_str(written).map_err(|_| "its parameters must be finite")?;
    let watchpoints = parse_watchpoints(written).map_err(|error| error.to_string())?;
    let ids = watchpoints.iter().map(Watchpoint::id).collect();
    edit_watchpoints(WatchQuery::Add(watchpoints)).map(|()| ids)
}

/// Removes the watchpoints with `ids` from this process, or all.
pub fn remove_watchpoints(ids: Option<Vec<String>>) {
    let Some(job) = Process::current().job() else { return };
    let all = || job.watch.with_judge(|it| it.statuses()).into_iter().map(|it| it.id).collect();
    let _ = edit_watchpoints(WatchQuery::Remove(ids.unwrap_or_else(all)));
}

fn edit_watchpoints(edit: WatchQuery) -> Result<(), String> {
    let process = Process::current();
    process.job().ok_or("call dyn_prof.init first")?.answer_of_watchpoints(edit)?;
    process.with_stepper(|stepper| stepper.as_ref().map(|stepper| stepper.watch_from_here()));
    Ok(())
}

/// This process's latest hits.
pub fn hits() -> Vec<Hit> {
    Process::current().job().map(|job| job.watch.hits()).unwrap_or_default()
}

/// Writes a line to the job's log, or before `init` to standard error.
pub fn log(level: Level, text: &str) {
    Process::current().log(level, text);
}
