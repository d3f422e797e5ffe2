//! `/metrics`, in Prometheus's text format.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::io::{self, BufRead, BufReader, Read};

use dyn_prof_analysis::explain::Part;
use dyn_prof_analysis::finding::Finding;
use dyn_prof_client::recorded::Latest;
use dyn_prof_protocol::receipt::Outcome::{Cancelled, Done, Failed, Missed, Truncated};
use dyn_prof_protocol::status::{JobStatus, RankStatus, State};
use serde_json::json;

use super::Daemon;
use super::caller::Caller;
use super::jobs::Job;

const MAX_HEAD_BYTES: u64 = 16 << 10;

/// Reads an HTTP request's head, and returns its first line.
pub fn read(stream: &mut dyn Read) -> io::Result<Vec<u8>> {
    let mut lines = BufReader::new(stream.take(MAX_HEAD_BYTES)).split(b'\n');
    let mut next = || lines.next().unwrap_or(Err(io::ErrorKind::UnexpectedEof.into()));
    let first = next()?;
    while !next()?.trim_ascii().is_empty() {}
    Ok(first)
}

pub fn reply(daemon: &Daemon, caller: Caller, request_line: &[u8]) -> io::Result<Vec<u8>> {
    let is_scraper = daemon.metrics_user.map(Caller::User) == Some(caller);
    let (status, body) = match Vec::from_iter(request_line.split(|byte| b" ?".contains(byte)))[..] {
        [b"GET", b"/metrics", ..] => {
            let jobs = daemon.finder.jobs(if is_scraper { Caller::User(0) } else { caller });
            let statuses = Vec::from_iter(jobs.iter().map(Job::status));
            let explained = jobs.iter().zip(&statuses);
            let explained = explained.filter_map(|(job, it)| Some((it, daemon.findings.of(job)?)));
            ("200 OK", render(&statuses) + &render_findings(explained.collect()))
        }
        _ => ("404 Not Found", "only GET /metrics is served here\n".into()),
    };
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\nContent-Length: {}\r\nConnection: close\r\n\r\n",
        body.len()
    );
    Ok((head + &body).into_bytes())
}

/// A rank's values of one metric, each with the labels that it adds.
type Samples = fn(&RankStatus) -> Vec<(String, f64)>;

