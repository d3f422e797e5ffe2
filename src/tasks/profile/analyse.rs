//! `analyse: true`: a summary beside the trace.

use std::fs::File;
use std::io::{self, Seek};
use std::panic::catch_unwind;
use std::path::{Path, PathBuf};

use dyn_prof_analysis::summary::{Summary, summarise};
use dyn_prof_monitor::control::{result_names, to_json};
use dyn_prof_os::dir::Dir;

use crate::Error;

const SUFFIX: &str = ".summary.json";

/// Summarises the open `trace`, which is at `path` in `dir`, and returns the summary's path.
pub fn write_summary(
    trace: io::Result<File>,
    path: &Path,
    dir: &Dir,
    rank: u32,
) -> Result<PathBuf, Error> {
    let mut trace = trace?;
    trace.rewind()?;
    let summary = catch_unwind(|| summarise(trace, path).map(|rank| Summary::of(vec![rank])));
    let summary = summary.map_err(|_| "the analysis panicked")??;

    // Where processes share a rank, the stem says whose summary this is.
    let stem = path.file_name().and_then(|name| name.to_str()?.split_once(".pt.trace.json"));
    let names = stem.map(|(stem, _)| format!("{stem}{SUFFIX}"));
    let names = names.into_iter().chain(result_names(rank, SUFFIX));
    Ok(dir.draft_of(&to_json(&summary)?)?.publish(names)?)
}
