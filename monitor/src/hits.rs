//! `hits/`: a file of hits for each process, the tensors of some, and counts of what is not there.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;

use dyn_prof_os::dir::Dir;
use dyn_prof_protocol::FORMAT;
use dyn_prof_protocol::watchpoint::{Hit, LeftOut};
use serde::{Deserialize, Serialize};

use crate::control::{ControlDir, read_json, result_names, to_json};

/// The part of the control directory that holds them.
pub const HITS: &str = "hits";
const SUFFIX: &str = ".hits.jsonl";
const MISSING_SUFFIX: &str = ".missing.json";
/// More than any version has written to one file.
const MAX_READ_BYTES: usize = 256 << 20;
/// An entry counts as no smaller than this, which bounds their number too.
const MIN_ENTRY_BYTES: u64 = 16 << 10;

/// How many bytes `hits/` may hold.
#[derive(Debug, Clone, Copy)]
struct Bounds {
    /// In one file, after which its process begins another.
    file: u64,
    files: u64,
    tensors: u64,
}

impl Default for Bounds {
    fn default() -> Self {
        Self { file: 8 << 20, files: 256 << 20, tensors: 8 << 30 }
    }
}

/// What `hits/` does not hold.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Missing {
    /// What was never recorded.
    pub left_out: Vec<LeftOut>,
    /// How many of the oldest hits were deleted to make room, with those that they had left out.
    pub deleted_hits: u64,
    /// How many hits' tensors were.
    pub deleted_tensors: u64,
}

#[derive(Serialize)]
struct MissingFile<'a> {
    format: u32,
    #[serde(flatten)]
    missing: &'a Missing,
}

impl Missing {
    pub fn read(control: &ControlDir) -> Self {
        let mut all = Self::default();
        let Ok(dir) = control.part(HITS) else { return all };
        for name in dir.names().unwrap_or_default().iter().filter(|it| it.ends_with(MISSING_SUFFIX))
        {
            let one: Self = read_json(&dir, name).unwrap_or_default();
            all.left_out.extend(one.left_out);
            all.deleted_hits = all.deleted_hits.saturating_add(one.deleted_hits);
            all.deleted_tensors = all.deleted_tensors.saturating_add(one.deleted_tensors);
        }
        all
    }

    /// Takes counts that may be newer than its own.
    pub fn update(&mut self, counts: impl IntoIterator<Item = LeftOut>) {
        for count in counts {
            match self.left_out.iter_mut().find(|it| it.is_same_count(&count)) {
                Some(known) if known.count < count.count => *known = count,
                Some(_) => {}
                None => self.left_out.push(count),
            }
        }
    }
}

/// This process's files, which are made when there is something to put in them.
#[derive(Debug, Default)]
pub struct HitWriter {
    bounds: Bounds,
    hits: Option<File>,
    missing: Missing,
    /// The name that `missing` has been saved under, and what it was then.
    saved: Option<(String, Missing)>,
}

impl HitWriter {
    /// Adds a line.
    pub fn append(&mut self, control: &ControlDir, hit: &Hit) -> io::Result<()> {
        // Another process may have deleted it to make room.
        let is_usable = |file: &File| {
            file.metadata().is_ok_and(|it| it.nlink() > 0 && it.len() < self.bounds.file)
        };
        let file = match self.hits.take().filter(is_usable) {
            Some(file) => file,
            None => {
                self.make_room(control);
                create(&control.reopen()?.make_child(HITS)?, hit.rank)?
            }
        };
        self.hits.insert(file).write_all((serde_json::to_string(hit)? + "\n").as_bytes())
    }

    /// Saves what this process has left out and deleted, and says whether that had changed.
    pub fn save_missing(
        &mut self,
        control: &ControlDir,
        rank: u32,
        left_out: Vec<LeftOut>,
    ) -> io::Result<bool> {
        self.missing.left_out = left_out;
        if self.missing == self.saved.as_ref().map(|it| it.1.clone()).unwrap_or_default() {
            return Ok(false);
        }
        let dir = control.reopen()?.make_child(HITS)?;
        let draft =
            dir.draft_of(&to_json(&MissingFile { format: FORMAT, missing: &self.missing })?)?;
        let name = match &self.saved {
            Some((name, _)) => draft.replace(name).map(|()| name.clone())?,
            None => {
                let path = draft.publish(result_names(rank, MISSING_SUFFIX))?;
                path.file_name().unwrap_or_default().to_string_lossy().into_owned()
            }
        };
        self.saved = Some((name, self.missing.clone()));
        Ok(true)
    }

    /// Deletes the oldest of what is over the bounds, whichever process wrote it.
    pub fn make_room(&mut self, control: &ControlDir) {
        let Ok(dir) = control.part(HITS) else { return };
        let mut names = dir.names().unwrap_or_default();
        names.retain(|name| name.starts_with("rank"));
        names.sort_by_cached_key(|name| std::cmp::Reverse(dir.modified(name).ok()));
        let (mut files, mut tensors) = (0, 0);
        for name in names {
            if name.ends_with(SUFFIX) || name.ends_with(MISSING_SUFFIX) {
                files += dir.size(&name).unwrap_or(0).max(MIN_ENTRY_BYTES);
                if files > self.bounds.files {
                    self.delete_file(&dir, &name);
                }
            } else if let Some(child) = dir.child(&name).ok().filter(|_| name.contains(".step")) {
                let sizes = child.names().unwrap_or_default().into_iter();
                tensors += sizes.flat_map(|it| child.size(&it)).sum::<u64>().max(MIN_ENTRY_BYTES);
                if tensors > self.bounds.tensors && std::fs::remove_dir_all(child.path()).is_ok() {
                    self.missing.deleted_tensors += 1;
                }
            }
        }
    }

