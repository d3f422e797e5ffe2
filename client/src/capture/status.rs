//! Who has answered a request, who still may, and who never will. There is no I/O here.

use std::collections::BTreeMap;
use std::time::Duration;

use dyn_prof_monitor::inbox::INBOX_LIFETIME;
use dyn_prof_protocol::id::Id;
use dyn_prof_protocol::receipt::{Outcome, Receipt};
use dyn_prof_protocol::status::{RankStatus, State};
use serde::{Deserialize, Serialize};

use crate::delivery::{Absent, Recipient};
use crate::failure::Failure;
use crate::words;

/// How a request stands on its selected ranks.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct CaptureStatus {
    pub receipts: Vec<Receipt>,
    /// The ranks that will leave no receipt.
    pub missing: Vec<Absent>,
    /// The ranks that are worth waiting for.
    pub pending: Vec<Absent>,
}

impl CaptureStatus {
    /// Judges the request `id` at `age`. `receipts` must have been read after `recipients` were.
    pub(super) fn new(
        id: &Id,
        recipients: &[Recipient],
        receipts: Vec<Receipt>,
        age: Duration,
    ) -> Self {
        let (mut missing, mut pending) = (Vec::new(), Vec::new());
        for rank in unanswered(recipients, &receipts) {
            match lost(rank, age) {
                Some(reason) => missing.push(rank.absent(reason)),
                None => pending.push(rank.absent(activity(rank, id))),
            }
        }
        Self { receipts, missing, pending }
    }

    /// Joins two views of one request. Hosts that share a directory both see its receipts.
    pub fn merge(mut self, other: Self) -> Self {
        let known = self.receipts.len();
        for receipt in other.receipts {
            if !self.receipts[..known].contains(&receipt) {
                self.receipts.push(receipt);
            }
        }
        self.receipts.sort_by_key(|receipt| receipt.rank);
        self.missing.extend(other.missing);
        self.pending.extend(other.pending);
        self
    }

    /// A failure, if any rank has ended other than done.
    pub fn unfinished(&self) -> Option<Failure> {
        let unfinished = self.receipts.iter().filter(|receipt| receipt.outcome != Outcome::Done);
        let ranks = unfinished.map(|receipt| receipt.rank);
        let ranks: Vec<_> = ranks.chain(self.missing.iter().map(|absent| absent.rank)).collect();
        (!ranks.is_empty()).then(|| {
            Failure::bad_answer(format!("the capture is not done on {}", words::ranks(ranks)))
        })
    }

    /// A warning, if the ranks recorded different steps.
    pub fn disagreement(&self) -> Option<String> {
        let mut windows: BTreeMap<_, Vec<u32>> = BTreeMap::new();
        for receipt in &self.receipts {
            if let Some(window) = receipt.first_step.zip(receipt.last_step) {
                windows.entry(window).or_default().push(receipt.rank);
            }
        }
        let word = |((first, last), ranks)| {
            format!("{} on {}", words::steps(first, last), words::ranks(ranks))
        };
        let windows: Vec<_> = windows.into_iter().map(word).collect();
        (windows.len() > 1)
            .then(|| format!("the ranks recorded different steps: {}", windows.join("; ")))
    }
}

/// The recipients that are left when each receipt is given to one.
fn unanswered<'a>(recipients: &'a [Recipient], receipts: &[Receipt]) -> Vec<&'a Recipient> {
    let mut left: Vec<_> = recipients.iter().collect();
    for receipt in receipts {
        let same_process = |(_, rank): &(usize, &&Recipient)| {
            rank.status.host == receipt.host && rank.status.record.pid == receipt.pid
        };
        // Containers can share a host name and a pid, and the runs of a sweep a rank as well.
        let likelihood = |(_, rank): &(usize, &&Recipient)| {
            (rank.status.record.rank == receipt.rank, rank.has_received && !rank.is_pending)
        };
        let writer = left.iter().enumerate().filter(same_process).max_by_key(likelihood);
        if let Some((index, _)) = writer {
            left.remove(index);
        }
    }
    left
}

