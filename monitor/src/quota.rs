//! The limit on the total size of a directory of results.

use std::path::{Component, Path, PathBuf};
use std::sync::mpsc;
use std::time::Duration;

use crate::control::{CAPTURES, ControlDir};
use crate::id::Id;
use crate::message::Order;
use crate::request::{Limits, Request};

/// How long a request waits for a slow disk to be measured.
const PATIENCE: Duration = Duration::from_secs(1);
const MIB: f64 = (1 << 20) as f64;

/// Where the results of `request` go, for a job that started in `workdir`.
pub fn results_root(request: &Request, control: &ControlDir, workdir: &Path) -> PathBuf {
    let Some(prof_dir) = &request.prof_dir else { return control.path().join(CAPTURES) };
    let at_home =
        prof_dir.strip_prefix("~").ok().and_then(|rest| Some(std::env::home_dir()?.join(rest)));
    workdir.join(at_home.as_ref().unwrap_or(prof_dir)).components().collect()
}

/// Whether `path`, which need not exist yet, is in `root` once links and `..` are followed.
pub fn is_within(path: &Path, root: &Path) -> bool {
    let resolved = path.ancestors().find(|it| it.symlink_metadata().is_ok()).and_then(|existing| {
        let mut rest = path.strip_prefix(existing).ok()?.components();
        rest.all(|part| matches!(part, Component::Normal(_)))
            .then(|| existing.canonicalize().ok())?
    });
    resolved.zip(root.canonicalize().ok()).is_some_and(|(path, root)| path.starts_with(root))
}

/// Marks `order` as refused if earlier captures in `root` fill its `max_total_mb`.
pub fn admit(id: &Id, order: &mut Order, root: PathBuf) {
    let (id, limits, shown) = (id.clone(), order.request.limits, root.display().to_string());
    let is_users_choice = order.request.prof_dir.is_some();
    let (sender, receiver) = mpsc::channel();
    let _ = crate::host::spawn("dyn-prof-quota", move || {
        // Nothing is written through a link in place of `captures/`, so nothing is deleted either.
        let is_planted = !is_users_choice && root.is_symlink();
        let _ = sender.send(if is_planted { 0 } else { make_room(&root, &id, limits) });
    });
    match receiver.recv_timeout(PATIENCE) {
        Ok(used) if used as f64 > limits.max_total_mb * MIB => {
            order.refusal = Some(format!(
                "the captures in {shown} take {:.1} MiB, over limits.max_total_mb; delete some, raise it, or set limits.delete_oldest",
                used as f64 / MIB
            ));
        }
        Ok(_) => {}
        Err(_) => order.warnings.push(format!("{shown} is too slow to check limits.max_total_mb")),
    }
}

/// Returns the size of the captures other than `own`, after deleting some if `limits` allows.
fn make_room(root: &Path, own: &Id, limits: Limits) -> u64 {
    let is_other_capture = |entry: &std::fs::DirEntry| {
        let id = entry.file_name().to_str().and_then(|name| name.parse::<Id>().ok());
        id.is_some_and(|id| id != *own) && entry.file_type().is_ok_and(|kind| kind.is_dir())
    };
    let mut captures: Vec<_> =
        entries(root).filter(is_other_capture).map(|entry| (entry.path(), size(&entry))).collect();
    captures.sort();
    let mut used: u64 = captures.iter().map(|(_, bytes)| bytes).sum();
    for (path, bytes) in captures {
        if !limits.delete_oldest || used as f64 <= limits.max_total_mb * MIB {
            break;
        }
        // Another host's monitor may be deleting it too.
        if std::fs::remove_dir_all(&path).is_ok() || !path.exists() {
            used -= bytes;
        }
    }
    used
}

fn entries(dir: &Path) -> impl Iterator<Item = std::fs::DirEntry> + use<> {
    std::fs::read_dir(dir).into_iter().flatten().flatten()
}

/// The bytes under `dir`.
pub fn size_of(dir: &Path) -> u64 {
    entries(dir).map(|entry| size(&entry)).sum()
}

/// The bytes in and under `entry`, not following links.
fn size(entry: &std::fs::DirEntry) -> u64 {
    match entry.metadata() {
        Ok(metadata) if metadata.is_dir() => size_of(&entry.path()),
        Ok(metadata) => metadata.len(),
        Err(_) => 0,
    }
}
