//! The request: every key of `profiler_config.json`, with its default and what it may hold.

use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

use super::meaning::values::{
    Checked, as_integer, flag, list, object, optional, path, positive, refuse, string, variant,
    whole,
};
use super::meaning::{Section, section};
use super::report::Warnings;
use super::{
    Activity, Compression, CrosscheckOptions, DumpOptions, Export, MAX_STEP, ParsedRequest,
    RequestError, Span, Start, TaskKind, crosscheck, dump, experimental,
};

/// The newest format of the file that this version reads.
pub(super) const FORMAT: i64 = 1;

/// About 35 years, so that adding it to a clock cannot overflow.
pub(super) const MAX_DURATION_MS: u64 = 1 << 40;

/// One step cannot show what stays behind.
const MEMORY_STEPS: u64 = 5;

/// Keeps a slip of the finger from filling memory.
const MAX_RANKS: usize = 1 << 16;

section! {
    /// A request for one capture.
    pub struct Request {
        /// What to capture.
        pub task: TaskKind = TaskKind::Profile, fill(variant);
        /// 0 is off, -1 is as soon as all ranks can start the same step, N is step N, and "first" is
        /// the step with which the job begins.
        pub start_step: Start = Start::Off, fill(start);
        /// Steps to run the profiler before recording.
        pub warmup: u64 = 0, fill(whole(0..=MAX_STEP));
        /// Steps to record.
        pub active: u64 = 1, fill(whole(1..=MAX_STEP));
        /// Record for this long instead of for `active` steps.
        pub duration_ms: Option<u64> = None, fill(optional(whole(1..=MAX_DURATION_MS)));
        /// Whether `rank_list` counts.
        pub is_rank: bool = false, fill(flag);
        /// The ranks that capture, when `is_rank` is true.
        pub rank_list: Vec<u32> = Vec::new(), fill(ranks);
        /// The devices to record. Null is all that the job has.
        pub activities: Option<Vec<Activity>> = None, fill(activities);
        /// Where results go. Null is `captures/` in the control directory.
        pub prof_dir: Option<PathBuf> = None, fill(optional(path));
        /// Record the shapes of operators' inputs.
        pub record_shapes: bool = false, fill(flag);
        /// Record allocations and frees of tensors.
        pub profile_memory: bool = false, fill(flag);
        /// Sample Python stacks.
        pub with_stack: bool = false, fill(flag);
        /// Estimate the floating-point operations of each operator.
        pub with_flops: bool = false, fill(flag);
        /// Record the module hierarchy.
        pub with_modules: bool = false, fill(flag);
        /// Copied into the trace and the receipt.
        pub metadata: Map<String, Value> = Map::new(), fill(object);
        /// Write a summary beside the trace.
        pub analyse: bool = false, fill(flag);
        /// Accepted for torch_npu's sake: analysis never blocks the job.
        pub async_mode: bool = false, fill(flag);
        /// Marker filters, and options for torch_npu.
        pub experimental_config: Map<String, Value> = Map::new(), fill_section(experimental::read);
        /// What a capture may use before it is cut short.
        pub limits: Limits = Limits::default(), fill_section(Limits::read_keys);
        /// How the trace is compressed.
        pub compression: Compression = Compression::None, fill(compression);
        /// Where the profiler is stopped and its trace exported.
        pub export: Export = Export::Background, fill(variant);
        /// Detach CUPTI afterwards, which may slow the job's steps while it is attached.
        pub detach_cupti: bool = false, fill(flag);
        /// What the task `dump` records.
        pub dump: DumpOptions = DumpOptions::default(), fill_section(dump::read);
        /// What the task `crosscheck` checks.
        pub crosscheck: CrosscheckOptions = CrosscheckOptions::default(),
            fill_section(crosscheck::read);
    }
}

impl Request {
    /// The ranks that capture, or `None` for all.
    pub fn ranks(&self) -> Option<&[u32]> {
        self.is_rank.then_some(&self.rank_list)
    }

    /// Whether `rank` captures.
    pub fn selects(&self, rank: u32) -> bool {
        self.ranks().is_none_or(|ranks| ranks.contains(&rank))
    }

    /// The step after which there is nothing left to record, however long the window.
    pub fn last_step(&self) -> Option<u64> {
        self.dump.named_steps().filter(|_| self.task == TaskKind::Dump).map(|steps| *steps.end())
    }

    /// Where it starts if it was saved before a job that begins with `step`, if it does.
    pub fn start_in_new_job(&self, step: u64) -> Option<u64> {
        let named = self.dump.named_steps().filter(|_| self.task == TaskKind::Dump);
        match self.start_step {
            Start::Off => None,
            Start::First => Some(step),
            Start::At(start) => (start >= step).then_some(start),
            Start::Soon => named.filter(|it| *it.end() >= step).map(|it| step.max(*it.start())),
        }
    }
}

section! {
    /// What a capture may use, on each rank.
    #[derive(Copy)]
    pub struct Limits {
        /// Seconds of warm-up and recording.
        pub max_seconds: f64 = 600.0, fill(positive);
        /// MiB by which the process may grow.
        pub max_memory_mb: f64 = 4096.0, fill(positive);
        /// MiB of results.
        pub max_disk_mb: f64 = 2048.0, fill(positive);
        /// MiB of earlier captures in the results directory, above which a new one is refused.
        pub max_total_mb: f64 = 102_400.0, fill(positive);
        /// Delete the oldest captures to stay under `max_total_mb`, instead of refusing.
        pub delete_oldest: bool = false, fill(flag);
    }
}

