//! The config that Kineto gets. It runs a malformed one by halves, so no outside line is passed on.

use std::fmt::Write;
use std::path::PathBuf;

use dyn_prof_protocol::id::Id;
use dyn_prof_protocol::request::{Activity, Compression, Start};

use crate::daemon::dyno::{TraceRequest, printed_path};

/// Kineto wakes once a second, and drops a request whose start has passed by then.
const START_MARGIN_MS: u64 = 2000;
/// Kineto keeps its counts in an `int`.
const MAX_COUNT: u64 = i32::MAX as u64;
/// Kineto keeps its times as nanoseconds in an `i64`.
const MAX_START_MS: u64 = i64::MAX as u64 / 2_000_000;
const MAX_PATH_BYTES: usize = 4000;

/// A request in Kineto's terms.
#[derive(Debug, Clone, PartialEq)]
pub struct Config {
    lines: String,
    /// When a timed trace starts, in Unix milliseconds.
    pub start_ms: Option<u64>,
    /// Where Kineto will put the trace.
    pub written: PathBuf,
    /// Where the caller expects it.
    pub promised: PathBuf,
    /// Kineto's trace directory, if the path is not under it.
    pub outside: Option<String>,
    pub warnings: Vec<String>,
}

impl Config {
    /// `wanted` for the process `pid`, whose Kineto has `trace_dir`.
    pub fn new(id: &Id, wanted: &TraceRequest, pid: u32, trace_dir: &str) -> Result<Self, String> {
        let (spec, request) = (&wanted.spec, &wanted.spec.request);
        let trace_dir = format!("{}/", trace_dir.trim_end_matches('/'));
        let file = match (&wanted.log_file, &request.prof_dir) {
            (Some(file), _) => file.clone(),
            (None, Some(dir)) => dir.join(format!("{id}/trace.json")).display().to_string(),
            (None, None) => format!("{trace_dir}dyn_prof-{id}.json"),
        };
        check_path(&file)?;
        let outside = Some(trace_dir).filter(|dir| !file.starts_with(dir));

        let mut counts = Vec::new();
        match (request.duration_ms, request.start_step) {
            (_, Start::First) => {
                return Err("the job's first step has passed; ask for a later one".into());
            }
            (Some(_), Start::At(_)) => {
                return Err(
                    "Kineto cannot start a timed trace at a step; ask for steps instead".into()
                );
            }
            (Some(ms), _) => counts
                .extend([("ACTIVITIES_DURATION_MSECS", ms), ("ACTIVITIES_WARMUP_PERIOD_SECS", 0)]),
            (None, start) => {
                // Without a start key the trace would silently be a timed one. Iteration N is the
                // loop whose index is N + 1, and its warm-up comes before it.
                let first = if let Start::At(step) = start { step + request.warmup - 1 } else { 0 };
                counts.extend([
                    ("PROFILE_START_ITERATION", first),
                    ("PROFILE_START_ITERATION_ROUNDUP", spec.round_up.map_or(1, u64::from)),
                    ("ACTIVITIES_WARMUP_ITERATIONS", request.warmup),
                    ("ACTIVITIES_ITERATIONS", request.active),
                ]);
            }
        }
        let mut lines = format!("ACTIVITIES_LOG_FILE={file}\nREQUEST_TRACE_ID={id}\n");
        for (key, count) in counts {
            if count > MAX_COUNT {
                return Err(format!("{key} is too large for Kineto; give at most {MAX_COUNT}"));
            }
            let _ = writeln!(lines, "{key}={count}");
        }
        for (key, is_on) in [
            ("PROFILE_REPORT_INPUT_SHAPES", request.record_shapes),
            ("PROFILE_PROFILE_MEMORY", request.profile_memory),
            ("PROFILE_WITH_STACK", request.with_stack),
            ("PROFILE_WITH_FLOPS", request.with_flops),
            ("PROFILE_WITH_MODULES", request.with_modules),
        ] {
            let _ = writeln!(lines, "{key}={is_on}");
        }
        if request.activities.as_deref() == Some(&[Activity::Cpu]) {
            lines.push_str(
                "ACTIVITY_TYPES=cpu_op,user_annotation,python_function,cpu_instant_event\n",
            );
        }

        let promised = printed_path(&file, pid);
        let written = match file.strip_suffix(".pt.trace.json") {
            Some(stem) => format!("{stem}_{pid}.pt.trace.json").into(),
            None => promised.clone(),
        };
        let start_ms = spec.not_before_ms.filter(|_| request.duration_ms.is_some());
        if start_ms.is_some_and(|ms| ms > MAX_START_MS) {
            return Err("the start time is too far ahead for Kineto; give Unix milliseconds".into());
        }
        Ok(Self { lines, start_ms, written, promised, outside, warnings: ignored(wanted) })
    }

