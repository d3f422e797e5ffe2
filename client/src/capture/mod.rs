//! A request for a capture, from the sending to the last receipt.

mod status;
mod stored;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use dyn_prof_monitor::control::CAPTURES;
use dyn_prof_monitor::snapshot::Snapshot;
use dyn_prof_protocol::id::Id;
use dyn_prof_protocol::message::{CaptureSpec, Command, Message, Origin};
use dyn_prof_protocol::receipt::Receipt;
use dyn_prof_protocol::request::{ParsedRequest, Request};
use dyn_prof_protocol::status::{JobStatus, RankStatus};

pub use self::status::CaptureStatus;
pub use self::stored::{Stored, recorded_steps, stored_ids};
use crate::delivery::Delivery;
use crate::failure::{Failure, Result};
use crate::words;

/// A capture that was asked for. Dropping it does not cancel it.
#[derive(Debug)]
pub struct SentCapture {
    delivery: Delivery,
    /// What looked wrong when it was sent.
    pub warnings: Vec<String>,
}

impl SentCapture {
    /// Sends `parsed` to `job`, unless it selects no live rank.
    pub fn request(job: &Snapshot, parsed: ParsedRequest) -> Result<Self> {
        let request = parsed.request.clone();
        let mut warnings = parsed.warnings.clone();
        warnings.extend(check_ranks(&request, &job.status())?);
        let command = Command::Capture(Box::new(CaptureSpec::new(Origin::Command, parsed)));
        let delivery = Delivery::send(job, command, |rank| request.selects(rank.record.rank))?;
        Ok(Self { delivery, warnings })
    }

    /// Sends `message`, which asks for a capture, and follows the ranks that it `concerns`.
    pub fn send(
        job: &Snapshot,
        message: Message,
        concerns: impl Fn(&RankStatus) -> bool,
    ) -> Result<Self> {
        Ok(Self { delivery: Delivery::of(job, message, concerns)?, warnings: Vec::new() })
    }

    pub fn id(&self) -> &Id {
        &self.delivery.id
    }

    pub fn receipts_dir(&self) -> PathBuf {
        self.delivery.job.dir().join(CAPTURES).join(self.id().as_str())
    }

    /// Whether every selected rank has heard it or is gone.
    pub fn is_heard(&self) -> bool {
        self.delivery.is_heard()
    }

    /// Waits until it is heard, or is `timeout` old.
    pub fn wait_until_heard(&mut self, timeout: Duration) -> CaptureStatus {
        self.delivery.wait(Some(timeout), Delivery::is_heard);
        status_of(&self.delivery)
    }

    /// Waits until no rank is pending, or it is `timeout` old. `report` sees each status till then.
    pub fn wait(
        &mut self,
        timeout: Option<Duration>,
        mut report: impl FnMut(&CaptureStatus),
    ) -> CaptureStatus {
        let mut status = CaptureStatus::default();
        self.delivery.wait(timeout, |delivery| {
            status = status_of(delivery);
            if !status.pending.is_empty() {
                report(&status);
            }
            status.pending.is_empty()
        });
        if status.pending.is_empty() {
            self.delivery.withdraw();
        }
        status
    }

    /// What keeps `status` from being a good answer.
    pub fn failure(&self, status: &CaptureStatus) -> Option<Failure> {
        if !status.pending.is_empty() {
            return Some(Failure::bad_answer(format!(
                "timed out {}; the request stands, so look for its receipts in {}, \
             or end it with `dyn-prof cancel --id {}`",
                words::waiting(&status.pending),
                self.receipts_dir().display(),
                self.id(),
            )));
        }
        let is_wrong =
            |receipt: &&Receipt| receipt.checks.as_ref().is_some_and(|it| it.mismatch_count > 0);
        let wrong: Vec<_> =
            status.receipts.iter().filter(is_wrong).map(|receipt| receipt.rank).collect();
        if !wrong.is_empty() {
            return Some(Failure::bad_answer(format!(
                "operators gave wrong results on {}",
                words::ranks(wrong)
            )));
        }
        status.unfinished()
    }
}

/// Receipts are read after the status, so a rank that owed nothing there has its receipt here.
fn status_of(delivery: &Delivery) -> CaptureStatus {
    let (id, age) = (&delivery.id, delivery.age);
    let receipts = delivery.job.control().receipts(id);
    let mut status = CaptureStatus::new(id, &delivery.recipients, receipts, age);
    status.missing.extend_from_slice(&delivery.unreached);
    status
}

/// Fails if `request` selects no live rank, and returns a warning if it selects some dead ones.
fn check_ranks(request: &Request, job: &JobStatus) -> Result<Option<String>> {
    let live: BTreeSet<u32> = job.ranks.iter().map(|rank| rank.record.rank).collect();
    let cause = |absent: &[u32]| {
        let why = absent.iter().find_map(|&rank| job.why_unseen(rank));
        why.map(|why| format!(", as {why}"))
    };
    let Some(listed) = request.ranks() else {
        let size = job.world_size;
        return Ok((job.ranks.len() < size as usize).then(|| {
            let cause = cause(&job.absent_ranks()).unwrap_or_default();
            format!("of the job's {size} ranks, only {} will capture{cause}", words::ranks(live))
        }));
    };
    let absent: Vec<u32> = listed.iter().copied().filter(|rank| !live.contains(rank)).collect();
    let cause = cause(&absent).unwrap_or_default();
    if absent.len() == listed.len() {
        return Err(Failure::bad_answer(format!(
            "the rank list selects no live rank{cause}; choose among {}",
            words::ranks(live)
        )));
    }
    Ok((!absent.is_empty())
        .then(|| format!("not live, so left out: {}{cause}", words::ranks(absent))))
}

#[cfg(test)]
mod tests {
    use dyn_prof_protocol::status::{RankRecord, RankStatus};

    use super::*;

    fn check(listed: &[u32], live: &[u32], world_size: u32) -> Result<Option<String>> {
        let mut request = Request::default();
        (request.is_rank, request.rank_list) = (!listed.is_empty(), listed.to_vec());
        let ranks = live.iter().map(|&rank| RankStatus {
            record: RankRecord { rank, ..RankRecord::default() },
            ..RankStatus::default()
        });
        let job = JobStatus { ranks: ranks.collect(), world_size, ..JobStatus::default() };
        check_ranks(&request, &job)
    }

    #[test]
    fn ranks_that_are_not_live_are_a_warning_until_none_is_left() {
        assert_eq!(check(&[], &[0, 1], 2), Ok(None));
        assert_eq!(check(&[1], &[0, 1], 4), Ok(None));
        assert!(check(&[], &[0, 1], 4).unwrap().unwrap().contains("only ranks 0-1"));
        assert!(check(&[1, 5], &[0, 1], 2).unwrap().unwrap().ends_with("rank 5"));
        assert!(check(&[5], &[0, 1], 2).unwrap_err().to_string().ends_with("ranks 0-1"));
    }
}
