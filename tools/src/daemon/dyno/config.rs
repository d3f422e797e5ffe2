//! From the `KEY=VALUE` lines of `gputrace` and `nputrace` to a request.

use std::collections::BTreeMap;
use std::num::NonZeroU64;

use dyn_prof_client::rpc::TraceCall;
use dyn_prof_protocol::message::{CaptureSpec, Origin};
use dyn_prof_protocol::request::{self, MAX_STEP};
use dyn_prof_protocol::text::shortened;
use serde_json::{Map, Value, json};

use super::TraceRequest;
use crate::daemon::select::Selection;
use crate::flags::{given, values};

type Read<T> = Result<T, String>;

/// Kineto's length for a trace that names none.
const DEFAULT_MS: u64 = 500;
/// dynolog's limit for a call that names none.
const DEFAULT_LIMIT: usize = 1000;
/// A start time that is older than this is a mistake, such as seconds for milliseconds.
const LATE_MS: u64 = 10_000;

/// What `call` asks, at the Unix time `now_ms`.
pub fn read(call: &TraceCall, now_ms: u64) -> Read<TraceRequest> {
    let mut lines = Lines::parse(&call.config)?;
    if lines.0.contains_key("NPU_MONITOR_START") {
        return Err("dyn-prof has no npu-monitor; use nputrace, or the daemon's /metrics".into());
    }
    // Ascend's processes all report job 0, so its users never give an id.
    let any_job = call.job_id == 0 && lines.0.contains_key("PROFILE_START_STEP");

    let mut keys = options(&mut lines)?;
    keys.extend(schedule(&mut lines)?);
    let mut log_file = lines.text("ACTIVITIES_LOG_FILE").map(str::to_owned);
    if let Some(dir) = log_file.take_if(|path| !path.contains(".json")) {
        keys.insert("prof_dir".into(), dir.into());
    }
    if log_file
        .as_ref()
        .is_some_and(|it| it.split_once(".json").is_some_and(|(_, rest)| !rest.is_empty()))
    {
        return Err(
            "--log-file has .json before its end; give a FILE.json, or a directory without it"
                .into(),
        );
    }
    let parsed = request::parse_with(None, keys).map_err(|error| error.to_string())?;

    let mut spec = CaptureSpec::new(Origin::Command, parsed);
    spec.round_up = lines.number("PROFILE_START_ITERATION_ROUNDUP")?.and_then(NonZeroU64::new);
    if spec.round_up.is_some_and(|steps| steps.get() > MAX_STEP) {
        return Err(format!("the round-up is too large; give at most {MAX_STEP}"));
    }
    spec.not_before_ms = lines.number("PROFILE_START_TIME")?.filter(|&ms| ms > 0);
    if let Some(ms) = spec.not_before_ms.filter(|ms| ms.saturating_add(LATE_MS) < now_ms) {
        return Err(format!(
            "the start time {ms} has passed; give Unix milliseconds, now {now_ms}"
        ));
    }
    if !lines.0.is_empty() {
        let unread = Vec::from_iter(lines.0.into_keys()).join(", ");
        spec.warnings.push(format!("these keys are ignored: {}", shortened(&unread, 300)));
    }
    let pids = call.pids.iter().copied().filter(|&pid| pid != 0).collect();
    Ok(TraceRequest {
        spec,
        log_file,
        selection: Selection { job_id: (!any_job).then_some(call.job_id), pids },
        process_limit: call.process_limit.unwrap_or(DEFAULT_LIMIT),
    })
}

