//! `status` and `profile` through daemons: the same call to each, and a result for each.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use dyn_prof_protocol::id::Id;
use dyn_prof_protocol::public_status;
use dyn_prof_protocol::receipt::Receipt;
use dyn_prof_protocol::request::ParsedRequest;
use dyn_prof_protocol::status::JobStatus;
use dyn_prof_protocol::text::counted;
use serde_json::{Value, json};

use super::capture::{self, WaitFlags};
use crate::answer::Answer;
use crate::exchange::Tally;
use crate::failure::{Failure, Result};
use crate::flags::given;
use crate::rpc::{Accepted, Address, Call, Daemons, HostReport, ProfileCall};
use crate::view::{self, Page, Progress, words};

/// How many calls in a row may go unanswered before a host is given up.
const ATTEMPTS: usize = 3;

pub fn status(daemons: &Daemons, dir: Option<PathBuf>) -> Result<Answer> {
    let call = Call::DynProfStatus { dir };
    let reports =
        Daemons::in_parallel(&daemons.addresses, |it| daemons.call::<HostReport>(it, &call));

    let (mut jobs, mut kineto, mut hosts) = (Vec::new(), Vec::new(), Vec::new());
    let mut notes = Vec::new();
    for (address, report) in daemons.addresses.iter().zip(reports) {
        hosts.push((address, report.as_ref().err().cloned()));
        let Ok(report) = report else { continue };
        if report == HostReport::default() {
            notes.push(format!("{address}: no live job"));
        }
        report.jobs.into_iter().for_each(|job| merge(&mut jobs, job));
        for it in report.kineto {
            notes.push(format!(
                "{address}: pid {} of job {} is {}, through Kineto",
                it.pid, it.job_id, it.status
            ));
            kineto.push(json!({"host": address.to_string(), "pid": it.pid, "job_id": it.job_id, "status": it.status}));
        }
    }

    let mut page = Page::default();
    for job in &jobs {
        page.paragraph();
        view::job::describe(&mut page, job);
    }
    notes.into_iter().for_each(|note| page.line(note));
    let (hosts, failure) = account(&mut page, &hosts);
    let nothing = (jobs.is_empty() && kineto.is_empty()).then(|| {
        Failure::bad_answer(
            "no live job on these hosts; for one in a container, give its daemon --dir",
        )
    });
    let jobs: Vec<_> = jobs.iter().map(public_status::job).collect();
    let answer =
        Answer::new(page).with("jobs", jobs)?.with("kineto", kineto)?.with("hosts", hosts)?;
    Ok(answer.failing(failure.or(nothing)))
}

/// Adds one host's part of a job. Parts at the same path are one job.
fn merge(jobs: &mut Vec<JobStatus>, part: JobStatus) {
    let Some(job) = jobs.iter_mut().find(|job| job.dir == part.dir) else { return jobs.push(part) };
    job.ranks.extend(part.ranks);
    job.ranks.sort_by_key(|rank| (rank.record.rank, rank.token));
    job.ranks.dedup_by_key(|rank| rank.token);
    job.world_size = job.world_size.max(part.world_size).max(job.ranks.len() as u32);
    job.poll_interval_ms = job.poll_interval_ms.max(part.poll_interval_ms);
    job.last_error = job.last_error.take().or(part.last_error);
    job.stale.extend(part.stale);
    job.stale.sort_by(|a, b| a.host.cmp(&b.host));
    job.stale.dedup_by(|a, b| a.host == b.host);
    job.warnings.extend(part.warnings);
    job.warnings.sort();
    job.warnings.dedup();
}

/// One daemon's part in a capture.
struct Part<'a> {
    address: &'a Address,
    tally: Tally,
    /// Why it refused, or was given up.
    error: Option<String>,
    is_over: bool,
}

impl Part<'_> {
    fn ask_again(&self, daemons: &Daemons, id: &Id) -> Self {
        let (address, call) = (self.address, Call::DynProfTally { id: id.clone() });
        if self.is_over {
            return Self { tally: self.tally.clone(), error: self.error.clone(), ..*self };
        }
        let ask = || daemons.call::<Tally>(address, &call);
        match (1..ATTEMPTS).fold(ask(), |reply, _| reply.or_else(|_| ask())) {
            Ok(tally) => Self { address, is_over: tally.pending.is_empty(), tally, error: None },
            Err(error) => {
                let mut tally = self.tally.clone();
                for mut absent in std::mem::take(&mut tally.pending) {
                    absent.reason =
                        "its daemon stopped answering for it; the capture may go on".into();
                    tally.missing.push(absent);
                }
                Self { address, tally, error: Some(error), is_over: true }
            }
        }
    }
}

