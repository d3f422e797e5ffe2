//! `status` and `profile` through daemons: the same call to each, and a result for each.

use std::path::PathBuf;
use std::time::Duration;

use dyn_prof_client::capture::CaptureStatus;
use dyn_prof_client::rpc::{Address, Call, Daemons, HostReport, ProfileCall, RemoteCapture};
use dyn_prof_client::{Failure, Result, jobs, words};
use dyn_prof_protocol::id::Id;
use dyn_prof_protocol::public_status;
use dyn_prof_protocol::receipt::Receipt;
use dyn_prof_protocol::request::ParsedRequest;
use dyn_prof_protocol::text::counted;
use serde_json::{Value, json};

use super::capture::WaitFlags;
use crate::answer::Answer;
use crate::flags::given;
use crate::view::{self, Page, Progress};

pub fn status(daemons: &Daemons, dir: Option<PathBuf>) -> Result<Answer> {
    let (mut jobs, mut kineto, mut hosts) = (Vec::new(), Vec::new(), Vec::new());
    let mut notes = Vec::new();
    for (address, report) in daemons.call_all::<HostReport>(&Call::DynProfStatus { dir }) {
        hosts.push((address, report.as_ref().err().cloned()));
        let Ok(report) = report else { continue };
        if report == HostReport::default() {
            notes.push(format!("{address}: no live job"));
        }
        report.jobs.into_iter().for_each(|job| jobs::merge(&mut jobs, job));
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
    let (hosts, failure) = report_hosts(&mut page, &hosts);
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

pub fn profile(
    daemons: &Daemons,
    dir: Option<PathBuf>,
    pids: Vec<u32>,
    parsed: ParsedRequest,
    flags: &WaitFlags,
    conclude: impl FnOnce(&mut Page, &[Receipt]),
) -> Result<Answer> {
    let id = Id::fresh();
    let mut page = Page::of_line(format!("capture {id}: {}", words::request(&parsed.request)));
    let request = given(serde_json::to_value(&parsed.request)?);
    let call = ProfileCall { id: id.clone(), dir: dir.clone(), pids, request };
    let mut remote = RemoteCapture::request(daemons, call);
    let progress = Progress::under(&page);
    let status = remote.wait(flags.timeout(), |status| progress.wait_for(&status.pending));
    drop(progress);

    let mut warnings = [parsed.warnings, remote.warnings.clone()].concat();
    warnings.extend(status.disagreement());
    view::capture::describe(&mut page, &status, &warnings);
    page.warnings(&warnings);
    let (hosts, failure) = report_hosts(&mut page, &remote.errors());
    if flags.timeout() != Some(Duration::ZERO) {
        conclude(&mut page, &status.receipts);
    }
    let unfinished = match &status.pending[..] {
        _ if flags.timeout() == Some(Duration::ZERO) => None,
        [] if status == CaptureStatus::default() => {
            Some(Failure::bad_answer("no live rank is selected; check --rank-list"))
        }
        [] => status.unfinished(),
        pending => Some(Failure::bad_answer(format!(
            "timed out {}; the request stands",
            words::waiting(pending)
        ))),
    };
    let answer = Answer::new(page).failing(failure.or(unfinished)).with("id", id)?;
    answer.with("dir", dir)?.with_fields(status)?.with("warnings", warnings)?.with("hosts", hosts)
}

/// Adds each host's error to `page`. Returns a result per host, and the failure that they make.
fn report_hosts(
    page: &mut Page,
    hosts: &[(&Address, Option<String>)],
) -> (Vec<Value>, Option<Failure>) {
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