fn schedule(lines: &mut Lines) -> Read<Map<String, Value>> {
    // Kineto's iteration N begins with the loop whose index is N + 1.
    let iteration = lines.number("PROFILE_START_ITERATION")?.filter(|&it| it > 0);
    let start_step = match lines
        .parsed("PROFILE_START_STEP", "a step, or -1", |it| it.parse::<i64>().ok())?
    {
        Some(0) => {
            return Err("step 0 has always begun; give --start-step -1 for the next step".into());
        }
        Some(step) => json!(step),
        None => iteration.map_or(json!(-1), |it| json!(it.saturating_add(1))),
    };
    let active = lines.number("ACTIVITIES_ITERATIONS")?.filter(|&it| it > 0);
    let seconds = lines.number("ACTIVITIES_DURATION_SECS")?.map(|it| it.saturating_mul(1000));
    let duration_ms = lines.number("ACTIVITIES_DURATION_MSECS")?.or(seconds).unwrap_or(DEFAULT_MS);
    Ok(given(json!({
        "start_step": start_step,
        "warmup": lines.number("ACTIVITIES_WARMUP_ITERATIONS")?,
        "active": active,
        "duration_ms": active.is_none().then_some(duration_ms),
    })))
}

fn options(lines: &mut Lines) -> Read<Map<String, Value>> {
    // Meta's --profile-memory also asks for a snapshot, whose thread spins until the job exits.
    lines.flag("PROFILE_MEMORY")?;
    lines.number("PROFILE_MEMORY_DURATION_MSECS")?;
    let threshold = |text: &str| text.parse::<serde_json::Number>().ok();
    let experimental = given(json!({
        "profiler_level": lines.text("PROFILE_PROFILER_LEVEL"),
        "aic_metrics": lines.text("PROFILE_AIC_METRICS"),
        "l2_cache": lines.flag("PROFILE_L2_CACHE")?,
        "op_attr": lines.flag("PROFILE_OP_ATTR")?,
        "msprof_tx": lines.flag("PROFILE_MSPROF_TX")?,
        "gc_detect_threshold": lines.parsed("PROFILE_GC_DETECT_THRESHOLD", "a number", threshold)?,
        "data_simplification": lines.flag("PROFILE_DATA_SIMPLIFICATION")?,
        "export_type": lines.list("PROFILE_EXPORT_TYPE"),
        "host_sys": lines.list("PROFILE_HOST_SYS"),
        "sys_io": lines.flag("PROFILE_SYS_IO")?,
        "sys_interconnection": lines.flag("PROFILE_SYS_INTERCONNECTION")?,
        "mstx_domain_include": lines.list("PROFILE_MSTX_DOMAIN_INCLUDE"),
        "mstx_domain_exclude": lines.list("PROFILE_MSTX_DOMAIN_EXCLUDE"),
    }));
    // CPU and NPU together are all that Ascend's client can name, so they mean all there are.
    let is_all = |it: &Vec<&str>| it.contains(&"CPU") && it.contains(&"NPU");
    Ok(given(json!({
        "record_shapes": lines.flag("PROFILE_REPORT_INPUT_SHAPES")?.or(lines.flag("PROFILE_RECORD_SHAPES")?),
        "profile_memory": lines.flag("PROFILE_PROFILE_MEMORY")?,
        "with_stack": lines.flag("PROFILE_WITH_STACK")?,
        "with_flops": lines.flag("PROFILE_WITH_FLOPS")?,
        "with_modules": lines.flag("PROFILE_WITH_MODULES")?,
        "analyse": lines.flag("PROFILE_ANALYSE")?,
        "async_mode": lines.flag("PROFILE_ASYNC_MODE")?,
        "activities": lines.list("PROFILE_ACTIVITIES").filter(|it| !is_all(it)),
        "is_rank": lines.flag("PROFILE_IS_RANK")?,
        "rank_list": lines.parsed("PROFILE_RANK_LIST", "ranks", |it| values::ranks(it).ok())?,
        "experimental_config": experimental,
    })))
}

/// The keys that have not been read yet.
struct Lines<'a>(BTreeMap<&'a str, &'a str>);

