//! `/metrics`, in Prometheus's text format.

use std::fmt::Write;
use std::io::{self, BufRead, BufReader, Read};

use dyn_prof_protocol::receipt::Outcome::{Cancelled, Done, Failed, Missed, Truncated};
use dyn_prof_protocol::status::{JobStatus, RankStatus, State};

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
            ("200 OK", render(&Vec::from_iter(jobs.iter().map(Job::status))))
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

const METRICS: [(&str, &str, &str, Samples); 6] = [
    ("step", "gauge", "The step that the rank is in.", |rank| plain(Some(rank.step as f64))),
    ("step_seconds", "gauge", "The median time of its recent steps.", |rank| {
        plain(rank.step_ms.map(|ms| ms / 1e3))
    }),
    ("in_step_seconds", "gauge", "How long it has been in this step.", |rank| {
        plain(Some(rank.in_step_ms / 1e3))
    }),
    ("age_seconds", "gauge", "How old its figures are.", |rank| plain(Some(rank.age_ms / 1e3))),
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

fn plain(value: Option<f64>) -> Vec<(String, f64)> {
    value.map(|value| (String::new(), value)).into_iter().collect()
}

fn render(jobs: &[JobStatus]) -> String {
    let mut text = String::new();
    for (name, kind, help, samples) in METRICS {
        let _ = writeln!(text, "# HELP dyn_prof_{name} {help}\n# TYPE dyn_prof_{name} {kind}");
        for (job, rank) in jobs.iter().flat_map(|job| job.ranks.iter().map(move |it| (job, it))) {
            let labels = labels(job, rank);
            for (more, value) in samples(rank) {
                let _ = writeln!(text, "dyn_prof_{name}{{{labels}{more}}} {value}");
            }
        }
    }
    text
}

/// Prometheus keeps `job` for itself. The pid tells apart the runs of a sweep, which repeat a rank.
fn labels(job: &JobStatus, rank: &RankStatus) -> String {
    let dir =
        job.dir.to_string_lossy().replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
    let record = &rank.record;
    let job_id = record.job_id.map(|id| id.to_string()).unwrap_or_default();
    format!(r#"dir="{dir}",job_id="{job_id}",rank="{}",pid="{}""#, record.rank, record.pid)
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
