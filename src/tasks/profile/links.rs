//! `traces/`: a folder of nothing but traces, for tools that take every JSON file for one, as
//! Holistic Trace Analysis does.
//!
//! Its links are symbolic and relative, so they take no room and last when a capture is moved.

use std::io;
use std::path::Path;

use dyn_prof_os::dir::Dir;

const FOLDER: &str = "traces";

/// Links `trace`, which is in `results`, if it belongs in the folder. The error is a warning.
pub fn add(results: &Dir, trace: &Path, rank: u32) -> Result<(), String> {
    let name = trace.file_name().and_then(|name| name.to_str());
    let Some(name) = name.filter(|name| belongs(name, rank)) else { return Ok(()) };
    let target = Path::new("..").join(name);
    match results.make_child(FOLDER).and_then(|folder| folder.link(name, &target)) {
        // One that is left from a deleted trace of this name now leads to ours.
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(format!(
            "the trace has no link in {FOLDER}/: {error}; for Holistic Trace Analysis, copy the traces to a folder of their own"
        )),
        _ => Ok(()),
    }
}

/// That tool reads no zstd, and one trace of each rank. A trace with another name is a rank's
/// second, or was promised in a folder of the user's, where we add nothing else.
fn belongs(name: &str, rank: u32) -> bool {
    name.strip_suffix(".gz").unwrap_or(name) == format!("rank{rank}.pt.trace.json")
}
