//! The queries that edit, list or recheck the watchpoints.

use std::time::Duration;

use dyn_prof_analysis::conditions::Moment;
use dyn_prof_protocol::watchpoint::{Judge, Recheck, WatchQuery, WatchpointStatus};
use serde_json::{Value, json};

use crate::context::Context;
use crate::runtime::WatchPhase;
use crate::services::WatchpointService;

/// Answers `query`. Only a recheck waits.
pub fn answer(
    context: &Context,
    service: &WatchpointService,
    query: WatchQuery,
) -> Result<Value, String> {
    let edit = |judge: &mut Judge| {
        match query.clone() {
            WatchQuery::Add(watchpoints) => judge.add(watchpoints)?,
            WatchQuery::Remove(ids) => judge.remove(&ids),
            _ => {}
        }
        Ok::<_, String>(judge.statuses())
    };
    match query {
        WatchQuery::Hits => Ok(json!(service.set.hits())),
        WatchQuery::Recheck => recheck(context, service).map(|recheck| json!(recheck)),
        _ => {
            let statuses = context.update(|state| service.edit(state, edit))?;
            let as_own = |it: WatchpointStatus| WatchpointStatus {
                left_out: service.set.as_own(it.left_out),
                ..it
            };
            Ok(statuses.into_iter().map(|it| json!(as_own(it))).collect())
        }
    }
}

fn recheck(context: &Context, service: &WatchpointService) -> Result<Recheck, String> {
    /// A paused rank runs a boundary call at once.
    const TIMEOUT: Duration = Duration::from_secs(5);
    if !context.state.lock().is_paused() {
        return Err("it is not paused; run `dyn-prof pause` first, or give --dump".to_owned());
    }
    let (trial, runtime) = (service.set.trial(), context.runtime.clone());
    let mut warnings = Vec::new();
    trial.with_judge(|judge| {
        let changes = judge
            .statuses()
            .into_iter()
            .filter(|it| it.watchpoint.condition.moment() == Moment::Update);
        let ids: Vec<_> = changes.map(|it| it.id).collect();
        warnings.extend(ids.iter().map(|id| {
            format!("watchpoint {id} is about a step's change, so it was not rechecked")
        }));
        judge.remove(&ids);
        judge.begin_step(context.step())
    });
    context.at_boundary(TIMEOUT, move || {
        runtime.watch(&trial, WatchPhase::Recheck).map_err(|error| error.to_string())?;
        trial.with_judge(Judge::end_step);
        warnings.extend(trial.with_judge(Judge::fresh_warnings));
        Ok(Recheck { hits: trial.hits(), warnings })
    })?
}
