//! A run against its baseline: two captures, or two jobs' histories.

use std::path::{Path, PathBuf};

use dyn_prof_analysis::explain::Selection;
use dyn_prof_analysis::summary::{Changes, Run, Summary, Verdict};
use dyn_prof_monitor::control::HISTORY;

use crate::failure::{Failure, Result};
use crate::recorded::Recorded;
use crate::traces;

/// A job's first steps compile, allocate and fill caches.
const START_UP_STEPS: u64 = 3;

/// The summary of `after`, which has no ranks if it is a history, and what changed since `before`.
/// A step that has grown by more than `limit` is a finding.
pub fn compare(after: &[PathBuf], before: &[PathBuf], limit: f64) -> Result<(Summary, Changes)> {
    let read = match [after, before].map(|paths| paths.iter().any(|it| is_history(it))) {
        [true, true] => history,
        [false, false] => capture,
        _ => {
            return Err(Failure::bad_input(
                "a capture cannot be compared with a job's history, as a profiler slows the steps \
                 that it records; name two captures, or two jobs' directories",
            ));
        }
    };
    let ((mut summary, after), (baseline, before)) = (read(after)?, read(before)?);
    let lacks = baseline.trace_warnings().chain(baseline.warnings.iter().cloned());
    let lacks = Vec::from_iter(lacks.filter(|it| !summary.warnings.contains(it)));
    summary.warnings.extend(lacks.iter().map(|it| format!("in the baseline, {it}")));

    let changes = Changes::between(&before, &after, limit);
    match changes.finding(&after) {
        Some(finding) => summary.lead_with(finding),
        None if changes.verdict != Verdict::NotSlower => {
            summary.warnings.push(changes.text.clone())
        }
        None => {}
    }
    Ok((summary, changes))
}

fn is_history(path: &Path) -> bool {
    path.join(HISTORY).is_dir() || path.is_dir() && path.ends_with(HISTORY)
}

fn capture(paths: &[PathBuf]) -> Result<(Summary, Run)> {
    let summary = traces::summarise(paths)?;
    let run = Run::of_capture(&summary);
    Ok((summary, run))
}

/// The job's latest attempt, from when it was warm, for as many steps as are kept in full.
fn history(dirs: &[PathBuf]) -> Result<(Summary, Run)> {
    let recorded = Recorded::find(dirs.to_vec())?;
    let (mut excerpt, warnings) = recorded.excerpt(&Selection::default(), None)?;
    excerpt.keep_latest_steps(START_UP_STEPS);
    let run = Run::of_history(&excerpt, recorded.calls(&excerpt).ok().as_ref());
    Ok((Summary { warnings, ..Summary::of(Vec::new()) }, run))
}