/// Reads the request in `document`.
pub(super) fn read(
    document: Map<String, Value>,
    mut warnings: Warnings,
) -> Result<ParsedRequest, RequestError> {
    let mut file = Section::new(document);
    check_kind(&mut file)?;
    let (has_start, has_active) = (file.has("start_step"), file.has("active"));
    let mut request = Request::read_keys(&mut file)?;
    let names_steps = request.last_step().is_some();
    if !has_active && names_steps {
        request.active = MAX_STEP;
    }
    if !has_active && request.task == TaskKind::Memory {
        request.active = MEMORY_STEPS;
    }
    if !has_start && names_steps {
        request.start_step = request.dump.natural_start();
    }
    if request.is_rank && request.rank_list.is_empty() {
        let remedy = "is empty, so no rank would capture; list ranks, or set is_rank to false";
        return Err(file.error("rank_list", remedy));
    }

    let ignored_ranks = !request.is_rank && !request.rank_list.is_empty();
    let prof_dir = request.prof_dir.as_deref().and_then(Path::to_str).unwrap_or_default();
    let doubts = [
        (
            prof_dir != prof_dir.trim(),
            "prof_dir: starts or ends with a space; remove it unless meant",
        ),
        (
            !has_start && !names_steps,
            "start_step: missing, so saving this starts nothing; write -1 to start now",
        ),
        (
            names_steps && request.start_step == Start::Off,
            "start_step: 0 is off, so saving this starts nothing; remove it to dump the steps that are named",
        ),
        (ignored_ranks, "rank_list: ignored, so all ranks capture; set is_rank to true to use it"),
        (
            request.task != TaskKind::Dump && request.dump != DumpOptions::default(),
            r#"dump: ignored, as the task is another; set task to "dump" to use it"#,
        ),
        (
            request.task != TaskKind::Crosscheck
                && request.crosscheck != CrosscheckOptions::default(),
            r#"crosscheck: ignored, as the task is another; set task to "crosscheck" to use it"#,
        ),
        (
            request.has_both_domain_filters(),
            "experimental_config.mstx_domain_exclude: ignored, as mstx_domain_include is set; keep one",
        ),
    ];
    for (_, doubt) in doubts.into_iter().filter(|(applies, _)| *applies) {
        warnings.add(|| doubt.into());
    }
    file.finish(&mut warnings);
    Ok(ParsedRequest { request, warnings: warnings.into_lines() })
}

/// Refuses a file of another kind first, since its other errors would mislead.
fn check_kind(file: &mut Section) -> Result<(), RequestError> {
    file.take("format", format)?;
    file.take("$schema", string)?;
    if file.has("stop_step") {
        return Err(file.error(
            "stop_step",
            "belongs to MindSpore's file, where start_step -1 means off and not now; \
             remove it, and give the number of steps as active",
        ));
    }
    Ok(())
}

pub(super) fn format(value: Value) -> Checked<()> {
    match as_integer(&value) {
        Some(FORMAT) => Ok(()),
        Some(newer) if newer > FORMAT => Err(format!(
            "{newer} is newer than {FORMAT}, which this version reads; upgrade dyn_prof"
        )),
        _ => Err(refuse(&value, &FORMAT.to_string())),
    }
}

fn start(value: Value) -> Checked<Start> {
    if value.as_str().is_some_and(|word| word.trim().eq_ignore_ascii_case("first")) {
        return Ok(Start::First);
    }
    let step = as_integer(&value).filter(|step| (-1..=MAX_STEP.cast_signed()).contains(step));
    step.map(Start::from).ok_or_else(|| {
        refuse(
            &value,
            &format!("0 for off, -1 for now, \"first\", or a step number up to {MAX_STEP}"),
        )
    })
}

/// Ranks, and ranges of them such as `"0-3"`.
pub(super) fn ranks(value: Value) -> Checked<Vec<u32>> {
    let range = |value: Value| {
        let Span(span) = value.try_into().ok()?;
        Some(u32::try_from(*span.start()).ok()?..=u32::try_from(*span.end()).ok()?)
    };
    let wanted = r#"whole numbers from 0, or rising ranges, as in [0, "4-7"]"#;
    let ranges = list(|value| range(value.clone()).ok_or_else(|| refuse(&value, wanted)))(value)?;
    let mut ranks: Vec<_> = ranges.into_iter().flatten().take(MAX_RANKS + 1).collect();
    if ranks.len() > MAX_RANKS {
        return Err(format!("lists more than {MAX_RANKS} ranks; leave it out for all"));
    }
    ranks.sort_unstable();
    ranks.dedup();
    Ok(ranks)
}

/// An empty list is all devices, as in torch_npu.
fn activities(value: Value) -> Checked<Option<Vec<Activity>>> {
    let mut distinct = Vec::new();
    for activity in list(variant)(value)? {
        if !distinct.contains(&activity) {
            distinct.push(activity);
        }
    }
    Ok((!distinct.is_empty()).then_some(distinct))
}

/// Without quotes, `none` reaches us as null.
fn compression(value: Value) -> Checked<Compression> {
    Ok(optional(variant)(value)?.unwrap_or(Compression::None))
}
