//! Keeps `history/` within a size, however long the job runs and however often it restarts.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::time::Duration;

use dyn_prof_analysis::history::{Encoder, History, Limits, RECENT_STEPS};
use dyn_prof_os::dir::Dir;
use dyn_prof_os::{host, range_lock};

use super::{HostFiles, read};
use crate::control::{ControlDir, HISTORY};
use crate::segment::Segment;

/// What a host keeps in full, if its recent steps need more than that.
const MAX_BYTES_PER_RANK: u64 = 10 << 20;
const MAX_FILES: usize = 64;
/// How many processes of one rank a host remembers.
const MAX_PROCESSES: usize = 100;
/// How many hosts that the job has left keep their files, for each host that it has.
const FORMER_HOSTS: (usize, usize) = (4, 100);
const FORMER_AFTER: Duration = Duration::from_secs(3600);
const LOCK: &str = "lock";

/// What a file holds.
#[derive(Debug, Default)]
struct Contents {
    bytes: u64,
    steps_by_rank: BTreeMap<u32, u64>,
}

pub fn make_room(control: &ControlDir, segment: &Segment) -> io::Result<()> {
    let Ok(dir) = control.part(HISTORY) else { return Ok(()) };
    let (own, others): (Vec<_>, Vec<_>) =
        HostFiles::all_in(&dir)?.into_iter().partition(|it| it.host == host::name());
    let ranks = segment.ranks();
    if let Some(first) = ranks.iter().find(|it| it.record.rank == 0) {
        let hosts = (first.record.world_size.unwrap_or(1) as usize).div_ceil(ranks.len());
        remove_former_hosts(&dir, others, (hosts * FORMER_HOSTS.0).max(FORMER_HOSTS.1));
    }
    own.into_iter().try_for_each(|files| files.roll_up_old())
}

/// Where each restart brings new host names, as in Kubernetes, nobody else would.
fn remove_former_hosts(dir: &Dir, hosts: Vec<HostFiles>, kept: usize) {
    if hosts.len() <= kept {
        return;
    }
    let written = |it: &HostFiles| dir.modified(it.names.last().unwrap_or(&it.older())).ok();
    let mut former = Vec::from_iter(hosts.into_iter().filter_map(|it| Some((written(&it)?, it))));
    let now = dir.now();
    former.retain(|(at, _)| now.duration_since(*at).is_ok_and(|age| age > FORMER_AFTER));
    former.sort_by_key(|it| it.0);
    for (_, files) in former.iter().rev().skip(kept) {
        files.names.iter().chain([&files.older()]).for_each(|name| drop(dir.remove(name)));
    }
}

/// How many of `files`, which are oldest first, need no longer be kept in full.
fn count_old(files: &[Contents]) -> usize {
    let ranks = BTreeSet::from_iter(files.iter().flat_map(|it| it.steps_by_rank.keys())).len();
    let is_needed = |index: &usize| {
        let (kept, later) = (&files[*index..], &files[index + 1..]);
        let later_steps = |rank| {
            let counts = later.iter().filter_map(|it| it.steps_by_rank.get(rank));
            counts.fold(0u64, |sum, count| sum.saturating_add(*count))
        };
        let fits = kept.len() <= MAX_FILES
            && kept.iter().map(|it| it.bytes).sum::<u64>() <= MAX_BYTES_PER_RANK * ranks as u64;
        fits && kept[0].steps_by_rank.keys().any(|rank| later_steps(rank) < RECENT_STEPS)
    };
    let last = files.len().saturating_sub(1);
    (0..last).find(is_needed).unwrap_or(last)
}

