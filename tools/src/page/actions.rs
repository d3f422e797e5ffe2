//! What the page's buttons ask of a live job, and how far each has got.

use std::collections::BTreeMap;
use std::time::Duration;

use dyn_prof_client::capture::SentCapture;
use dyn_prof_client::{Absent, Failure, Result, jobs, stacks, words};
use dyn_prof_monitor::snapshot::Snapshot;
use dyn_prof_protocol::request;
use parking_lot::Mutex;
use serde::Serialize;

use super::route::Route;

const PROFILE: &str = r#"{"start_step": -1, "active": 3, "with_modules": true}"#;
const MEMORY: &str = r#"{"start_step": -1, "task": "memory"}"#;
const CAPTURE_TIMEOUT: Duration = Duration::from_secs(600);
const STACKS_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::EnumString)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Action {
    Profile,
    Memory,
    Stacks,
}

#[derive(Debug, Clone, Serialize)]
#[serde(tag = "stage", content = "text", rename_all = "snake_case")]
pub enum Progress {
    Running(String),
    /// With the route of its result.
    Done(String),
    Failed(String),
}

/// The latest of each kind. One of each can run, since a profile of a hung job waits long.
#[derive(Default)]
pub struct Actions(Mutex<BTreeMap<Action, Progress>>);

impl Actions {
    pub fn all(&self) -> BTreeMap<Action, Progress> {
        self.0.lock().clone()
    }

    /// Says whether the caller is to [`Self::run`] it, as it is unless that is under way.
    pub fn claim(&self, action: Action) -> bool {
        let mut all = self.0.lock();
        let is_free = !matches!(all.get(&action), Some(Progress::Running(_)));
        all.extend(is_free.then(|| (action, Progress::Running("asking the ranks".into()))));
        is_free
    }

    pub fn run(&self, action: Action, job: &Snapshot) {
        let set = |progress| _ = self.0.lock().insert(action, progress);
        let report = |awaited: &[Absent]| set(Progress::Running(words::waiting(awaited)));
        let result = jobs::require_live(job).and_then(|()| match action {
            Action::Profile => capture(job, PROFILE, report),
            Action::Memory => capture(job, MEMORY, report),
            Action::Stacks => Ok(Route::Stacks(stacks::ask(job, STACKS_TIMEOUT, report)?.id)),
        });
        set(match result {
            Ok(route) => Progress::Done(route.to_string()),
            Err(failure) => Progress::Failed(failure.to_string()),
        });
    }
}

/// What has receipts is shown, whatever they say.
fn capture(job: &Snapshot, request: &str, report: impl Fn(&[Absent])) -> Result<Route> {
    let parsed = request::parse(request.as_bytes()).map_err(Failure::bad_input)?;
    let mut capture = SentCapture::request(job, parsed)?;
    let status = capture.wait(Some(CAPTURE_TIMEOUT), |it| report(&it.pending));
    let failure = capture.failure(&status).filter(|_| status.receipts.is_empty());
    failure.map_or(Ok(Route::Capture(capture.id().clone())), Err)
}
