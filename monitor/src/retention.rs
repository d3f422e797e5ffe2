//! The bounds on `log/` and `stacks/`, and the count of what they have removed.

use std::collections::HashSet;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::time::Duration;

use dyn_prof_os::dir::Dir;
use dyn_prof_protocol::FORMAT;
use dyn_prof_protocol::id::Id;
use dyn_prof_protocol::text::counted;
use serde::{Deserialize, Serialize};

use crate::control::{ControlDir, LOG, STACKS, read_json, to_json};
use crate::replies::saved_ids;
use crate::snapshot::Snapshot;

/// How many requests keep their stacks.
const KEPT_STACKS: usize = 100;
/// How many files `log/` keeps, besides those of this run and the one before.
const KEPT_LOGS: usize = 100;
/// In each bounded directory.
const REMOVED: &str = "removed.json";

#[derive(Default, Serialize, Deserialize)]
struct Removed {
    format: u32,
    count: usize,
}

/// Removes the oldest stacks. Those of `own` stay, whatever its asker's clock said.
pub fn prune_stacks(control: &ControlDir, own: &Id) -> io::Result<()> {
    let (dir, ids) = (control.part(STACKS)?, saved_ids(control));
    let oldest = ids.iter().filter(|id| *id != own).take(ids.len().saturating_sub(KEPT_STACKS));
    count_removed(&dir, oldest.filter(|id| dir.remove_child(id.as_str()).is_ok()).count())
}

/// Removes the oldest logs of the processes that have ended.
pub fn prune_logs(control: &ControlDir, world_size: u32) -> io::Result<()> {
    let dir = control.part(LOG)?;
    let mut names = dir.names()?;
    names.retain(|it| it.starts_with("rank") && (it.ends_with(".log") || it.ends_with(".log.1")));
    // Each process has up to two files.
    let excess = names.len().saturating_sub(KEPT_LOGS + 4 * world_size as usize);
    if excess == 0 {
        return Ok(());
    }
    let job = Snapshot::take(control);
    let live: HashSet<_> = job.ranks().map(|it| format!("{}-{}", it.host, it.record.pid)).collect();
    names.retain(|name| !writers(name).any(|writer| live.contains(writer)));
    names.sort_by_cached_key(|name| dir.modified(name).ok());
    count_removed(&dir, names.iter().take(excess).filter(|it| dir.remove(it).is_ok()).count())
}

/// What `<host>-<pid>` may be in `rank<R>-<host>-<pid>[-<hash>].log[.1]`.
fn writers(name: &str) -> impl Iterator<Item = &str> {
    let stem = name.rsplit_once(".log").and_then(|(stem, _)| Some(stem.split_once('-')?.1));
    stem.into_iter().chain(stem.and_then(|stem| Some(stem.rsplit_once('-')?.0)))
}

/// A sentence on the stacks that were removed, if any were.
pub fn removed_stacks(control: &ControlDir) -> Option<String> {
    let requests = counted(removed(control, STACKS)?, "older request");
    Some(format!("{STACKS}/ keeps the latest {KEPT_STACKS}; the stacks of {requests} were removed"))
}

/// A sentence on the logs that were removed, if any were.
pub fn removed_logs(control: &ControlDir) -> Option<String> {
    let files = counted(removed(control, LOG)?, "older file");
    Some(format!("{LOG}/ keeps the latest logs; it has removed {files} of ended processes"))
}

fn removed(control: &ControlDir, part: &str) -> Option<usize> {
    Some(read_json::<Removed>(&control.part(part).ok()?, REMOVED).ok()?.count)
}

fn count_removed(dir: &Dir, count: usize) -> io::Result<()> {
    if count == 0 {
        return Ok(());
    }
    let file = dir.open_or_create(REMOVED)?;
    // Other ranks count too, and one of them may be stopped.
    for _ in 0..100 {
        if !matches!(file.try_lock(), Err(std::fs::TryLockError::WouldBlock)) {
            break;
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    let before: Removed = serde_json::from_reader((&file).take(4096)).unwrap_or_default();
    let text = to_json(&Removed { format: FORMAT, count: before.count.saturating_add(count) })?;
    file.write_all_at(&text, 0)?;
    file.set_len(text.len() as u64)
}

#[cfg(test)]
mod tests {
    use std::time::UNIX_EPOCH;

    use super::*;
    use crate::replies::ReplyStore;
    use crate::segment::Member;
    use dyn_prof_os::host;
    use dyn_prof_protocol::status::RankRecord;

    #[test]
    fn the_latest_stacks_stay_and_the_rest_are_counted() {
        let root = tempfile::tempdir().unwrap();
        let control = ControlDir::make(&root.path().join("prof")).unwrap();
        let id = |second: usize| Id::of_save(second as i64 * 1_000_000_000, 0);
        for second in (1..=KEPT_STACKS + 2).chain([0]) {
            ReplyStore::Stacks.put(&control, &id(second), 0, &"stacks").unwrap();
            prune_stacks(&control, &id(second)).unwrap();
        }
        let kept = saved_ids(&control);
        assert_eq!((kept.len(), &kept[..2]), (KEPT_STACKS, &[id(0), id(4)][..]));
        assert!(removed_stacks(&control).unwrap().contains("of 3 older requests"));
    }

    #[test]
    fn the_oldest_logs_go_unless_their_processes_live() {
        let root = tempfile::tempdir().unwrap();
        let control = ControlDir::make(&root.path().join("prof")).unwrap();
        let record = RankRecord { pid: 1, ..RankRecord::default() };
        let (member, dir) =
            (Member::join(&control, record.clone()).unwrap(), control.part(LOG).unwrap());
        member.publish(&record);
        let name = |pid| format!("rank0-{}-{pid}.log", host::name());
        let write = |name: &str, second| {
            dir.create(name).unwrap().set_modified(UNIX_EPOCH + Duration::from_secs(second))
        };
        write("notes.txt", 0).unwrap();
        (1..=KEPT_LOGS as u64 + 6).try_for_each(|pid| write(&name(pid), pid)).unwrap();

        prune_logs(&control, 1).unwrap();
        member.leave();

        assert_eq!([1, 2, 3, 4].map(|it| dir.size(&name(it)).is_ok()), [true, false, false, true]);
        assert!(dir.size("notes.txt").is_ok());
        assert!(removed_logs(&control).unwrap().contains("2 older files"));
    }
}
