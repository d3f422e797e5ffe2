//! Replies that hold the fields of both dynolog's and msmonitor's.

use dyn_prof_client::rpc::HostReport;
use dyn_prof_protocol::id::Id;
use dyn_prof_protocol::status::{RankRecord, State};
use serde_json::{Value, json};

use crate::flags::given;

/// What became of a request for some processes.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Dispatch {
    pub matched: Vec<u32>,
    pub triggered: Vec<u32>,
    pub busy: usize,
    pub warnings: Vec<String>,
    /// Why some were not triggered, or none matched.
    pub faults: Vec<String>,
}

impl Dispatch {
    pub fn reply(self, id: &Id) -> Value {
        let is_effective = !self.triggered.is_empty();
        let mut reply = if is_effective {
            let warnings = [self.faults, self.warnings].concat();
            json!({"commandStatus": "effective", "processesMatched": self.matched, "id": id, "warnings": warnings})
        } else {
            // With none listed, the clients print no path that will stay empty.
            refusal(&self.faults.join("; "))
        };
        reply["activityProfilersTriggered"] = self.triggered.into();
        reply["activityProfilersBusy"] = self.busy.into();
        reply["eventProfilersTriggered"] = json!([]);
        reply["eventProfilersBusy"] = 0.into();
        reply
    }
}

/// Meta's client panics at a reply without `processesMatched`.
pub fn refusal(error: &str) -> Value {
    json!({"status": "failed", "commandStatus": "ineffective", "processesMatched": [], "error": error})
}

/// msmonitor's one record stands for the busiest process, and `processes` has them all.
pub fn status(report: &HostReport) -> Value {
    let ranks = report.jobs.iter().flat_map(|job| &job.ranks).map(|rank| {
        let record = &rank.record;
        let fields = json!({
            "pid": record.pid, "rank": record.rank, "job_id": record.job_id.unwrap_or(0),
            "current_step": rank.step, "start_step": record.start_step, "stop_step": record.stop_step,
        });
        (capture_state(record), fields)
    });
    let others =
        report.kineto.iter().map(|it| (it.status, json!({"pid": it.pid, "job_id": it.job_id})));
    let mut processes: Vec<_> = ranks.chain(others).collect();
    processes.sort_by_key(|(state, _)| (*state != State::Running, *state != State::Ready));

    let (state, busiest) = processes.first().cloned().unwrap_or_default();
    let step = |key| busiest.get(key).filter(|it| !it.is_null()).cloned().unwrap_or(json!(-1));
    let is_busy = matches!(state, State::Running | State::Ready);
    let processes = processes.into_iter().map(|(state, mut fields)| {
        fields["state"] = word(state).into();
        given(fields)
    });
    Value::from(given(json!({
        "status": 1,
        "nputrace": word(state),
        "npumonitor": word(State::Uninitialized),
        "current_step": step("current_step"),
        "start_step": is_busy.then(|| step("start_step")),
        "stop_step": is_busy.then(|| step("stop_step")),
        "processes": Vec::from_iter(processes),
    })))
}

/// msmonitor knows only of captures, and those keep their places during a pause.
fn capture_state(record: &RankRecord) -> State {
    match record.status {
        State::Paused if record.capture.is_some() => State::Running,
        State::Paused if record.pending.is_empty() => State::Idle,
        State::Paused => State::Ready,
        state => state,
    }
}

fn word(state: State) -> &'static str {
    match state {
        State::Uninitialized => "Uninitialized",
        State::Idle => "Idle",
        State::Ready => "Ready",
        State::Running => "Running",
        _ => "unknown",
    }
}