impl HostFiles {
    fn roll_up_old(&self) -> io::Result<()> {
        if self.names.len() < 2 {
            return Ok(());
        }
        // Containers may share a host's name. Where the disk has no locks, they are taken not to.
        let lock = self.dir.open_or_create(LOCK)?;
        let byte = (xxhash_rust::xxh3::xxh3_64(self.host.as_bytes()) >> 34) as i64;
        let taken = range_lock::set(&lock, (byte, 1), libc::F_WRLCK);
        if taken.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock) {
            return Ok(());
        }
        let done = self.roll_up_locked();
        // To close it is not enough, since a forked child may have it too.
        let _ = range_lock::set(&lock, (byte, 1), libc::F_UNLCK);
        done
    }

    fn roll_up_locked(&self) -> io::Result<()> {
        let contents = self.names.iter().map(|name| self.survey(name));
        let contents = contents.collect::<io::Result<Vec<_>>>()?;
        let (old, older) = (&self.names[..count_old(&contents)], self.older());
        if old.is_empty() {
            return Ok(());
        }
        let in_older = self.survey(&older)?;
        let surveyed = contents[..old.len()].iter().chain([&in_older]);
        let (mut draft, mut encoder) = (self.dir.draft()?, Encoder::new(0));
        // A rank at a time, so that the memory does not grow with their number.
        for &rank in BTreeSet::from_iter(surveyed.flat_map(|it| it.steps_by_rank.keys())) {
            let mut history = History::default();
            for name in [&older].into_iter().chain(old) {
                self.read_rank(name, rank, &mut history)?;
                roll_up(&mut history);
            }
            draft.file.write_all(&encoder.encode([history])?)?;
        }
        draft.replace(&older)?;
        old.iter().for_each(|name| drop(self.dir.remove(name)));
        Ok(())
    }

    fn survey(&self, name: &str) -> io::Result<Contents> {
        let Some(file) = if_present(self.dir.open_file(name))? else {
            return Ok(Contents::default());
        };
        let mut contents = Contents { bytes: file.metadata()?.len(), ..Contents::default() };
        read(&mut History::default(), file, |process| {
            let steps = contents.steps_by_rank.entry(process.identity.rank).or_default();
            *steps = steps.saturating_add(process.steps());
            false
        })?;
        Ok(contents)
    }

    fn read_rank(&self, name: &str, rank: u32, history: &mut History) -> io::Result<()> {
        let Some(file) = if_present(self.dir.open_file(name))? else { return Ok(()) };
        read(history, file, |process| process.identity.rank == rank).map(drop)
    }
}

/// The further back a process is, the less it keeps.
fn roll_up(History { symbols, processes }: &mut History) {
    processes.retain(|it| it.is_rank());
    processes.drain(..processes.len().saturating_sub(MAX_PROCESSES));
    for (age, process) in processes.iter_mut().rev().enumerate() {
        process.roll_up(Limits::STORED.divided_by(age + 1), symbols);
    }
}

fn if_present<T>(opened: io::Result<T>) -> io::Result<Option<T>> {
    match opened {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        opened => opened.map(Some),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file(bytes: u64, steps: &[(u32, u64)]) -> Contents {
        Contents { bytes, steps_by_rank: steps.iter().copied().collect() }
    }

    #[test]
    fn a_file_is_kept_until_each_of_its_ranks_has_enough_later_steps() {
        let both = |steps| file(1, &[(0, steps), (1, steps)]);
        assert_eq!(count_old(&[both(5), both(9_999)]), 0);
        assert_eq!(count_old(&[both(5), both(5), both(9_995)]), 1);
        assert_eq!(count_old(&[both(5), file(1, &[(0, 20_000)])]), 0);
    }

    #[test]
    fn size_and_number_bound_it_but_the_newest_file_stays() {
        let large = || file(4 << 20, &[(0, 1)]);
        assert_eq!(count_old(&[large(), large(), large(), large()]), 2);
        assert_eq!(count_old(&Vec::from_iter((0..70).map(|_| file(1, &[(0, 1)])))), 6);
        assert_eq!(count_old(&[large(), file(1 << 30, &[(0, 1)])]), 1);
    }
}
