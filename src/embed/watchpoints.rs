//! The watchpoints that the job's own code sets, in its process alone.

use dyn_prof_protocol::request::parse_watchpoints;
use dyn_prof_protocol::watchpoint::{Hit, WatchQuery, Watchpoint};

use crate::process::Process;
use crate::queries;
use crate::rank::{STEPPER_TIMEOUT, StepperLock};

/// Has the watchpoints apply to the rest of this step.
pub fn watch_from_here() {
    Process::current().try_with_stepper(STEPPER_TIMEOUT, |stepper| stepper.begin_services_step());
}

/// Sets the watchpoints that the JSON `written` describes in this process, and returns their ids.
pub fn add(written: &str) -> Result<Vec<String>, String> {
    let written = serde_json::from_str(written).map_err(|_| "its parameters must be finite")?;
    let watchpoints = parse_watchpoints(written).map_err(|error| error.to_string())?;
    let ids = watchpoints.iter().map(Watchpoint::id).collect();
    apply(WatchQuery::Add(watchpoints)).map(|()| ids)
}

/// Removes the watchpoints with `ids` from this process, or all.
pub fn remove(ids: Option<Vec<String>>) {
    let Some(rank) = Process::current().rank() else { return };
    let set = &rank.services.watchpoints.set;
    let all = || set.judge().statuses().into_iter().map(|it| it.id).collect();
    let _ = apply(WatchQuery::Remove(ids.unwrap_or_else(all)));
}

fn apply(edit: WatchQuery) -> Result<(), String> {
    let process = Process::current();
    let rank = process.rank().ok_or("call dyn_prof.init first")?;
    queries::watchpoints::answer(&rank.context, &rank.services.watchpoints, edit)?;
    process.with_stepper(|stepper| stepper.as_ref().map(|stepper| stepper.begin_services_step()));
    Ok(())
}

/// This process's latest hits.
pub fn hits() -> Vec<Hit> {
    Process::current().rank().map(|rank| rank.services.watchpoints.set.hits()).unwrap_or_default()
}