/// Why `rank`, which has left no receipt, never will.
fn lost(rank: &Recipient, age: Duration) -> Option<String> {
    if !rank.is_steady(age) {
        return None;
    }
    match rank {
        Recipient { alive: false, is_local: true, .. } => {
            Some("its process ended without a receipt; see the job's own output".into())
        }
        Recipient { alive: false, outage: Some(why), status, .. } => {
            Some(format!("{why}; it may still write its receipt, on {}", status.host))
        }
        Recipient { alive: false, status, .. } => {
            Some(format!("its process ended, and no receipt came; see log/ on {}", status.host))
        }
        Recipient { outage: Some(_), .. } => None,
        Recipient { has_received: false, .. } => (age >= INBOX_LIFETIME).then(|| {
            let seconds = INBOX_LIFETIME.as_secs();
            format!("it did not hear the request in {seconds} s; check that it is not stopped")
        }),
        Recipient { is_pending: false, status, .. } => Some(match &status.record.error {
            Some(error) => format!("it left no receipt: {error}"),
            None => "it left no receipt; see log/ in the job's directory".into(),
        }),
        _ => None,
    }
}

/// What `rank` is doing about the request `id`.
fn activity(rank: &Recipient, id: &Id) -> String {
    let RankStatus { record, step, .. } = &rank.status;
    if let Some(why) = &rank.outage {
        return format!("out of sight, as {why}");
    }
    match (record.status, record.start_step, record.stop_step) {
        _ if !rank.alive => "not responding".into(),
        _ if !rank.has_received => "yet to hear the request".into(),
        (State::Paused, ..) => format!("paused in step {step}; `dyn-prof resume` lets it go on"),
        (State::Running, ..) if record.capture.as_ref() != Some(id) => {
            "busy with another capture".into()
        }
        (State::Running, _, Some(stop)) => format!("in step {step}, recording until step {stop}"),
        (State::Running, ..) => format!("in step {step}, recording"),
        (State::Ready, Some(start), _) => format!("in step {step}, starts at step {start}"),
        (State::Ready, ..) => format!("in step {step}, starts after it"),
        _ => "writing results".into(),
    }
}

#[cfg(test)]
mod tests {
    use dyn_prof_protocol::message::{CaptureSpec, Origin};
    use dyn_prof_protocol::request;
    use dyn_prof_protocol::status::RankRecord;

    use super::*;

    const SOON: Duration = Duration::from_millis(10);
    const LATER: Duration = Duration::from_secs(1);

    fn id() -> Id {
        Id::of_save(1, 0)
    }

    fn sent_to(rank: u32, pid: u32) -> Recipient {
        let record = RankRecord { rank, pid, ..RankRecord::default() };
        Recipient::new(
            RankStatus { record, host: "n1".into(), ..RankStatus::default() },
            true,
            true,
        )
    }

    fn seen(mut rank: Recipient, has_received: bool, pending: &[Id]) -> Recipient {
        let mut status = rank.status.clone();
        status.record.pending = pending.to_vec();
        rank.observe(&id(), Some((&status, has_received)), Duration::ZERO);
        rank
    }

    fn gone(mut rank: Recipient) -> Recipient {
        rank.observe(&id(), None, Duration::ZERO);
        rank
    }

    fn receipt(rank: u32, pid: u32) -> Receipt {
        let spec = CaptureSpec::new(Origin::Command, request::parse(b"{}").unwrap());
        Receipt { host: "n1".into(), pid, ..Receipt::new(id(), &spec, rank) }
    }

    /// The ranks that are missing, and those that are pending.
    fn judge(recipients: &[Recipient], receipts: &[Receipt], age: Duration) -> [Vec<u32>; 2] {
        let status = CaptureStatus::new(&id(), recipients, receipts.to_vec(), age);
        [status.missing, status.pending].map(|ranks| ranks.iter().map(|it| it.rank).collect())
    }

    #[test]
    fn a_rank_that_owes_is_waited_for_however_long() {
        let ranks = [seen(sent_to(0, 10), true, &[id()])];
        assert_eq!(judge(&ranks, &[], INBOX_LIFETIME * 100), [vec![], vec![0]]);
    }

    #[test]
    fn a_dead_rank_is_missing_unless_it_answered_first() {
        let ranks = [gone(sent_to(0, 10)), gone(sent_to(1, 11))];
        assert_eq!(judge(&ranks, &[receipt(0, 10)], LATER), [vec![1], vec![]]);
    }

