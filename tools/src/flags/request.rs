//! The flags of every request, whatever its task.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{Args, ValueHint};
use dyn_prof_client::{Failure, Result};
use dyn_prof_protocol::request::{self, ParsedRequest, Start};
use serde::Serialize;
use serde_json::{Map, Number, Value, json};

use super::{RankList, Switch, given, read_request_file, values};

type Keys = Map<String, Value>;

#[derive(Debug, Args)]
#[command(next_help_heading = "The request")]
pub struct RequestFlags {
    /// A request file to start from; flags overrule it
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    config: Option<PathBuf>,
    /// The first step, warm-up included; -1 is as soon as all ranks can [default: -1]
    #[arg(long, value_name = "STEP", value_parser = values::start_step, allow_negative_numbers = true)]
    start_step: Option<i64>,
    /// Steps to run before recording [default: 0]
    #[arg(long, value_name = "STEPS")]
    warmup: Option<u64>,
    /// Steps to record [default: 1]
    #[arg(long, value_name = "STEPS")]
    active: Option<u64>,
    /// Record for this long instead, such as 500ms or 2s
    #[arg(long, value_name = "TIME", value_parser = values::time)]
    duration: Option<Duration>,
    /// The same, in milliseconds
    #[arg(long, value_name = "MS", conflicts_with = "duration")]
    duration_ms: Option<u64>,
    /// The ranks that capture, such as 0,2 or 0-3 [default: all]
    #[arg(long, value_name = "RANKS", value_parser = values::ranks)]
    rank_list: Option<RankList>,
    /// Whether the rank list counts; --rank-list implies it
    #[arg(long, switch = true)]
    is_rank: Option<bool>,
    /// Where results go [default: captures/ in the job's directory]
    #[arg(long, value_name = "PATH", value_hint = ValueHint::DirPath)]
    prof_dir: Option<PathBuf>,
    /// Copied into the results and receipts; repeat it, or give a JSON object
    #[arg(long, value_name = "KEY=VALUE", value_parser = values::entries)]
    metadata: Vec<Keys>,
    #[command(flatten)]
    limits: LimitFlags,
}

#[derive(Debug, Args, Serialize)]
#[command(next_help_heading = "Limits, on each rank")]
struct LimitFlags {
    /// Cut the capture short after this long
    #[arg(long, value_name = "SECONDS")]
    max_seconds: Option<Number>,
    /// Cut it short when the process has grown by this much
    #[arg(long, value_name = "MIB")]
    max_memory_mb: Option<Number>,
    /// Cut its results short at this size
    #[arg(long, value_name = "MIB")]
    max_disk_mb: Option<Number>,
    /// Refuse it when earlier captures take more than this
    #[arg(long, value_name = "MIB")]
    max_total_mb: Option<Number>,
    /// Delete the oldest captures instead of refusing
    #[arg(long, switch = true)]
    delete_oldest: Option<bool>,
}

impl RequestFlags {
    /// The request that these flags and a task's own keys make over `--config`. It is never off.
    pub fn read(&self, task_keys: Keys) -> Result<ParsedRequest> {
        let base = self.config.as_deref().map(read_request_file).transpose()?;
        let base = base.as_ref().map(|file| file.content.as_slice());
        let mut keys = self.keys()?;
        keys.extend(task_keys);

        let mut parsed = self.lay_over(base, &keys)?;
        if parsed.request.start_step == Start::Off {
            // Read again, to lose the warning that the file starts nothing.
            let request = &parsed.request;
            let start = request.last_step().map_or(Start::Soon, |_| request.dump.natural_start());
            keys.insert("start_step".into(), json!(start));
            parsed = self.lay_over(base, &keys)?;
        }
        if self.active.is_some() && parsed.request.duration_ms.is_some() {
            parsed.warnings.push("--active: ignored, as a duration is given; keep one".into());
        }
        Ok(parsed)
    }

    fn lay_over(&self, base: Option<&[u8]>, keys: &Keys) -> Result<ParsedRequest> {
        request::parse_with(base, keys.clone()).map_err(|error| {
            let flags_alone = request::parse_with(None, keys.clone());
            match &self.config {
                Some(file) if flags_alone.as_ref() != Err(&error) => {
                    Failure::bad_input(format!("{}: {error}", file.display()))
                }
                _ => Failure::bad_input(error),
            }
        })
    }

