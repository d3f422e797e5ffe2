//! `dyn-prof cancel`.

use std::collections::BTreeSet;
use std::time::Duration;

use clap::Args;
use dyn_prof_protocol::id::Id;
use dyn_prof_protocol::message::Command;
use dyn_prof_protocol::public_status;
use dyn_prof_protocol::status::{RankRecord, State};

use crate::answer::Answer;
use crate::exchange::{Absent, Delivery, Recipient};
use crate::failure::{Failure, Result};
use crate::flags::values;
use crate::jobs::JobChoice;
use crate::view::{self, Page, Progress, words};

const EXAMPLES: &str = "\
Examples:
  dyn-prof cancel    End the running capture, and drop the requests that wait
  dyn-prof cancel run/prof --id 20260314-091500-123-5f3a9c1e

A running capture stops at the end of the current step, and keeps what it has recorded.";

/// End a job's captures, running or waiting
#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub struct Cancel {
    #[command(flatten)]
    job: JobChoice,
    /// End only this capture
    #[arg(long)]
    id: Option<Id>,
    /// How long to wait for the ranks to stop
    #[arg(long, value_name = "TIME", value_parser = values::timeout, default_value = "30s")]
    timeout: Duration,
}

impl Cancel {
    pub fn run(self) -> Result<Answer> {
        let job = self.job.one()?;
        let owed = job.ranks().flat_map(|rank| rank.record.owes.iter().cloned());
        let cancelled: BTreeSet<Id> =
            owed.filter(|id| self.id.as_ref().is_none_or(|only| only == id)).collect();

        let mut delivery = Delivery::send(&job, Command::Cancel(self.id), |_| true)?;
        let progress = Progress::under(&Page::of_line("cancelling"));
        let pending = loop {
            let pending: Vec<_> =
                delivery.recipients().iter().filter_map(|rank| holdup(rank, &cancelled)).collect();
            progress.wait_for(&pending);
            if pending.is_empty() || !delivery.look_again(Some(self.timeout)) {
                break pending;
            }
        };

        let status = delivery.job().status();
        let mut page = Page::default();
        for id in &cancelled {
            page.line(format!("cancelled {id}"));
        }
        if cancelled.is_empty() {
            page.line("nothing to cancel");
        }
        view::job::tabulate(&mut page, &status.ranks);
        let failure = (!pending.is_empty()).then(|| {
            Failure::bad_answer(format!(
                "timed out {}; the cancel stands, so check with `dyn-prof status`, \
                 or give a longer --timeout",
                words::waiting(&pending)
            ))
        });
        let unreached =
            words::by_ranks(delivery.unreached().iter().map(|it| (it.rank, &*it.reason)));
        let failure = failure.or_else(|| unreached.first().map(Failure::bad_answer));
        let ranks = public_status::ranks(&status);
        Ok(Answer::new(page).with("cancelled", cancelled)?.with("ranks", ranks)?.failing(failure))
    }
}

/// Why the cancel has not taken effect on `rank` yet.
fn holdup(rank: &Recipient, cancelled: &BTreeSet<Id>) -> Option<Absent> {
    if !rank.alive {
        return None;
    }
    if !rank.heard {
        return Some(rank.absent("has not heard it; its process may be stopped"));
    }
    let reason = format!("stops when step {} ends", rank.status.step);
    is_busy_with(&rank.status.record, cancelled).then(|| rank.absent(reason))
}

fn is_busy_with(record: &RankRecord, ids: &BTreeSet<Id>) -> bool {
    match record.status {
        State::Running => record.capture.as_ref().is_some_and(|id| ids.contains(id)),
        // A record does not say which request it is ready for, but it owes that one a receipt.
        State::Ready => !record.owes.is_empty() && record.owes.iter().all(|id| ids.contains(id)),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_cancelled_requests_are_waited_for() {
        let (cancelled, other) = (Id::of_save(1, 0), Id::of_save(2, 0));
        let is_busy = |status, capture: Option<&Id>, owes: &[&Id]| {
            let (capture, owes) = (capture.cloned(), owes.iter().copied().cloned().collect());
            let record = RankRecord { status, capture, owes, ..RankRecord::default() };
            is_busy_with(&record, &[cancelled.clone()].into())
        };
        assert!(is_busy(State::Running, Some(&cancelled), &[&cancelled, &other]));
        assert!(is_busy(State::Ready, None, &[&cancelled]));
        assert!(!is_busy(State::Running, Some(&other), &[&cancelled, &other]));
        assert!(!is_busy(State::Ready, None, &[&cancelled, &other]));
        assert!(!is_busy(State::Idle, None, &[&cancelled]), "its trace is still being written");
    }
}