    #[test]
    fn one_poll_that_misses_a_rank_does_not_write_it_off() {
        let rank = gone(seen(sent_to(0, 10), true, &[id()]));
        assert_eq!(judge(std::slice::from_ref(&rank), &[], SOON), [vec![], vec![0]]);
        assert_eq!(judge(&[seen(rank, true, &[id()])], &[], LATER), [vec![], vec![0]]);
    }

    #[test]
    fn a_rank_that_is_out_of_sight_is_not_said_to_have_ended() {
        let cut_off = |mut rank: Recipient| {
            (rank.is_local, rank.outage) = (false, Some("no store".into()));
            [rank]
        };
        let waited =
            CaptureStatus::new(&id(), &cut_off(seen(sent_to(0, 10), true, &[])), vec![], LATER * 5);
        assert_eq!(waited.pending[0].reason, "out of sight, as no store");
        let given_up = CaptureStatus::new(&id(), &cut_off(gone(sent_to(0, 10))), vec![], LATER * 5);
        assert_eq!(given_up.missing[0].reason, "no store; it may still write its receipt, on n1");
    }

    #[test]
    fn a_receipt_from_another_host_gets_longer_to_show() {
        let mut ranks = [seen(sent_to(0, 10), true, &[])];
        ranks[0].is_local = false;
        assert_eq!(judge(&ranks, &[], LATER), [vec![], vec![0]]);
        assert_eq!(judge(&ranks, &[], LATER * 5), [vec![0], vec![]]);
    }

    #[test]
    fn a_rank_that_could_not_write_is_missing_with_its_error_though_its_host_forgot_the_request() {
        let mut rank = seen(seen(sent_to(0, 10), true, &[id()]), false, &[]);
        rank.status.record.error = Some("the disk is full".into());
        let status = CaptureStatus::new(&id(), &[rank], vec![], LATER);
        assert_eq!(status.missing[0].reason, "it left no receipt: the disk is full");
    }

    #[test]
    fn a_rank_that_does_not_hear_is_waited_for_while_the_message_lasts() {
        let ranks = [seen(sent_to(0, 10), false, &[])];
        assert_eq!(judge(&ranks, &[], INBOX_LIFETIME - SOON), [vec![], vec![0]]);
        assert_eq!(judge(&ranks, &[], INBOX_LIFETIME), [vec![0], vec![]]);
    }

    #[test]
    fn a_receipt_is_matched_by_process_before_rank() {
        let sweep = [seen(sent_to(0, 10), true, &[id()]), seen(sent_to(0, 11), true, &[id()])];
        let status = CaptureStatus::new(&id(), &sweep, vec![receipt(0, 11)], LATER);
        assert_eq!(status.pending.iter().map(|it| it.pid).collect::<Vec<_>>(), [10]);

        let renumbered = [gone(sent_to(0, 10))];
        assert_eq!(judge(&renumbered, &[receipt(3, 10)], LATER), <[Vec<u32>; 2]>::default());
    }

    #[test]
    fn containers_that_share_a_host_and_a_pid_each_answer_for_themselves() {
        let unanswered = |rank| seen(sent_to(rank, 1), true, &[id()]);
        assert_eq!(
            judge(&[unanswered(0), unanswered(1)], &[receipt(0, 1)], LATER),
            [vec![], vec![1]]
        );

        let twins = [seen(sent_to(0, 1), true, &[]), unanswered(0)];
        assert_eq!(judge(&twins, &[receipt(0, 1)], LATER), [vec![], vec![0]]);
    }

    #[test]
    fn different_steps_are_a_warning_but_no_steps_are_not() {
        let recorded = |rank, first, last| Receipt {
            first_step: Some(first),
            last_step: Some(last),
            ..receipt(rank, rank)
        };
        let mut status = CaptureStatus::default();
        status.receipts.extend([recorded(0, 5, 6), recorded(1, 5, 6), receipt(2, 2)]);
        assert_eq!(status.disagreement(), None);
        status.receipts.push(recorded(3, 7, 7));
        assert_eq!(
            status.disagreement().unwrap(),
            "the ranks recorded different steps: steps 5-6 on ranks 0-1; step 7 on rank 3"
        );
    }
}
