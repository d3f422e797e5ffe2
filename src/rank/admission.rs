//! A rank's own checks of a request: one that it made, or that its monitor could not check for it.

use std::time::Duration;

use dyn_prof_protocol::id::Id;
use dyn_prof_protocol::message::{CaptureSpec, Command, Message};
use dyn_prof_protocol::receipt::Outcome;

use super::Rank;
use crate::context::RankState;
use crate::controller::{Action, StopReason};

/// How long the job's own thread is held while earlier captures are measured.
pub const BLOCKING_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a request waits for that beside the job.
const BACKGROUND_TIMEOUT: Duration = Duration::from_secs(600);

impl Rank {
    /// Checks a request that starts now or never.
    pub(super) fn admit_now(&self, id: &Id, spec: &mut CaptureSpec) {
        let result = self.admission.judge(id, spec, BLOCKING_TIMEOUT, &|| ());
        let late = || Some(self.admission.still_measuring(&spec.request));
        spec.refusal = spec.refusal.take().or(result.map_or_else(late, Result::err));
    }

    /// Has `take` give `message` to the controller, and checks its quota if the monitor has not.
    pub(super) fn accept(
        &self,
        state: &mut RankState,
        message: Message,
        take: impl FnOnce(&mut RankState, Message) -> Vec<Action>,
    ) {
        let unchecked = match &message.command {
            Command::Capture(spec) if !self.admission.has_judged(spec) => Some(spec.clone()),
            _ => None,
        };
        let id = message.id.clone();
        let actions = take(state, message);
        self.send_dismissals(state, actions);
        if let Some(spec) = unchecked
            && state.controller.open_requests().any(|open| *open == id)
        {
            // If the monitor's own directory had room, ranks that waited would fall out of step.
            state.controller.set_awaits_admission(&id, spec.admitted_to.is_none());
            self.spawn("dyn-prof-admit", move |rank| rank.check_quota(&id, &spec));
        }
    }

    fn check_quota(&self, id: &Id, spec: &CaptureSpec) {
        if spec.admitted_to.is_none() {
            let text = format!("capture {id} waits for earlier captures to be measured");
            self.context.log.info(&text);
        }
        let result = self.admission.judge(id, spec, BACKGROUND_TIMEOUT, &|| ());
        let result = result.unwrap_or_else(|| Err(self.admission.still_measuring(&spec.request)));
        self.context.update(|state| match result {
            Ok(()) => state.controller.set_awaits_admission(id, false),
            Err(why) if state.controller.is_running(id) => {
                state.controller.cut_short(StopReason(Outcome::Truncated, why));
            }
            Err(why) => {
                let refusal = StopReason(Outcome::Failed, why);
                let actions = state.controller.dismiss(|queued| queued.id == *id, refusal);
                self.send_dismissals(state, actions);
            }
        });
    }
}
