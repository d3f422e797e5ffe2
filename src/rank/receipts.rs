//! Writing each request's receipt, once.

use dyn_prof_monitor::control::write_receipt_in;
use dyn_prof_protocol::receipt::{Outcome, Receipt};
use dyn_prof_protocol::text::shortened;

use super::Rank;
use crate::capture::spare_dir;
use crate::context::{IoWork, RankState};
use crate::controller::Action;
use crate::log::Level;

impl Rank {
    /// Answers the requests that wait, in a rank that will take no more steps.
    pub(super) fn dismiss_waiting(&self, state: &mut RankState) {
        let actions = state.controller.dismiss(|_| true, self.exit_reason(Outcome::Missed));
        self.send_dismissals(state, actions);
    }

    /// Passes the dismissals among `actions` to the I/O thread, and returns the rest.
    pub(super) fn send_dismissals(
        &self,
        state: &mut RankState,
        mut actions: Vec<Action>,
    ) -> Vec<Action> {
        actions.retain(|action| {
            let Action::Dismiss(queued, stop_reason) = action else { return true };
            let mut receipt = Receipt::new(queued.id.clone(), &queued.spec, state.controller.rank);
            receipt.downgrade(stop_reason.0, &stop_reason.1);
            state.receipts.add(&queued.id, None);
            self.context.send_io(IoWork::Answer(Box::new(receipt)));
            false
        });
        actions
    }

    /// Writes `receipt`, unless its request has been answered for being overdue.
    pub fn answer(&self, receipt: Receipt) {
        let id = &receipt.id;
        if !self.context.update(|state| state.receipts.claim(id)) {
            let text = format!(
                "capture {id} ended after its receipt was written, with {:?}",
                receipt.files
            );
            return self.context.log.warn(&text);
        }
        for warning in &receipt.warnings {
            self.context.log.info(format!("capture {id}: {warning}"));
        }
        let level = match receipt.outcome {
            Outcome::Done | Outcome::Cancelled => Level::Info,
            Outcome::Truncated | Outcome::Missed => Level::Warning,
            Outcome::Failed => Level::Error,
        };
        let reason =
            receipt.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
        self.context.log.write(
            level,
            &format!("capture {id} on rank {}: {}{reason}", receipt.rank, receipt.outcome),
        );

        let error = self.context.control.write_receipt(&receipt).err().map(|error| {
            let mut text =
                format!("cannot write the receipt of {id} ({}): {error}", receipt.outcome);
            // It is all that says where the results are.
            if !receipt.files.is_empty()
                && let Ok(path) = spare_dir(id).and_then(|dir| write_receipt_in(&dir, &receipt))
            {
                text += &format!("; it is in {} instead", path.display());
            }
            self.context.log.error(&text);
            shortened(&text, 300)
        });
        self.context.update(|state| state.receipts.complete(id, receipt.outcome, error));
        let waiter = self.awaited.lock().remove(id);
        if let Some(waiter) = waiter {
            let _ = waiter.send(receipt);
        }
    }
}
