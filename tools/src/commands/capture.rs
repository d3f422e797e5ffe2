//! The common part of the commands that ask for a capture: send, wait and report.

use std::time::Duration;

use clap::Args;
use dyn_prof_monitor::snapshot::Snapshot;
use dyn_prof_protocol::receipt::{Outcome, Receipt};
use dyn_prof_protocol::request::ParsedRequest;

use crate::answer::Answer;
use crate::exchange::{Capture, Tally};
use crate::failure::{Failure, Result};
use crate::flags::values;
use crate::view::{self, Page, Progress, words};

/// How long `--no-wait` stays to see the request taken.
const HANDOVER: Duration = Duration::from_secs(2);

#[derive(Debug, Args)]
pub struct WaitFlags {
    /// Print the capture's id, and do not wait for its receipts
    #[arg(long)]
    no_wait: bool,
    /// Stop waiting after this long, such as 90s or 5m; the capture goes on
    #[arg(long, value_name = "TIME", value_parser = values::timeout, conflicts_with = "no_wait")]
    timeout: Option<Duration>,
}

impl WaitFlags {
    /// How long to wait for receipts, if there is a limit.
    pub fn patience(&self) -> Option<Duration> {
        self.no_wait.then_some(Duration::ZERO).or(self.timeout)
    }
}

/// Asks `job` for the capture in `parsed`. `conclude` ends the text, if it was waited for.
pub fn run(
    job: &Snapshot,
    parsed: ParsedRequest,
    flags: &WaitFlags,
    conclude: impl FnOnce(&mut Page, &[Receipt]),
) -> Result<Answer> {
    let meaning = words::request(&parsed.request);
    let mut capture = Capture::request(job, parsed)?;
    let mut warnings = capture.warnings().to_vec();
    let id = capture.id().clone();

    let mut page = Page::of_line(format!("capture {id}: {meaning}"));
    let (tally, failure) = if flags.no_wait {
        let tally = capture.wait_until_heard(HANDOVER);
        if !capture.is_heard() {
            warnings.push("some ranks have not heard it yet; check with `dyn-prof status`".into());
        }
        warnings.extend(words::by_ranks(tally.missing.iter().map(|it| (it.rank, &*it.reason))));
        page.line(format!("receipts will be in {}", capture.receipts_dir().display()));
        (tally, None)
    } else {
        // A doubt about the request is worth more during a long wait than after it.
        let mut heading = page.clone();
        heading.warnings(&warnings);
        let progress = Progress::under(&heading);
        let tally = capture.wait(flags.timeout, |tally| progress.wait_for(&tally.pending));
        warnings.extend(tally.disagreement());
        view::tally::describe(&mut page, &tally, &warnings);
        let failure = shortfall(&tally, &capture);
        (tally, failure)
    };
    page.warnings(&warnings);
    if !flags.no_wait {
        conclude(&mut page, &tally.receipts);
    }

    let answer = Answer::new(page)
        .with("id", id)?
        .with("dir", job.dir())?
        .with("receipts", tally.receipts)?
        .with("missing", tally.missing)?
        .with("pending", tally.pending)?
        .with("warnings", warnings)?;
    Ok(answer.failing(failure))
}

/// What keeps `tally` from being a good answer.
fn shortfall(tally: &Tally, capture: &Capture) -> Option<Failure> {
    if !tally.pending.is_empty() {
        return Some(Failure::bad_answer(format!(
            "timed out {}; the request stands, so look for its receipts in {}, \
             or end it with `dyn-prof cancel --id {}`",
            words::waiting(&tally.pending),
            capture.receipts_dir().display(),
            capture.id(),
        )));
    }
    let is_wrong =
        |receipt: &&Receipt| receipt.checks.as_ref().is_some_and(|it| it.mismatch_count > 0);
    let wrong: Vec<_> =
        tally.receipts.iter().filter(is_wrong).map(|receipt| receipt.rank).collect();
    if !wrong.is_empty() {
        return Some(Failure::bad_answer(format!(
            "operators gave wrong results on {}",
            words::ranks(wrong)
        )));
    }
    unfinished(tally)
}

/// The failure that ranks make which have ended other than done.
pub fn unfinished(tally: &Tally) -> Option<Failure> {
    let unfinished = tally.receipts.iter().filter(|receipt| receipt.outcome != Outcome::Done);
    let ranks = unfinished.map(|receipt| receipt.rank);
    let ranks: Vec<_> = ranks.chain(tally.missing.iter().map(|absent| absent.rank)).collect();
    (!ranks.is_empty())
        .then(|| Failure::bad_answer(format!("the capture is not done on {}", words::ranks(ranks))))
}
