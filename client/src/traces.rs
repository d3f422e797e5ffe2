//! Finding traces, and summarising them.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use dyn_prof_analysis::summary::{Summary, summarise_files};
use dyn_prof_analysis::trace::TraceError;
use dyn_prof_monitor::control::{CAPTURES, receipts_in};
use dyn_prof_os::dir::Dir;
use dyn_prof_protocol::receipt::{self, Receipt};

use crate::failure::{Failure, Result};

const EXTENSIONS: [&str; 3] = [".json", ".json.gz", ".json.zst"];

/// The traces at `paths`, each once. A path is a trace, or a directory of them.
pub fn find(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in paths {
        files.extend(if path.is_dir() { traces_in(path)? } else { vec![path.clone()] });
    }
    let mut seen = HashSet::new();
    files.retain(|file| seen.insert(fs::canonicalize(file).unwrap_or_else(|_| file.clone())));
    Ok(files)
}

/// Summarises `paths` as one capture. Each is a trace, or a directory of them.
pub fn summarise(paths: &[PathBuf]) -> Result<Summary> {
    let files = find(paths)?;
    let ranks = summarise_files(&files).into_iter().zip(&files);
    let ranks = ranks.map(|(rank, file)| rank.map_err(|error| unusable(file, &error)));
    Ok(Summary::of(ranks.collect::<Result<_>>()?))
}

/// Summarises the traces that `receipts` name, and lists the ranks whose traces cannot be read.
pub fn summarise_receipts(receipts: &[Receipt]) -> (Summary, Vec<u32>) {
    let traces = receipts.iter().filter_map(|it| Some((it.rank, it.files.first()?.clone())));
    let (numbers, files): (Vec<_>, Vec<_>) = traces.filter(|(_, file)| file.is_file()).unzip();
    let read = numbers.into_iter().zip(summarise_files(&files));
    let (read, ranks): (Vec<_>, Vec<_>) =
        read.filter_map(|(it, rank)| Some((it, rank.ok()?))).unzip();

    let unread = receipts.iter().filter(|it| !it.files.is_empty() && !read.contains(&it.rank));
    (Summary::of(ranks), unread.map(|receipt| receipt.rank).collect())
}

/// Says what is wrong with the trace `file`, and what to do.
pub fn unusable(file: &Path, error: &TraceError) -> Failure {
    let remedy = match error {
        TraceError::NotATrace(_) => "name a trace, such as rank0.pt.trace.json",
        TraceError::CutShort => "it has no whole event, so copy or record it again",
        TraceError::Read(_) | TraceError::Write(_) => "check the path and the file",
    };
    Failure::bad_input(format!("{}: {error}; {remedy}", file.display()))
}

/// Those in the directory `path`, in order of rank, if it is a capture of memory.
pub fn memory_receipts(path: &Path) -> Option<Vec<Receipt>> {
    let mut all = Vec::from_iter(receipts_in(&Dir::open(path, None).ok()?, ""));
    all.sort_by_key(|it| it.rank);
    all.iter().any(|it| it.memory.is_some()).then_some(all)
}

fn traces_in(path: &Path) -> Result<Vec<PathBuf>> {
    let shown = path.display();
    if path.join(CAPTURES).is_dir() {
        let advice = format!("name one capture in {}", path.join(CAPTURES).display());
        return Err(Failure::bad_input(format!("{shown} is a job's directory; {advice}")));
    }
    if memory_receipts(path).is_some() {
        return Err(Failure::bad_input(format!(
            "{shown} is a capture of memory, which has no trace; give it alone to `dyn-prof summary`"
        )));
    }
    let unreadable = |error: io::Error| {
        Failure::bad_input(format!("cannot list {shown}: {error}; check its permissions"))
    };
    let dir = Dir::open(path, None).map_err(unreadable)?;
    let names = dir.names().map_err(unreadable)?;
    let mut files: Vec<_> = trace_names(&names).into_iter().map(|it| path.join(it)).collect();
    if files.is_empty() {
        // With `prof_dir`, only the receipts are here.
        files.extend(receipts_in(&dir, "").filter_map(|it| it.files.into_iter().next()));
    }
    if files.is_empty() {
        return Err(Failure::bad_input(format!(
            "{shown} holds no trace; name a capture's directory, or the files themselves"
        )));
    }
    Ok(files)
}

/// Those that are named as traces are, or failing that all JSON that is not our own record.
fn trace_names(names: &[String]) -> Vec<&String> {
    let is_record = |name: &str| name.ends_with(receipt::SUFFIX) || name.ends_with(".summary.json");
    let json = names.iter().filter(|name| EXTENSIONS.iter().any(|it| name.ends_with(it)));
    let (traces, others): (Vec<_>, Vec<_>) =
        json.filter(|name| !is_record(name)).partition(|name| name.contains(".trace.json"));
    if traces.is_empty() { others } else { traces }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_json_counts_only_where_nothing_is_named_as_a_trace() {
        let names = ["a.json.gz", "rank0.receipt.json", "rank0.summary.json", "notes.txt"];
        let mut names = names.map(String::from).to_vec();
        assert_eq!(trace_names(&names), ["a.json.gz"]);
        names.push("rank0.pt.trace.json.zst".into());
        assert_eq!(trace_names(&names), ["rank0.pt.trace.json.zst"]);
    }
}