impl<'a> Lines<'a> {
    fn parse(config: &'a str) -> Read<Self> {
        let lines =
            config.lines().map(str::trim).filter(|it| !it.is_empty() && !it.starts_with('#'));
        let pair = |line: &'a str| match line.split_once('=') {
            Some((key, value)) => Ok((key.trim(), value.trim())),
            None => Err(format!("cannot read the line {:?}; write KEY=VALUE", shortened(line, 80))),
        };
        lines.map(pair).collect::<Read<_>>().map(Self)
    }

    /// Ascend's client writes `None` for an option that was not given.
    fn text(&mut self, key: &str) -> Option<&'a str> {
        self.0.remove(key).filter(|value| !["", "None"].contains(value))
    }

    fn list(&mut self, key: &str) -> Option<Vec<&'a str>> {
        self.text(key).map(|value| value.split(',').map(str::trim).collect())
    }

    fn number(&mut self, key: &str) -> Read<Option<u64>> {
        self.parsed(key, "a whole number", |value| value.parse().ok())
    }

    fn flag(&mut self, key: &str) -> Read<Option<bool>> {
        self.parsed(key, "true or false", |value| match value.to_ascii_lowercase().as_str() {
            "true" | "t" | "yes" | "y" | "1" => Some(true),
            "false" | "f" | "no" | "n" | "0" => Some(false),
            _ => None,
        })
    }

    fn parsed<T>(
        &mut self,
        key: &str,
        kind: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Read<Option<T>> {
        let wrong = |value| format!("{key} is {:?}; write {kind}", shortened(value, 80));
        self.text(key).map(|value| parse(value).ok_or_else(|| wrong(value))).transpose()
    }
}

#[cfg(test)]
mod tests {
    use dyn_prof_protocol::request::Start;

    use super::*;

    fn wanted(config: &str) -> Read<TraceRequest> {
        let config = config.replace(' ', "\n");
        read(&TraceCall { config, pids: vec![0], job_id: 0, process_limit: None }, 100_000)
    }

    #[test]
    fn iterations_win_over_the_duration_which_has_kinetos_default() {
        let length =
            |config| wanted(config).map(|it| (it.spec.request.active, it.spec.request.duration_ms));
        assert_eq!(length(""), Ok((1, Some(500))));
        assert_eq!(length("ACTIVITIES_DURATION_SECS=2"), Ok((1, Some(2000))));
        assert_eq!(length("ACTIVITIES_DURATION_MSECS=9 ACTIVITIES_ITERATIONS=3"), Ok((3, None)));
    }

    #[test]
    fn ascends_options_become_torch_npus() {
        let wanted = wanted(
            "PROFILE_START_STEP=10 ACTIVITIES_LOG_FILE=/tmp/prof PROFILE_EXPORT_TYPE=Db \
             PROFILE_HOST_SYS=cpu,mem PROFILE_IS_RANK=true PROFILE_RANK_LIST=0,2 NEW_KEY=1",
        );
        let TraceRequest {
            spec: CaptureSpec { request, warnings, .. }, log_file, selection, ..
        } = wanted.unwrap();
        assert_eq!((request.start_step, request.ranks()), (Start::At(10), Some(&[0, 2][..])));
        assert_eq!((request.prof_dir, log_file), (Some("/tmp/prof".into()), None));
        assert_eq!(
            Value::from(request.experimental_config),
            json!({"export_type": ["db"], "host_sys": ["cpu", "mem"]})
        );
        assert_eq!(warnings, ["these keys are ignored: NEW_KEY"]);
        assert_eq!(selection, Selection::default());
    }

    #[test]
    fn a_bad_line_refuses_the_whole_request() {
        for (config, fault) in [
            ("ACTIVITIES_ITERATIONS", "KEY=VALUE"),
            ("ACTIVITIES_ITERATIONS=-3", "whole number"),
            ("PROFILE_WITH_STACK=maybe", "true or false"),
            ("PROFILE_START_TIME=100", "has passed"),
            ("PROFILE_START_STEP=0", "-1"),
            ("PROFILE_PROFILER_LEVEL=Level9", "profiler_level"),
            ("ACTIVITIES_LOG_FILE=/tmp/a.json/b.json", "before its end"),
        ] {
            assert!(wanted(config).unwrap_err().contains(fault), "{config}");
        }
    }
}
