//! The jobs that call `dyn_prof.init`: finding them, and passing them requests.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use dyn_prof_client::capture::SentCapture;
use dyn_prof_monitor::control::{ControlDir, STATUS};
use dyn_prof_monitor::segment::Segment;
use dyn_prof_monitor::snapshot::Snapshot;
use dyn_prof_protocol::id::{Id, Token};
use dyn_prof_protocol::message::{CaptureSpec, Command, Message};
use dyn_prof_protocol::status::JobStatus;
use parking_lot::Mutex;

use super::caller::Caller;
use super::{Daemon, log, user};

/// A job that has live ranks on this host.
#[derive(Debug, Clone)]
pub struct Job {
    pub user: u32,
    pub snapshot: Snapshot,
}

#[derive(Debug)]
pub struct Finder {
    /// Those of `--dir`.
    dirs: Vec<PathBuf>,
    /// Reads that have not returned. A dead mount gets no more threads until they do.
    stuck: Mutex<Vec<(PathBuf, JoinHandle<()>)>>,
}

impl Finder {
    pub fn new(dirs: Vec<PathBuf>) -> Self {
        Self { dirs, stuck: Mutex::default() }
    }

    /// The jobs that `caller` reaches, in the order of their directories.
    pub fn jobs(&self, caller: Caller) -> Vec<Job> {
        let own_user = dyn_prof_os::host::user();
        let listed = self.dirs.iter().map(|dir| (own_user, dir.clone()));
        let mut owners: BTreeMap<_, _> =
            self.read_each(listed, control_dirs).into_iter().flat_map(|(_, it)| it).collect();
        let mut places: Vec<_> = Segment::all_live().filter_map(recorded).collect();
        // A segment knows a job's user better than its directory does.
        owners.retain(|dir, owner| !places.contains(&(*owner, dir.clone())));
        places.extend(owners.into_iter().map(|(dir, owner)| (owner, dir)));
        places.retain(|(user, _)| caller.reaches(*user));

        let read = |dir: &Path| Snapshot::take(&ControlDir::recorded(dir.to_owned()));
        let seen = self.read_each(places.into_iter(), read).into_iter();
        let mut jobs: Vec<_> = seen.map(|(user, snapshot)| Job { user, snapshot }).collect();
        jobs.retain(|job| job.snapshot.ranks_here().next().is_some());
        jobs.sort_by(|a, b| a.snapshot.dir().cmp(b.snapshot.dir()));
        // Users who share a directory each see the same job there.
        jobs.dedup_by(|a, b| a.snapshot.dir() == b.snapshot.dir() && a.tokens() == b.tokens());
        jobs
    }

    /// Has each user `read` a path, all at once. Those that take too long are left out.
    fn read_each<T: Send + 'static>(
        &self,
        places: impl Iterator<Item = (u32, PathBuf)>,
        read: fn(&Path) -> T,
    ) -> Vec<(u32, T)> {
        self.stuck.lock().retain(|(_, thread)| !thread.is_finished());
        let places = places.filter(|(_, path)| self.stuck.lock().iter().all(|(it, _)| it != path));
        let start = |(user, path): (u32, PathBuf)| {
            let own = path.clone();
            Some((user, path, user::start(user, move |report| report(Ok(read(&own)))).ok()?))
        };
        let reads: Vec<_> = places.filter_map(start).collect();
        let deadline = Instant::now() + user::TIMEOUT;
        let mut seen = Vec::new();
        for (user, path, work) in reads {
            match work.wait(deadline.saturating_duration_since(Instant::now())) {
                Ok(found) => seen.push((user, found)),
                Err(error) => {
                    log(format!("warning: left out {}: {error}", path.display()));
                    self.stuck.lock().push((path, work.thread));
                }
            }
        }
        seen
    }
}

/// The user and the directory of a segment's job.
fn recorded(segment: Segment) -> Option<(u32, PathBuf)> {
    let control = ControlDir::recorded(segment.job()?.dir);
    segment.name().is_for(&control).then(|| (segment.name().user, control.path().to_owned()))
}

/// The control directories among `dir` and its children, with their owners.
fn control_dirs(dir: &Path) -> Vec<(PathBuf, u32)> {
    let children = std::fs::read_dir(dir).into_iter().flatten().flatten().map(|it| it.path());
    let dirs = children.chain([dir.to_owned()]).filter(|dir| dir.join(STATUS).is_dir());
    let owned = |dir: PathBuf| {
        let dir = dir.canonicalize().ok()?;
        let owner = dir.metadata().ok()?.uid();
        Some((dir, owner))
    };
    dirs.filter_map(owned).collect()
}

impl Job {
    /// Its status, with this host's ranks only, since other hosts have daemons of their own.
    pub fn status(&self) -> JobStatus {
        let (mut status, here) = (self.snapshot.status(), self.tokens());
        status.ranks.retain(|rank| here.binary_search(&rank.token).is_ok());
        status
    }

    /// Its processes on this host, in order.
    fn tokens(&self) -> Vec<Token> {
        let mut tokens: Vec<_> = self.snapshot.ranks_here().map(|rank| rank.token).collect();
        tokens.sort_unstable();
        tokens
    }

    /// Sends `spec` to the processes `only`, or else to the whole job, and follows it on this host.
    pub fn ask(
        &self,
        daemon: &Daemon,
        id: &Id,
        spec: CaptureSpec,
        only: Option<Vec<Token>>,
    ) -> Result<(), String> {
        let followed = only.clone().unwrap_or_else(|| self.tokens());
        let (entry, outputs) = (daemon.requests.open(id, self.user)?, daemon.outputs.clone());
        let (job, id) = (self.snapshot.clone(), id.clone());
        let send = move || {
            let request = spec.request.clone();
            let parents = spec.trace_paths.values().filter_map(|path| path.parent());
            for dir in parents.chain(request.prof_dir.as_deref()) {
                outputs.check(dir, Some(job.dir()))?;
            }
            let message = Message::new(Command::Capture(Box::new(spec)));
            let message = Message { id, local: only.is_some(), audience: only, ..message };
            let capture = SentCapture::send(&job, message, |rank| {
                followed.contains(&rank.token) && request.selects(rank.record.rank)
            });
            capture.map_err(|failure| failure.to_string())
        };
        let work = user::start(self.user, move |report| match send() {
            Err(error) => report(Err(error)),
            Ok(mut capture) => {
                entry.update(&capture.wait_until_heard(Duration::ZERO));
                report(Ok(()));
                entry.close(&capture.wait(None, |status| entry.update(status)));
            }
        });
        work?.wait(user::TIMEOUT)
    }
}
