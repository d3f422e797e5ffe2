//! A rank's own checks of a request: one that it made, or that its monitor could not judge for it.

use std::time::Duration;

use dyn_prof_protocol::id::Id;
use dyn_prof_protocol::message::{CaptureSpec, Command, Message};
use dyn_prof_protocol::receipt::Outcome;

use super::Job;
use super::desk::Desk;
use crate::controller::{Action, StopReason};
use crate::log::Level;

/// How long the job's own thread is held while earlier captures are measured.
const HOLD: Duration = Duration::from_secs(10);
/// How long a request waits for that beside the job.
const PATIENCE: Duration = Duration::from_secs(600);

impl Job {
    /// Checks a request that does not pass the monitor.
    pub(super) fn admit(&self, message: &mut Message) {
        self.admission.check(message, HOLD, &|| ());
    }

    /// The same for one that starts now or never.
    pub(super) fn admit_now(&self, id: &Id, spec: &mut CaptureSpec) {
        let verdict = self.admission.judge(id, spec, HOLD, &|| ());
        let late = || Some(self.admission.still_measuring(&spec.request));
        spec.refusal = spec.refusal.take().or(verdict.map_or_else(late, Result::err));
    }

    /// Has `take` give `message` to the controller, and sees to a verdict if it still needs one.
    pub(super) fn take_on(
        &self,
        desk: &mut Desk,
        message: Message,
        take: impl FnOnce(&mut Desk, Message) -> Vec<Action>,
    ) {
        let unjudged = match &message.command {
            Command::Capture(spec) if !self.admission.has_judged(spec) => Some(spec.clone()),
            _ => None,
        };
        let id = message.id.clone();
        let actions = take(desk, message);
        self.send_dismissals(desk, actions);
        if let Some(spec) = unjudged
            && desk.controller.open_requests().any(|open| *open == id)
        {
            // If the monitor's own directory had room, ranks that waited would fall out of step.
            desk.controller.set_awaits_admission(&id, spec.admitted_to.is_none());
            self.aside("dyn-prof-admit", move |job| job.judge(&id, &spec));
        }
    }

    fn judge(&self, id: &Id, spec: &CaptureSpec) {
        if spec.admitted_to.is_none() {
            let text = format!("capture {id} waits for earlier captures to be measured");
            self.log.write(Level::Info, &text);
        }
        let verdict = self.admission.judge(id, spec, PATIENCE, &|| ());
        let verdict = verdict.unwrap_or_else(|| Err(self.admission.still_measuring(&spec.request)));
        self.at_desk(|desk| match verdict {
            Ok(()) => desk.controller.set_awaits_admission(id, false),
            Err(why) if desk.controller.is_running(id) => {
                desk.controller.cut_short(StopReason(Outcome::Truncated, why));
            }
            Err(why) => {
                let refusal = StopReason(Outcome::Failed, why);
                let actions = desk.controller.dismiss(|queued| queued.id == *id, refusal);
                self.send_dismissals(desk, actions);
            }
        });
    }
}