    /// Whoever deletes a file takes over its counts.
    fn delete_file(&mut self, dir: &Dir, name: &str) {
        if self.saved.as_ref().is_some_and(|it| it.0 == name) {
            return;
        }
        let content = dir.read(name, MAX_READ_BYTES).unwrap_or_default();
        let (hits, tensors) = if name.ends_with(SUFFIX) {
            (content.iter().filter(|&&byte| byte == b'\n').count() as u64, 0)
        } else {
            let its: Missing = serde_json::from_slice(&content).unwrap_or_default();
            let counts = its.left_out.iter().map(|it| it.count);
            (counts.fold(its.deleted_hits, u64::saturating_add), its.deleted_tensors)
        };
        if dir.remove(name).is_ok() {
            self.missing.deleted_hits = self.missing.deleted_hits.saturating_add(hits);
            self.missing.deleted_tensors = self.missing.deleted_tensors.saturating_add(tensors);
        }
    }
}

fn create(dir: &Dir, rank: u32) -> io::Result<File> {
    let is_taken = |made: &io::Result<File>| {
        made.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::AlreadyExists)
    };
    let made = result_names(rank, SUFFIX).map(|name| dir.create(&name)).find(|it| !is_taken(it));
    made.unwrap_or_else(|| Err(io::ErrorKind::AlreadyExists.into()))
}

/// Reads the files of all processes, as they grow.
#[derive(Debug, Default)]
pub struct HitReader {
    /// How many bytes of each have been read.
    read: HashMap<String, u64>,
    /// What is wrong with them.
    pub faults: Vec<String>,
}

impl HitReader {
    /// The hits that were not there at the last call, by step and rank.
    pub fn fresh(&mut self, control: &ControlDir) -> Vec<Hit> {
        let Ok(dir) = control.part(HITS) else { return Vec::new() };
        let mut hits: Vec<Hit> = Vec::new();
        for name in dir.names().unwrap_or_default().into_iter().filter(|it| it.ends_with(SUFFIX)) {
            let (read, mut fault) = (self.read.entry(name.clone()).or_default(), None);
            match dir.size(&name) {
                Ok(size) if size == *read => continue,
                // It was deleted to make room, and its name was taken again.
                Ok(size) if size < *read => *read = 0,
                _ => {}
            }
            let content = dir.read(&name, MAX_READ_BYTES).unwrap_or_else(|error| {
                fault = Some(error.to_string());
                Vec::new()
            });
            let unread = content.get(*read as usize..).unwrap_or_default();
            for line in
                unread.split_inclusive(|&byte| byte == b'\n').filter(|it| it.ends_with(b"\n"))
            {
                *read += line.len() as u64;
                match serde_json::from_slice(line) {
                    Ok(hit) => hits.push(hit),
                    Err(error) => fault = Some(error.to_string()),
                }
            }
            let fault = fault.map(|why| format!("not all of {HITS}/{name} could be read: {why}"));
            self.faults.extend(fault.filter(|it| !self.faults.contains(it)));
        }
        hits.sort_by_key(|hit| (hit.step, hit.rank));
        hits
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn over_many_runs_the_newest_hits_are_kept_and_the_rest_are_counted() {
        let root = tempfile::tempdir().unwrap();
        let control = ControlDir::make(&root.path().join("prof")).unwrap();
        let bounds = Bounds { file: 1000, files: 4 * MIN_ENTRY_BYTES, tensors: MIN_ENTRY_BYTES };
        // File times are coarse, so each entry is given its own.
        let mut clock = (1..).map(|it| std::time::UNIX_EPOCH + std::time::Duration::from_secs(it));
        let mut date_new_entries = || {
            for entry in std::fs::read_dir(control.path().join(HITS)).unwrap().flatten() {
                let file = File::open(entry.path()).unwrap();
                if file.metadata().unwrap().mtime() > 1_000_000 {
                    file.set_modified(clock.next().unwrap()).unwrap();
                }
            }
        };
        for run in 0..10 {
            let mut writer = HitWriter { bounds, ..HitWriter::default() };
            for step in run * 10..(run + 1) * 10 {
                writer.append(&control, &Hit { step, ..Hit::default() }).unwrap();
                date_new_entries();
            }
            control.part(HITS).unwrap().make_child(format!("rank0.step{run}.w0")).unwrap();
            writer.make_room(&control);
            let left_out = vec![LeftOut { count: 5, ..LeftOut::default() }];
            assert!(writer.save_missing(&control, 0, left_out.clone()).unwrap());
            assert!(!writer.save_missing(&control, 0, left_out).unwrap());
            date_new_entries();
        }

        let (kept, missing) = (HitReader::default().fresh(&control), Missing::read(&control));
        let left_out: u64 = missing.left_out.iter().map(|it| it.count).sum();
        assert_eq!(kept.len() as u64 + missing.deleted_hits + left_out, 150);
        assert!(kept.iter().map(|it| it.step).eq(100 - kept.len() as u64..100));
        assert!(kept.len() >= 10 && missing.deleted_tensors == 9);
        let names = control.part(HITS).unwrap().names().unwrap();
        assert!(names.len() <= 6 && names.contains(&"rank0.step9.w0".to_owned()), "{names:?}");
    }
}