const METRICS: [(&str, &str, &str, Samples); 7] = [
    ("step", "gauge", "The step that the rank is in.", |rank| plain(Some(rank.step as f64))),
    ("step_seconds", "gauge", "The median time of its recent steps.", |rank| {
        plain(rank.step_ms.map(|ms| ms / 1e3))
    }),
    ("in_step_seconds", "gauge", "How long it has been in this step.", |rank| {
        plain(Some(rank.in_step_ms / 1e3))
    }),
    ("age_seconds", "gauge", "How old its figures are.", |rank| plain(Some(rank.age_ms / 1e3))),
    ("memory_bytes", "gauge", "Its memory, by whose and where it is.", |rank| {
        let parts = ["resident", "workers", "device_allocated", "device_reserved"].into_iter();
        let known = parts.zip(rank.memory.each()).filter_map(|(part, it)| Some((part, it?)));
        known.map(|(part, bytes)| (format!(r#",part="{part}""#), bytes as f64)).collect()
    }),
    ("status", "gauge", "1 for what it is doing, and 0 for the rest.", |rank| {
        let mut states = vec![State::Idle, State::Ready, State::Running, State::Paused];
        states.retain(|state| *state != rank.record.status);
        let values =
            states.into_iter().map(|state| (state, 0.0)).chain([(rank.record.status, 1.0)]);
        values.map(|(state, value)| (format!(r#",status="{state}""#), value)).collect()
    }),
    ("captures_total", "counter", "Its receipts, by outcome.", |rank| {
        let count = |outcome| rank.record.outcomes.get(&outcome).map_or(0.0, |&it| it as f64);
        [Done, Truncated, Cancelled, Missed, Failed]
            .map(|it| (format!(r#",outcome="{it}""#), count(it)))
            .into()
    }),
];

/// The same for a whole job. Findings merge and age out of the history, so none is a counter.
type JobSamples = fn(&Latest) -> Vec<(String, f64)>;

const JOB_METRICS: [(&str, &str, JobSamples); 5] = [
    ("findings", "How many findings the job's history holds.", |it| by_finding(it, |_| 1.0)),
    ("lost_seconds", "The time that they cost.", |it| by_finding(it, |it| it.lost_ms / 1e3)),
    ("goodput", "The share of the job's wall time that trained.", |latest| {
        plain(shares(latest).find(|it| it.0 == Part::Training).map(|it| it.1))
    }),
    ("time_share", "The share of its wall time, by what that went to.", |latest| {
        shares(latest).map(|(part, share)| (format!(r#",part="{}""#, part.name()), share)).collect()
    }),
    ("findings_age_seconds", "How long ago its history was read.", |latest| {
        plain(Some(latest.seen_at.elapsed().as_secs_f64()))
    }),
];

fn plain(value: Option<f64>) -> Vec<(String, f64)> {
    value.map(|value| (String::new(), value)).into_iter().collect()
}

fn shares(latest: &Latest) -> impl Iterator<Item = (Part, f64)> {
    latest.goodput.iter().flat_map(|it| it.shares())
}

/// The sums of `value`, by kind and cause.
fn by_finding(latest: &Latest, value: fn(&Finding) -> f64) -> Vec<(String, f64)> {
    let mut sums = BTreeMap::new();
    for finding in &latest.findings {
        let labels = format!(",kind={},cause={}", json!(finding.kind), json!(finding.cause));
        *sums.entry(labels).or_default() += value(finding);
    }
    Vec::from_iter(sums)
}

fn render(jobs: &[JobStatus]) -> String {
    let mut text = String::new();
    for (name, kind, help, samples) in METRICS {
        let ranks = jobs.iter().flat_map(|job| job.ranks.iter().map(move |it| (job, it)));
        let all = ranks.map(|(job, rank)| (rank_labels(job, rank), samples(rank)));
        write_metric(&mut text, [name, kind, help], all);
    }
    text
}

/// A job that is only partly in sight has no samples, rather than wrong ones.
fn render_findings(mut jobs: Vec<(&JobStatus, Latest)>) -> String {
    jobs.retain(|(_, latest)| latest.goodput.is_some());
    let mut text = String::new();
    for (name, help, samples) in JOB_METRICS {
        let all = jobs.iter().map(|(job, it)| (job_labels(job, job.ranks.first()), samples(it)));
        write_metric(&mut text, [name, "gauge", help], all);
    }
    text
}

/// `all` has the labels and the samples of each rank or job.
fn write_metric(
    text: &mut String,
    [name, kind, help]: [&str; 3],
    all: impl Iterator<Item = (String, Vec<(String, f64)>)>,
) {
    let _ = writeln!(text, "# HELP dyn_prof_{name} {help}\n# TYPE dyn_prof_{name} {kind}");
    for (labels, samples) in all {
        for (more, value) in samples {
            let _ = writeln!(text, "dyn_prof_{name}{{{labels}{more}}} {value}");
        }
    }
}

/// Prometheus keeps `job` for itself.
fn job_labels(job: &JobStatus, rank: Option<&RankStatus>) -> String {
    let dir =
        job.dir.to_string_lossy().replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
    let job_id = rank.and_then(|it| it.record.job_id).map(|id| id.to_string()).unwrap_or_default();
    format!(r#"dir="{dir}",job_id="{job_id}""#)
}

/// The pid tells apart the runs of a sweep, which repeat a rank.
fn rank_labels(job: &JobStatus, rank: &RankStatus) -> String {
    let record = &rank.record;
    format!(r#"{},rank="{}",pid="{}""#, job_labels(job, Some(rank)), record.rank, record.pid)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_directorys_name_stays_inside_its_label() {
        let ranks = vec![RankStatus { step: 7, ..RankStatus::default() }];
        let text = render(&[JobStatus { dir: "/a\\\"}\nb".into(), ranks, ..JobStatus::default() }]);
        let expected = r#"dyn_prof_step{dir="/a\\\"}\nb",job_id="",rank="0",pid="0"} 7"#;
        assert_eq!(text.lines().nth(2), Some(expected));
    }

    #[test]
    fn old_figures_show_their_age() {
        let ranks = vec![RankStatus { age_ms: 1500.0, ..RankStatus::default() }];
        let text = render(&[JobStatus { ranks, ..JobStatus::default() }]);
        assert!(text.contains(r#"dyn_prof_age_seconds{dir="",job_id="",rank="0",pid="0"} 1.5"#));
    }
}