    fn keys(&self) -> Result<Keys> {
        let whole_ms = |time: Duration| time.as_nanos().div_ceil(1_000_000).try_into();
        let duration = self.duration.map(|time| whole_ms(time).unwrap_or(u64::MAX));
        let metadata: Keys = self.metadata.iter().flat_map(Keys::clone).collect();
        let mut keys = given(json!({
            "start_step": self.start_step,
            "warmup": self.warmup,
            "active": self.active,
            "duration_ms": duration.or(self.duration_ms),
            "rank_list": self.rank_list,
            "is_rank": self.is_rank.or(self.rank_list.as_ref().map(|_| true)),
            "prof_dir": self.prof_dir.as_deref().map(absolute).transpose()?,
            "metadata": metadata,
            "limits": given(json!(self.limits)),
        }));
        if self.active.is_some() {
            // The base file's duration would win over the steps that were just typed.
            keys.entry("duration_ms").or_insert(Value::Null);
        }
        Ok(keys)
    }
}

/// The job would start a relative path at its own working directory or home, not at the user's.
fn absolute(path: &Path) -> Result<Value> {
    let path = request::path::anchor(path).map_err(|error| {
        Failure::bad_input(format!("--prof-dir: {error}; give an absolute path"))
    })?;
    Ok(serde_json::to_value(path)?)
}

#[cfg(test)]
mod tests {
    use clap::{Command, FromArgMatches};

    use super::*;

    fn read(base: &str, line: &str) -> Result<ParsedRequest> {
        let file = tempfile::Builder::new().suffix("base.json").tempfile().unwrap();
        std::fs::write(&file, base).unwrap();
        let words = ["test", "--config", file.path().to_str().unwrap()];
        let matches = RequestFlags::augment_args(Command::new("test"))
            .try_get_matches_from(words.into_iter().chain(line.split_whitespace()));
        let matches = matches.map_err(Failure::bad_input)?;
        RequestFlags::from_arg_matches(&matches).unwrap().read(Keys::new())
    }

    #[test]
    fn a_request_is_never_off() {
        for (base, line, start) in [
            ("{}", "", Start::Soon),
            (r#"{"start_step": 0}"#, "", Start::Soon),
            (r#"{"start_step": 9}"#, "", Start::At(9)),
            (r#"{"start_step": 9}"#, "--start-step -1", Start::Soon),
        ] {
            let parsed = read(base, line).unwrap();
            assert_eq!((parsed.request.start_step, parsed.warnings), (start, vec![]), "{base}");
        }
        assert_eq!(read("{}", "--start-step 0").unwrap_err().exit_status(), 2);
    }

    #[test]
    fn typed_steps_beat_the_files_duration_but_not_a_typed_one() {
        let base = r#"{"duration_ms": 500}"#;
        assert_eq!(read(base, "").unwrap().request.duration_ms, Some(500));
        assert_eq!(read(base, "--active 3").unwrap().request.duration_ms, None);
        let both = read(base, "--active 3 --duration 1.5s").unwrap();
        assert_eq!((both.request.duration_ms, both.warnings.len()), (Some(1500), 1));
    }

    #[test]
    fn flags_change_only_what_they_name() {
        let base = r#"{"metadata": {"a": 1}, "limits": {"max_seconds": 5, "delete_oldest": true}}"#;
        let request = read(base, "--metadata b=2 --delete-oldest=false").unwrap().request;
        assert_eq!(Value::from(request.metadata), json!({"a": 1, "b": "2"}));
        assert_eq!((request.limits.max_seconds, request.limits.delete_oldest), (5.0, false));
    }

    #[test]
    fn only_a_typed_prof_dir_starts_at_our_working_directory() {
        let prof_dir = |line| read(r#"{"prof_dir": "out"}"#, line).unwrap().request.prof_dir;
        assert_eq!(prof_dir(""), Some("out".into()));
        assert_eq!(prof_dir("--prof-dir out"), Some(std::env::current_dir().unwrap().join("out")));
    }

    #[test]
    fn the_file_is_blamed_only_for_its_own_faults() {
        let error = |base, line| read(base, line).unwrap_err().to_string();
        assert!(error(r#"{"active": 0}"#, "").contains("base.json: active"));
        assert!(error("{}", "--active 0").starts_with("active"));
    }
}
