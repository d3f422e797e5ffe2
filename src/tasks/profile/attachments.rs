//! A backend's own files, which go beside the trace as they are.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use dyn_prof_monitor::control::result_names;
use dyn_prof_os::dir::Dir;

/// Copies `source` into a new directory in `results`, and returns that.
pub fn deliver(source: &Path, results: &Dir, rank: u32) -> io::Result<PathBuf> {
    let target = results.make_new_child(result_names(rank, ".files"))?;
    copy_tree(source, &target)?;
    Ok(target.path().to_owned())
}

fn copy_tree(source: &Path, target: &Dir) -> io::Result<()> {
    for entry in fs::read_dir(source)? {
        let entry = entry?;
        let (kind, name) = (entry.file_type()?, entry.file_name().to_string_lossy().into_owned());
        if kind.is_dir() {
            copy_tree(&entry.path(), &target.make_child(name)?)?;
        } else if kind.is_file() {
            let mut draft = target.draft()?;
            io::copy(&mut File::open(entry.path())?, &mut draft.file)?;
            draft.publish([name])?;
        }
    }
    Ok(())
}
