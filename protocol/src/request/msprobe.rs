//! msprobe's `config.json`, turned into the request that means the same.

use serde_json::{Map, Value, json};

use super::dump::{self, DumpOptions, Level, Span, TensorFormat};
use super::meaning::values::{Checked, flag, list, optional, path, refuse};
use super::meaning::{Section, fold};
use super::report::Warnings;
use super::{MAX_STEP, RequestError};
use crate::pattern::Pattern;

const OTHER_TASKS: [&str; 8] = [
    "structure",
    "acc_check",
    "diff_check",
    "nan_check",
    "overflow_check",
    "run_ut",
    "free_benchmark",
    "grad_probe",
];

type Object = Map<String, Value>;

/// Whether `document` is msprobe's: it has one of its tasks, or none and a `dump_path`.
pub(super) fn wrote(document: &Object) -> bool {
    let find = |name| document.iter().find(|(key, _)| fold(key) == fold(name)).map(|it| it.1);
    match find("task") {
        Some(task) => task.as_str().is_some_and(|task| {
            ["statistics", "tensor"].iter().chain(&OTHER_TASKS).any(|it| fold(it) == fold(task))
        }),
        None => find("dump_path").is_some(),
    }
}

/// The request that means what `document` does.
pub(super) fn translate(document: Object, warnings: &mut Warnings) -> Result<Object, RequestError> {
    let mut file = Section::new(document);
    let mut options = DumpOptions { level: Level::L1, ..DumpOptions::default() };
    file.fill("task", &mut options.tensors, saves_tensors)?;
    file.fill("level", &mut options.level, dump::level)?;
    file.fill("step", &mut options.steps, list(Span::try_from))?;
    let ranks = file.take("rank", super::keys::ranks)?.unwrap_or_default();
    let dump_path = file.take("dump_path", optional(path))?.flatten();
    let is_on = file.take("dump_enable", flag)?.unwrap_or(true);

    let (own, other) =
        if options.tensors { ("tensor", "statistics") } else { ("statistics", "tensor") };
    file.nested(own, |section| {
        section.take("slice", unsupported("whole tensors are recorded"))?;
        dump::read_filters(section, &mut options)
    })?;
    file.take("load", unsupported("a dump never changes the job"))?;
    // These choose how msprobe does its work, or belong to a task that was not asked for.
    let idle =
        ["risk_level", "async_dump", "precision", "extra_info", "custom_op_namespaces", other];
    for key in idle.into_iter().chain(OTHER_TASKS) {
        file.take(key, |_| Ok(()))?;
    }
    file.finish(warnings);

    // There, a name in a list matches any entry that contains it.
    for pattern in options.list.iter_mut().chain(&mut options.tensor_list) {
        *pattern = Pattern::from(format!("*{}*", pattern.as_str()));
    }
    options.tensor_format = TensorFormat::Pt;
    let mut request = json!({
        "task": "dump",
        "active": MAX_STEP,
        "is_rank": !ranks.is_empty(),
        "rank_list": ranks,
        "prof_dir": dump_path,
        "dump": options,
    });
    request["start_step"] = if is_on { json!(options.natural_start()) } else { 0.into() };
    Ok(request.as_object().cloned().unwrap_or_default())
}

fn saves_tensors(task: Value) -> Checked<bool> {
    match task.as_str().map(fold).as_deref() {
        Some("statistics") => Ok(false),
        Some("tensor") => Ok(true),
        _ => Err(refuse(&task, "statistics or tensor: msprobe's other tasks are not supported")),
    }
}

/// A key that may be there only while it asks for nothing.
fn unsupported(why: &str) -> impl Fn(Value) -> Checked<()> {
    move |value| match value {
        Value::Null => Ok(()),
        Value::Array(items) if items.is_empty() => Ok(()),
        Value::Object(keys) if keys.is_empty() => Ok(()),
        _ => Err(format!("is not supported, as {why}; remove it")),
    }
}
