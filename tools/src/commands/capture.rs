//! The common part of the commands that ask for a capture: send, wait and report.

use std::time::Duration;

use clap::Args;
use dyn_prof_client::capture::SentCapture;
use dyn_prof_client::{Result, words};
use dyn_prof_monitor::snapshot::Snapshot;
use dyn_prof_protocol::receipt::Receipt;
use dyn_prof_protocol::request::ParsedRequest;

use crate::answer::Answer;
use crate::flags::values;
use crate::view::{self, Page, Progress};

pub const EMPTY_JSON: &str = r#"{
    "id": null, "dir": null, "receipts": [], "missing": [], "pending": [], "warnings": [],
    "error": null
}"#;
/// How long `--no-wait` stays to see the request taken.
const ACK_TIMEOUT: Duration = Duration::from_secs(2);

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
    pub fn timeout(&self) -> Option<Duration> {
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
    let mut capture = SentCapture::request(job, parsed)?;
    let mut warnings = capture.warnings.clone();
    let id = capture.id().clone();

    let mut page = Page::of_line(format!("capture {id}: {meaning}"));
    let (status, failure) = if flags.no_wait {
        let status = capture.wait_until_heard(ACK_TIMEOUT);
        if !capture.is_heard() {
            warnings.push("some ranks have not heard it yet; check with `dyn-prof status`".into());
        }
        warnings.extend(words::by_ranks(status.missing.iter().map(|it| (it.rank, &*it.reason))));
        page.line(format!("receipts will be in {}", capture.receipts_dir().display()));
        (status, None)
    } else {
        // A doubt about the request is worth more during a long wait than after it.
        let mut heading = page.clone();
        heading.warnings(&warnings);
        let progress = Progress::under(&heading);
        let status = capture.wait(flags.timeout, |status| progress.wait_for(&status.pending));
        warnings.extend(status.disagreement());
        view::capture::describe(&mut page, &status, &warnings);
        let failure = capture.failure(&status);
        (status, failure)
    };
    page.warnings(&warnings);
    if !flags.no_wait {
        conclude(&mut page, &status.receipts);
    }
    let answer = Answer::new(page).failing(failure).with("id", id)?.with("dir", job.dir())?;
    answer.with_fields(status)?.with("warnings", warnings)
}
