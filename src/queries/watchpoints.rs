//! The queries that edit, list or recheck the watchpoints.

use std::sync::Arc;
use std::time::Duration;

use dyn_prof_analysis::conditions::Moment;
use dyn_prof_protocol::watchpoint::{Judge, Recheck, WatchQuery, WatchpointStatus};
use serde_json::{Value, json};

use crate::context::RankContext;
use crate::runtime::WatchPhase;
use crate::services::WatchpointService;

/// Answers `query`. Only a recheck waits.
pub fn answer(
    context: &RankContext,
    service: &WatchpointService,
    query: WatchQuery,
) -> Result<Value, String> {
    let edit = |judge: &mut Judge, query| {
        match query {
            WatchQuery::Add(watchpoints) => judge.add(watchpoints)?,
            WatchQuery::Remove(ids) => judge.remove(&ids),
            _ => {}
        }
        Ok::<_, String>(judge.statuses())
    };
    let mut statuses = match query {
        WatchQuery::Hits => return Ok(json!(service.set.hits())),
        WatchQuery::Recheck => return Ok(json!(recheck(context, service)?)),
        _ => context.update(|state| service.edit(state, |judge| edit(judge, query)))?,
    };
    statuses.iter_mut().for_each(|it| it.left_out = service.set.as_own(it.left_out.clone()));
    Ok(json!(statuses))
}

fn recheck(context: &RankContext, service: &WatchpointService) -> Result<Recheck, String> {
    /// A paused rank runs a boundary call at once.
    const TIMEOUT: Duration = Duration::from_secs(5);
    if !context.state.lock().is_paused() {
        return Err("it is not paused; run `dyn-prof pause` first, or give --dump".to_owned());
    }
    let (trial, runtime) = (Arc::new(service.set.trial()), context.runtime.clone());
    let mut warnings = Vec::new();
    let statuses = trial.judge().statuses();
    for WatchpointStatus { id, watchpoint, .. } in statuses {
        if watchpoint.condition.moment() == Moment::Update {
            warnings
                .push(format!("watchpoint {id} is about a step's change, so it was not rechecked"));
            trial.judge().remove(&[id]);
        }
    }
    trial.judge().begin_step(context.step());
    context.at_boundary(TIMEOUT, move || {
        runtime.watch(&trial, WatchPhase::Recheck).map_err(|error| error.to_string())?;
        trial.judge().end_step();
        warnings.extend(trial.judge().fresh_warnings());
        Ok(Recheck { hits: trial.hits(), warnings })
    })?
}
