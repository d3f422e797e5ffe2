//! The limit on the total size of a directory of results.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::DirEntry;
use std::path::{Component, Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant, UNIX_EPOCH};

use dyn_prof_os::dir::{DRAFT_SUFFIX, Dir};
use dyn_prof_protocol::id::Id;
use dyn_prof_protocol::receipt;
use dyn_prof_protocol::request::{Request, path};

use crate::control::{CAPTURES, ControlDir};
use crate::segment::Segment;
use crate::snapshot::Snapshot;

/// A directory that takes longer than this to measure may be passed by the sizes from the last time.
const SLOW: Duration = Duration::from_millis(500);
/// A draft that has not been written for this long was left by a process that was killed.
const ABANDONED: Duration = Duration::from_secs(600);
const MIB: f64 = (1 << 20) as f64;

/// Where the results of `request` go, for a job that started in `workdir`.
pub fn results_root(request: &Request, control: &ControlDir, workdir: &Path) -> PathBuf {
    match request.prof_dir.as_deref().and_then(|written| path::expand(written).ok()) {
        Some(prof_dir) => workdir.join(prof_dir).components().collect(),
        None => control.path().join(CAPTURES),
    }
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

/// Nothing against a request, or why it is refused.
pub type Decision = Result<(), String>;

/// What is known of each directory of results.
#[derive(Default)]
pub struct Quota(Mutex<HashMap<PathBuf, Known>>);

#[derive(Default)]
struct Known {
    /// The captures that had ended when they were measured.
    sizes: BTreeMap<Id, Size>,
    is_slow: bool,
}

#[derive(Debug, Default, Clone, Copy)]
struct Size {
    bytes: u64,
    is_being_written: bool,
}

impl Quota {
    /// Judges whether the captures in `root` leave room for `own`, and deletes some if `request`
    /// allows. `tell` hears as soon as that is known, and only its first verdict counts.
    pub fn make_room(
        &self,
        control: &ControlDir,
        root: &Path,
        own: &Id,
        request: &Request,
        tell: &dyn Fn(Decision),
    ) {
        // Nothing is written through a link in place of `captures/`, so nothing is deleted either.
        if request.prof_dir.is_none() && root.is_symlink() {
            return tell(Ok(()));
        }
        let (limit_mb, deletes) = (request.limits.max_total_mb, request.limits.delete_oldest);
        let limit = (limit_mb * MIB) as u64;
        let refusal = |remedy: &str| {
            let root = root.display();
            format!("the captures in {root} are over limits.max_total_mb ({limit_mb}); {remedy}")
        };

        let started = Instant::now();
        let kept = self.update(root, |known| known.is_slow.then(|| known.sizes.clone()));
        let mut sizes = BTreeMap::new();
        let mut measure = |id: &Id| {
            let size = measure_capture(&root.join(id.as_str()));
            sizes.insert(id.clone(), size);
            self.update(root, |known| {
                known.is_slow |= started.elapsed() > SLOW;
                known.sizes.extend((!size.is_being_written).then(|| (id.clone(), size)));
            });
            size
        };

        let mut fresh = 0;
        let mut count = |id: &Id| {
            let (size, before) = (measure(id), fresh);
            fresh += size.bytes;
            if !deletes && (before..fresh).contains(&limit) {
                tell(Err(refusal("delete some, raise it, or set limits.delete_oldest")));
            }
            size
        };

        let (mut old, mut earlier, mut all, mut running) = (Vec::new(), 0, 0, 0);
        for id in captures_in(root).filter(|id| id != own) {
            if let Some(size) = kept.as_ref().and_then(|sizes| sizes.get(&id)) {
                earlier += size.bytes;
                old.push(id);
            } else {
                let size = count(&id);
                all += size.bytes;
                running += if size.is_being_written { size.bytes } else { 0 };
            }
        }
        // The last pruning left room, so this one is small, and need not be waited for.
        let is_routine = deletes && !old.is_empty() && earlier <= limit && running <= limit;
        if earlier + all <= limit || is_routine {
            tell(Ok(()));
        }

        // What is refused or deleted goes by fresh sizes, and so does the next request.
        old.iter().for_each(|id| _ = count(id));
        self.update(root, |known| {
            known.is_slow = started.elapsed() > SLOW;
            known.sizes.retain(|id, _| sizes.contains_key(id));
        });
        let pruned = if deletes { delete_oldest(control, root, sizes, limit) } else { Ok(()) };
        tell(pruned.map_err(|remedy| refusal(&remedy)));
    }

    fn update<T>(&self, root: &Path, change: impl FnOnce(&mut Known) -> T) -> T {
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        change(all.entry(root.to_owned()).or_default())
    }
}

/// Brings the captures down to `limit`. If it cannot, it says why.
fn delete_oldest(
    control: &ControlDir,
    root: &Path,
    sizes: BTreeMap<Id, Size>,
    limit: u64,
) -> Result<(), String> {
    let mut used: u64 = sizes.values().map(|it| it.bytes).sum();
    if used <= limit {
        return Ok(());
    }
    let owed = owed_requests(control);
    let (running, mut ended): (Vec<_>, Vec<_>) =
        sizes.into_iter().partition(|(id, size)| size.is_being_written || owed.contains(id));
    if running.iter().map(|(_, size)| size.bytes).sum::<u64>() > limit {
        return Err("those that fill it are still running, so wait for them, or raise it".into());
    }
    ended.sort_by_cached_key(|(id, _)| ending(control, id).unwrap_or_else(|| id.clone()));
    for (id, size) in ended {
        if used <= limit {
            break;
        }
        let path = root.join(id.as_str());
        // Another host's monitor may be deleting it too.
        match std::fs::remove_dir_all(&path).or_else(|_| std::fs::remove_dir_all(&path)) {
            Err(error) if path.exists() => {
                return Err(format!("the oldest, {id}, cannot be deleted: {error}; mend that"));
            }
            _ => used -= size.bytes,
        }
    }
    Ok(())
}

/// What some rank has yet to answer: one of this job, or of any that may share its `prof_dir`.
fn owed_requests(control: &ControlDir) -> HashSet<Id> {
    let here = Segment::all_live().flat_map(|segment| segment.ranks());
    let job = Snapshot::take(control);
    here.chain(job.ranks().cloned()).flat_map(|rank| rank.record.pending).collect()
}

/// When the last receipt of `id` was written, as an id. A request may wait long for its step.
fn ending(control: &ControlDir, id: &Id) -> Option<Id> {
    let dir = control.part(CAPTURES).ok()?.child(id.as_str()).ok()?;
    let receipts = dir.names().ok()?.into_iter().filter(|name| name.ends_with(receipt::SUFFIX));
    let last = receipts.filter_map(|name| dir.modified(&name).ok()).max()?;
    let nanos = last.duration_since(UNIX_EPOCH).ok()?.as_millis().checked_mul(1_000_000)?;
    Some(Id::of_save(nanos.try_into().ok()?, 0))
}

fn captures_in(root: &Path) -> impl Iterator<Item = Id> + use<> {
    let dirs = entries(root).filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    dirs.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

fn entries(dir: &Path) -> impl Iterator<Item = DirEntry> + use<> {
    std::fs::read_dir(dir).into_iter().flatten().flatten()
}

fn measure_capture(path: &Path) -> Size {
    let is_being_written = Dir::open(path, None).is_ok_and(|dir| dir.is_in_use());
    let mut size = Size { bytes: 0, is_being_written };
    size.add(path);
    size
}

/// The bytes under `dir`.
pub fn size_of(dir: &Path) -> u64 {
    let mut size = Size::default();
    size.add(dir);
    size.bytes
}

impl Size {
    /// Adds what is under `dir`, not following links.
    fn add(&mut self, dir: &Path) {
        for entry in entries(dir) {
            let Ok(metadata) = entry.metadata() else { continue };
            if metadata.is_dir() {
                self.add(&entry.path());
                continue;
            }
            self.bytes += metadata.len();
            // On NFS a directory's lock does not reach other hosts, but drafts have names.
            let age = || metadata.modified().ok().and_then(|at| at.elapsed().ok());
            self.is_being_written |= entry.file_name().to_string_lossy().ends_with(DRAFT_SUFFIX)
                && age().unwrap_or_default() < ABANDONED;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::OnceCell;

    use super::*;

    /// A `captures/` with four captures of 1 MiB, which ended in the order of their ids.
    struct Results {
        _root: tempfile::TempDir,
        control: ControlDir,
        quota: Quota,
    }

    fn id(number: u64) -> Id {
        Id::of_save(number as i64 * 1_000_000_000, 0)
    }

    impl Results {
        fn new() -> Self {
            let root = tempfile::tempdir().unwrap();
            let control = ControlDir::make(&root.path().join("prof")).unwrap();
            let results = Self { _root: root, control, quota: Quota::default() };
            (0..4).for_each(|it| results.write(it, "trace", 1 << 20, it));
            results
        }

        fn dir(&self, number: u64) -> Dir {
            self.control.part(CAPTURES).unwrap().make_child(id(number).as_str()).unwrap()
        }

        fn write(&self, number: u64, name: &str, bytes: u64, second: u64) {
            let file = self.dir(number).open_or_create(name).unwrap();
            file.set_len(bytes).unwrap();
            file.set_modified(UNIX_EPOCH + Duration::from_secs(second)).unwrap();
        }

        fn root(&self) -> PathBuf {
            self.control.path().join(CAPTURES)
        }

        fn ask(&self, limit_mb: f64, deletes: bool) -> Decision {
            let (mut request, first) = (Request::default(), OnceCell::new());
            (request.limits.max_total_mb, request.limits.delete_oldest) = (limit_mb, deletes);
            let tell = |decision| drop(first.set(decision));
            self.quota.make_room(&self.control, &self.root(), &Id::fresh(), &request, &tell);
            first.into_inner().unwrap()
        }

        fn left(&self) -> Vec<u64> {
            (0..4).filter(|&it| self.root().join(id(it).as_str()).exists()).collect()
        }
    }

    #[test]
    fn the_oldest_is_the_one_that_ended_first() {
        let results = Results::new();
        results.write(0, "rank0.receipt.json", 0, 100);
        assert!(results.ask(2.0, false).unwrap_err().contains("delete_oldest"));
        assert_eq!((results.ask(2.0, true), results.left()), (Ok(()), vec![0, 3]));
    }

    #[test]
    fn a_running_capture_stays_and_nothing_is_deleted_in_vain() {
        let results = Results::new();
        let in_use = results.dir(0).mark_in_use();
        results.dir(1).create(".1f.partial").unwrap();
        results.write(2, ".2f.partial", 0, 0);
        assert!(results.ask(1.5, true).unwrap_err().contains("still running"));
        assert_eq!(results.left(), [0, 1, 2, 3]);
        assert_eq!((results.ask(3.0, true), results.left()), (Ok(()), vec![0, 1, 3]));
        drop(in_use);
        assert_eq!((results.ask(2.0, true), results.left()), (Ok(()), vec![1, 3]));
    }

    #[test]
    fn a_slow_directory_is_judged_by_kept_sizes_and_pruned_by_fresh_ones() {
        let results = Results::new();
        let ask_slowly = |limit_mb, deletes| {
            results.quota.update(&results.root(), |known| known.is_slow = true);
            results.ask(limit_mb, deletes)
        };
        assert_eq!(ask_slowly(4.0, false), Ok(()));
        results.write(4, "trace", 1 << 20, 4);
        assert!(ask_slowly(4.0, false).is_err());
        std::fs::remove_dir_all(results.dir(4).path()).unwrap();
        assert_eq!(ask_slowly(4.0, false), Ok(()));
        results.write(3, "trace", 0, 3);
        assert_eq!((ask_slowly(3.0, true), results.left()), (Ok(()), vec![0, 1, 2, 3]));
        results.write(2, "trace", 0, 2);
        assert_eq!(ask_slowly(2.0, false), Ok(()));
    }

    #[test]
    fn a_lowered_limit_is_met_before_the_request_goes_on() {
        let (results, mut request) = (Results::new(), Request::default());
        assert_eq!(results.ask(4.0, true), Ok(()));
        results.quota.update(&results.root(), |known| known.is_slow = true);
        (request.limits.max_total_mb, request.limits.delete_oldest) = (1.0, true);
        let left = OnceCell::new();
        let tell = |_| drop(left.set(results.left()));
        results.quota.make_room(&results.control, &results.root(), &id(9), &request, &tell);
        assert_eq!(left.get().unwrap(), &[3]);
    }

    #[test]
    fn those_who_prune_at_once_take_only_the_oldest() {
        let results = Results::new();
        (4..200).for_each(|it| results.write(it, "trace", 1 << 20, it));
        std::thread::scope(|scope| {
            (0..4).for_each(|_| drop(scope.spawn(|| results.ask(50.0, true).unwrap())));
        });
        let mut left: Vec<_> = captures_in(&results.root()).collect();
        left.sort();
        assert_eq!(left, Vec::from_iter((150..200).map(id)));
    }
}