    /// Whether its start time is too near to be kept, if it is sent at `now_ms`.
    pub fn is_late(&self, now_ms: u64) -> bool {
        self.start_ms.is_some_and(|ms| ms < now_ms + START_MARGIN_MS)
    }

    /// The text to send at `now_ms`.
    pub fn text(&self, now_ms: u64) -> String {
        match self.start_ms {
            Some(ms) if !self.is_late(now_ms) => format!("{}PROFILE_START_TIME={ms}\n", self.lines),
            _ => self.lines.clone(),
        }
    }
}

/// Refuses what Kineto would cut short, or silently swap for its default path.
fn check_path(file: &str) -> Result<(), String> {
    let is_odd = file.contains(|c: char| c.is_control() || "#=".contains(c))
        || file.contains("..")
        || file.matches(".json").count() != 1
        || file.len() > MAX_PATH_BYTES;
    if is_odd {
        return Err(
            "Kineto cannot take this path; leave out `#`, `=`, `..` and a second `.json`".into()
        );
    }
    Ok(())
}

fn ignored(wanted: &TraceRequest) -> Vec<String> {
    let request = &wanted.spec.request;
    let keys = [
        ("metadata", !request.metadata.is_empty()),
        ("analyse", request.analyse),
        ("compression", request.compression != Compression::None),
        ("limits", request.limits != Default::default()),
        ("experimental_config", !request.npu_only_options().is_empty()),
        ("warmup", request.warmup > 0 && request.duration_ms.is_some()),
        ("the start time", wanted.spec.not_before_ms.is_some() && request.duration_ms.is_none()),
    ];
    let given = keys.into_iter().filter(|(_, is_given)| *is_given);
    given.map(|(key, _)| format!("{key} is ignored, as Kineto records this trace")).collect()
}

/// Panics unless `wanted` is refused, or makes a config that Kineto reads whole.
pub fn check(wanted: &TraceRequest) {
    let Ok(config) = Config::new(&Id::of_save(0, 0), wanted, 7, "/tmp") else { return };
    let text = config.text(0);
    assert!(
        text.lines().all(|line| line.matches('=').count() == 1 && !line.contains('#')),
        "{text}"
    );
    assert!(!text.contains("\nPROFILE_MEMORY="), "{text}");
    assert!(config.written.starts_with("/tmp") || config.outside.is_some());
    assert_eq!(config.promised.parent(), config.written.parent());
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::daemon::dyno;
    use dyn_prof_client::rpc::TraceCall;

    fn config(lines: &str) -> Result<Config, String> {
        let call = TraceCall {
            config: lines.replace(' ', "\n"),
            pids: vec![],
            job_id: 0,
            process_limit: None,
        };
        Config::new(&Id::of_save(0, 0), &dyno::read(&call, 0)?, 7, "/tmp")
    }

    #[test]
    fn a_start_step_is_shifted_and_a_memory_snapshot_is_never_asked_for() {
        let lines = "PROFILE_START_STEP=10 ACTIVITIES_ITERATIONS=2 PROFILE_RECORD_SHAPES=y PROFILE_MEMORY=true";
        let text = config(lines).unwrap().text(0);
        assert!(
            text.contains("\nPROFILE_START_ITERATION=9\n") && text.contains("INPUT_SHAPES=true")
        );
        assert!(!text.contains("\nPROFILE_MEMORY"));
    }

    #[test]
    fn a_start_time_that_kineto_would_drop_is_left_out() {
        let config = config("PROFILE_START_TIME=5000").unwrap();
        assert!(config.text(3000).ends_with("PROFILE_START_TIME=5000\n"));
        assert!(!config.text(3001).contains("PROFILE_START_TIME"));
    }

    #[test]
    fn paths_that_kineto_would_change_are_refused() {
        for path in ["/tmp/a#b.json", "/tmp/lr=1/a.json", "/tmp/a..b.json"] {
            assert!(config(&format!("ACTIVITIES_LOG_FILE={path}")).is_err(), "{path}");
        }
        let outside = |path| config(&format!("ACTIVITIES_LOG_FILE={path}")).unwrap().outside;
        assert_eq!((outside("/tmp/a.json"), outside("/tmpx/a.json")), (None, Some("/tmp/".into())));
    }
}