pub fn profile(
    daemons: &Daemons,
    dir: Option<PathBuf>,
    pids: Vec<u32>,
    parsed: ParsedRequest,
    flags: &WaitFlags,
    conclude: impl FnOnce(&mut Page, &[Receipt]),
) -> Result<Answer> {
    let (id, began) = (Id::fresh(), Instant::now());
    let mut page = Page::of_line(format!("capture {id}: {}", words::request(&parsed.request)));
    let request = given(serde_json::to_value(&parsed.request)?);
    let call =
        Call::DynProfProfile(ProfileCall { id: id.clone(), dir: dir.clone(), pids, request });
    let replies =
        Daemons::in_parallel(&daemons.addresses, |it| daemons.call::<Accepted>(it, &call));

    let (mut warnings, mut parts) = (parsed.warnings, Vec::new());
    for (address, reply) in daemons.addresses.iter().zip(replies) {
        warnings
            .extend(reply.iter().flat_map(|it| &it.warnings).map(|it| format!("{address}: {it}")));
        parts.push(Part {
            address,
            tally: Tally::default(),
            is_over: reply.is_err(),
            error: reply.err(),
        });
    }
    let progress = Progress::under(&page);
    let tally = loop {
        parts = Daemons::in_parallel(&parts, |part| part.ask_again(daemons, &id));
        let tally =
            parts.iter().map(|part| part.tally.clone()).fold(Tally::default(), Tally::merge);
        let left = flags.patience().map_or(Duration::MAX, |it| it.saturating_sub(began.elapsed()));
        if tally.pending.is_empty() || left.is_zero() {
            break tally;
        }
        progress.wait_for(&tally.pending);
        let pause = (began.elapsed() / 10).clamp(Duration::from_millis(20), Duration::from_secs(1));
        std::thread::sleep(pause.min(left));
    };
    drop(progress);

    warnings.extend(tally.disagreement());
    view::tally::describe(&mut page, &tally, &warnings);
    page.warnings(&warnings);
    let hosts: Vec<_> = parts.into_iter().map(|part| (part.address, part.error)).collect();
    let (hosts, failure) = account(&mut page, &hosts);
    if flags.patience() != Some(Duration::ZERO) {
        conclude(&mut page, &tally.receipts);
    }
    let shortfall = match &tally.pending[..] {
        _ if flags.patience() == Some(Duration::ZERO) => None,
        [] if tally == Tally::default() => {
            Some(Failure::bad_answer("no live rank is selected; check --rank-list"))
        }
        [] => capture::unfinished(&tally),
        pending => Some(Failure::bad_answer(format!(
            "timed out {}; the request stands",
            words::waiting(pending)
        ))),
    };
    let answer = Answer::new(page)
        .with("id", id)?
        .with("dir", dir)?
        .with("receipts", tally.receipts)?
        .with("missing", tally.missing)?
        .with("pending", tally.pending)?
        .with("warnings", warnings)?
        .with("hosts", hosts)?;
    Ok(answer.failing(failure.or(shortfall)))
}

/// Adds each host's error to `page`. Returns a result per host, and the failure that they make.
fn account(page: &mut Page, hosts: &[(&Address, Option<String>)]) -> (Vec<Value>, Option<Failure>) {
    let errors =
        hosts.iter().filter_map(|(host, error)| Some(format!("{host}: {}", error.as_ref()?)));
    let errors: Vec<_> = errors.collect();
    let failure = match &errors[..] {
        [] => None,
        [only] => Some(Failure::bad_answer(only)),
        all => {
            all.iter().for_each(|error| page.line(error));
            Some(Failure::bad_answer(format!(
                "{} of {} failed",
                all.len(),
                counted(hosts.len(), "host")
            )))
        }
    };
    let results =
        hosts.iter().map(|(host, error)| json!({"host": host.to_string(), "error": error}));
    (results.collect(), failure)
}
