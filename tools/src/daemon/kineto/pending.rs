//! One request to one process. Kineto acknowledges nothing, so polls and the file tell the outcome.

use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::time::Duration;

use dyn_prof_os::dir::Dir;
use dyn_prof_protocol::receipt::Outcome;

use super::config::Config;

/// How long a process may be busy before it takes the request, or free after taking it.
const TIMEOUT_MS: u64 = 600_000;
/// The same for a timed trace, once its end has passed.
const TIMED_TIMEOUT_MS: u64 = 30_000;
/// How often the file is looked for.
pub const TICK: Duration = Duration::from_millis(50);

/// Times are Unix milliseconds, as Kineto's are.
#[derive(Debug, Clone)]
pub struct PendingTrace {
    pub config: Config,
    duration_ms: Option<u64>,
    made_ms: u64,
    pub delivered_ms: Option<u64>,
    /// Its free polls since it was last seen tracing, if it ever was.
    free_polls: Option<u32>,
}

impl PendingTrace {
    pub fn new(config: Config, duration_ms: Option<u64>, now_ms: u64) -> Self {
        Self { config, duration_ms, made_ms: now_ms, delivered_ms: None, free_polls: None }
    }

    /// Takes a poll, and returns the config if it is to be the answer.
    pub fn polled(&mut self, is_free: bool, now_ms: u64) -> Option<String> {
        if self.delivered_ms.is_none() {
            return is_free.then(|| self.config.text(now_ms));
        }
        self.free_polls = if is_free { self.free_polls.map(|it| it + 1) } else { Some(0) };
        None
    }

    /// Why the trace, which is not there, will never come.
    pub fn lost(&self, is_alive: bool, now_ms: u64) -> Option<(Outcome, String)> {
        let Some(delivered_ms) = self.delivered_ms else {
            let reason = match is_alive {
                false => "the process ended, or stopped polling, before it took the request",
                true if now_ms > self.made_ms + TIMEOUT_MS => {
                    "the process stayed busy; end its own profiler"
                }
                true => return None,
            };
            return Some((Outcome::Missed, reason.into()));
        };
        let start_ms = self.config.start_ms.unwrap_or(0).max(delivered_ms);
        let deadline = start_ms + self.duration_ms.map_or(TIMEOUT_MS, |ms| ms + TIMED_TIMEOUT_MS);
        let reason = match self.free_polls {
            _ if !is_alive => {
                "the process ended, or stopped polling, before Kineto wrote the trace"
            }
            Some(2..) => {
                "Kineto stopped without a trace; check that the script runs no profiler of its own, and that the daemon sees the same directory"
            }
            None if now_ms > deadline => {
                "no trace came; check that an optimizer is stepping, and that the daemon sees the same directory"
            }
            _ => return None,
        };
        Some((Outcome::Failed, reason.into()))
    }
}

/// Makes the directory, which Kineto would not, and frees the names that it would overwrite.
pub fn prepare_path(config: &Config) -> io::Result<Vec<String>> {
    let parent = config.promised.parent().unwrap_or(Path::new("/"));
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(parent)?;
    let dir = Dir::open(parent, None)?;
    // Kineto would fail in silence where it may not write.
    drop(dir.draft()?);
    let draft = config.written.with_added_extension("tmp");
    let mut warnings = Vec::new();
    for name in [&config.promised, &config.written, &draft].map(|it| it.file_name()?.to_str()) {
        let Some(name) = name else { continue };
        let moved = dir.move_aside(name)?;
        warnings.extend(moved.map(|to| format!("the earlier {name} is now {}", to.display())));
    }
    Ok(warnings)
}

/// The size of the trace, once it is at its promised path. Kineto names it only when it is whole.
pub fn collect(config: &Config) -> Option<u64> {
    let size = config.written.symlink_metadata().ok()?.len();
    std::fs::rename(&config.written, &config.promised).ok().map(|()| size)
}

#[cfg(test)]
mod tests {
    use dyn_prof_protocol::id::Id;

    use super::*;
    use crate::daemon::dyno;
    use dyn_prof_client::rpc::TraceCall;

    fn trace() -> PendingTrace {
        let call =
            TraceCall { config: String::new(), pids: vec![], job_id: 0, process_limit: None };
        let config = Config::new(&Id::fresh(), &dyno::read(&call, 0).unwrap(), 7, "/tmp");
        PendingTrace::new(config.unwrap(), Some(500), 0)
    }

    fn outcome(trace: &PendingTrace, is_alive: bool, now_ms: u64) -> Option<Outcome> {
        trace.lost(is_alive, now_ms).map(|(outcome, _)| outcome)
    }

    #[test]
    fn a_busy_process_gets_nothing_and_is_not_waited_for_forever() {
        let mut trace = trace();
        assert_eq!(trace.polled(false, 0), None);
        assert_eq!(outcome(&trace, true, TIMEOUT_MS), None);
        assert_eq!(outcome(&trace, true, TIMEOUT_MS + 1), Some(Outcome::Missed));
        assert!(trace.polled(true, 0).is_some());
    }

    #[test]
    fn a_trace_is_waited_for_while_it_runs_and_given_up_when_it_cannot_come() {
        let mut trace = PendingTrace { delivered_ms: Some(0), ..trace() };
        assert_eq!(trace.polled(true, 0), None);
        assert_eq!(outcome(&trace, true, 1000), None);
        assert_eq!(outcome(&trace, false, 1000), Some(Outcome::Failed));
        assert_eq!(outcome(&trace, true, TIMEOUT_MS), Some(Outcome::Failed));
        for (is_free, expected) in [(false, None), (true, None), (true, Some(Outcome::Failed))] {
            trace.polled(is_free, 0);
            assert_eq!(outcome(&trace, true, TIMEOUT_MS), expected);
        }
    }
}
