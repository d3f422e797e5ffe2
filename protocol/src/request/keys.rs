//! The keys of a request, and what each may hold.

use std::path::Path;

use serde_json::{Map, Value};

use super::meaning::Section;
use super::meaning::values::{
    Checked, as_integer, choice, flag, list, object, optional, path, positive, refuse, string,
    whole,
};
use super::model::TASKS;
use super::report::Warnings;
use super::{
    Activity, Compression, CrosscheckOptions, DumpOptions, Export, Limits, MAX_STEP, ParsedRequest,
    Request, RequestError, Span, Start, Task, crosscheck, dump, experimental,
};

/// The newest format of the file that this version reads.
pub(super) const FORMAT: i64 = 1;

/// About 35 years, so that adding it to a clock cannot overflow.
pub(super) const MAX_DURATION_MS: u64 = 1 << 40;

/// Keeps a slip of the finger from filling memory.
const MAX_RANKS: usize = 1 << 16;

const ACTIVITIES: &[(&str, Activity)] = &[
    ("CPU", Activity::Cpu),
    ("CUDA", Activity::Cuda),
    ("NPU", Activity::Npu),
    ("XPU", Activity::Xpu),
];
const COMPRESSIONS: &[(&str, Compression)] =
    &[("none", Compression::None), ("gzip", Compression::Gzip), ("zstd", Compression::Zstd)];
const EXPORTS: &[(&str, Export)] = &[("background", Export::Background), ("plain", Export::Plain)];

/// Reads the request in `document`.
pub(super) fn read(
    document: Map<String, Value>,
    mut warnings: Warnings,
) -> Result<ParsedRequest, RequestError> {
    let mut file = Section::new(document);
    check_kind(&mut file)?;
    let has_start = file.has("start_step");
    let mut request = request(&mut file)?;
    let names_steps = request.last_step().is_some();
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
            request.task != Task::Dump && request.dump != DumpOptions::default(),
            r#"dump: ignored, as the task is another; set task to "dump" to use it"#,
        ),
        (
            request.task != Task::Crosscheck && request.crosscheck != CrosscheckOptions::default(),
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

fn request(file: &mut Section) -> Result<Request, RequestError> {
    let mut request = Request::default();
    file.fill("task", &mut request.task, choice(TASKS))?;
    file.fill("start_step", &mut request.start_step, start)?;
    file.fill("warmup", &mut request.warmup, whole(0..=MAX_STEP))?;
    request.dump = file.nested("dump", dump::read)?;
    request.crosscheck = file.nested("crosscheck", crosscheck::read)?;
    if request.last_step().is_some() {
        request.active = MAX_STEP;
    }
    file.fill("active", &mut request.active, whole(1..=MAX_STEP))?;
    file.fill("duration_ms", &mut request.duration_ms, optional(whole(1..=MAX_DURATION_MS)))?;
    file.fill("is_rank", &mut request.is_rank, flag)?;
    file.fill("rank_list", &mut request.rank_list, ranks)?;
    file.fill("activities", &mut request.activities, activities)?;
    file.fill("prof_dir", &mut request.prof_dir, optional(path))?;
    file.fill("record_shapes", &mut request.record_shapes, flag)?;
    file.fill("profile_memory", &mut request.profile_memory, flag)?;
    file.fill("with_stack", &mut request.with_stack, flag)?;
    file.fill("with_flops", &mut request.with_flops, flag)?;
    file.fill("with_modules", &mut request.with_modules, flag)?;
    file.fill("metadata", &mut request.metadata, object)?;
    file.fill("analyse", &mut request.analyse, flag)?;
    file.fill("async_mode", &mut request.async_mode, flag)?;
    file.fill("compression", &mut request.compression, compression)?;
    file.fill("export", &mut request.export, choice(EXPORTS))?;
    file.fill("detach_cupti", &mut request.detach_cupti, flag)?;
    request.experimental_config = file.nested("experimental_config", experimental::read)?;
    request.limits = file.nested("limits", limits)?;
    Ok(request)
}

fn limits(section: &mut Section) -> Result<Limits, RequestError> {
    let mut limits = Limits::default();
    section.fill("max_seconds", &mut limits.max_seconds, positive)?;
    section.fill("max_memory_mb", &mut limits.max_memory_mb, positive)?;
    section.fill("max_disk_mb", &mut limits.max_disk_mb, positive)?;
    section.fill("max_total_mb", &mut limits.max_total_mb, positive)?;
    section.fill("delete_oldest", &mut limits.delete_oldest, flag)?;
    Ok(limits)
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
    for activity in list(choice(ACTIVITIES))(value)? {
        if !distinct.contains(&activity) {
            distinct.push(activity);
        }
    }
    Ok((!distinct.is_empty()).then_some(distinct))
}

/// Without quotes, `none` reaches us as null.
fn compression(value: Value) -> Checked<Compression> {
    Ok(optional(choice(COMPRESSIONS))(value)?.unwrap_or(Compression::None))
}
