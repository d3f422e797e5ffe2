//! Finding jobs.

use std::io;
use std::path::{Path, PathBuf};

use dyn_prof_monitor::control::ControlDir;
use dyn_prof_monitor::segment::{self, Segment};
use dyn_prof_monitor::snapshot::Snapshot;
use dyn_prof_protocol::status::JobStatus;

use crate::failure::{Failure, Result};

/// The job in `dir`, live or not; else all the user's live jobs on this host.
pub fn all(dir: Option<&Path>) -> Result<Vec<Snapshot>> {
    if let Some(dir) = dir {
        return Ok(vec![Snapshot::take_all(&open(dir)?)]);
    }
    let live: Vec<_> = local().iter().map(Snapshot::take_all).filter(Snapshot::is_live).collect();
    if live.is_empty() {
        return Err(Failure::bad_answer(
            "you have no live job on this host; start one that calls dyn_prof.init(DIR), \
             or name the DIR of one on another host or in a container",
        ));
    }
    Ok(live)
}

/// The live job in `dir`; else the user's only one on this host.
pub fn one(dir: Option<&Path>) -> Result<Snapshot> {
    match <[Snapshot; 1]>::try_from(all(dir)?) {
        Ok([job]) => require_live(&job).map(|()| job),
        Err(jobs) => {
            let dirs: Vec<_> = jobs.iter().map(|job| job.dir().display().to_string()).collect();
            Err(Failure::bad_input(format!(
                "you have {} live jobs on this host; name one of them: {}",
                dirs.len(),
                dirs.join(", ")
            )))
        }
    }
}

/// The control directory `dir`, live or not; else that of the only live job.
pub fn control(dir: Option<&Path>) -> Result<ControlDir> {
    dir.map_or_else(|| Ok(one(None)?.control().clone()), open)
}

pub fn require_live(job: &Snapshot) -> Result<()> {
    if job.is_live() {
        return Ok(());
    }
    Err(Failure::bad_answer(format!(
        "no live job in {}; wait if it is still starting, use `dyn-prof explain` if it has ended, \
         or check the path that it gave to `dyn-prof run --dir` or dyn_prof.init",
        job.dir().display()
    )))
}

fn open(dir: &Path) -> Result<ControlDir> {
    find(dir).map_err(|error| {
        let dir = dir.display();
        match error.kind() {
            // Not bad input, since the job that makes it may still be starting.
            io::ErrorKind::NotFound => Failure::bad_answer(format!(
                "{dir} does not exist; give the path that the job passed to dyn_prof.init, \
                 or list this host's jobs with `dyn-prof status`"
            )),
            io::ErrorKind::PermissionDenied => Failure::bad_input(format!(
                "cannot open {dir}: {error}; run this as the job's user, or in its directory's group"
            )),
            _ => Failure::bad_input(format!(
                "cannot open {dir}: {error}; give the directory that the job passed to dyn_prof.init"
            )),
        }
    })
}

/// The control directories of the live jobs on this host that this user may see.
pub fn local() -> Vec<ControlDir> {
    segment::sweep();
    let mut dirs: Vec<_> = Segment::all_live()
        .filter_map(|segment| {
            let dir = ControlDir::recorded(segment.job()?.dir);
            segment.name().is_for(&dir).then_some(dir)
        })
        .collect();
    dirs.sort_by(|a, b| a.path().cmp(b.path()));
    dirs.dedup();
    dirs
}

/// The control directory at `path`. It may have been removed, if its job is alive on this host.
fn find(path: &Path) -> io::Result<ControlDir> {
    ControlDir::find(path).or_else(|error| {
        // Its job may have made it again by now.
        let was_missing = error.kind() == io::ErrorKind::NotFound;
        let is_meant = |dir: &ControlDir| resolved(path).as_deref() == Some(dir.path());
        local().into_iter().find(|dir| was_missing && is_meant(dir)).ok_or(error)
    })
}

/// The canonical form that `path` would have if it existed.
fn resolved(path: &Path) -> Option<PathBuf> {
    let path = std::path::absolute(path).ok()?;
    path.ancestors().find_map(|it| Some(it.canonicalize().ok()?.join(path.strip_prefix(it).ok()?)))
}

/// Adds one host's part of a job. Parts at the same path are one job.
pub fn merge(jobs: &mut Vec<JobStatus>, part: JobStatus) {
    let Some(job) = jobs.iter_mut().find(|job| job.dir == part.dir) else { return jobs.push(part) };
    job.ranks.extend(part.ranks);
    job.ranks.sort_by_key(|rank| (rank.record.rank, rank.token));
    job.ranks.dedup_by_key(|rank| rank.token);
    job.world_size = job.world_size.max(part.world_size).max(job.ranks.len() as u32);
    job.poll_interval_ms = job.poll_interval_ms.max(part.poll_interval_ms);
    job.last_error = job.last_error.take().or(part.last_error);
    job.stale.extend(part.stale);
    job.stale.sort_by(|a, b| a.host.cmp(&b.host));
    job.stale.dedup_by(|a, b| a.host == b.host);
    job.warnings.extend(part.warnings);
    job.warnings.sort();
    job.warnings.dedup();
}
