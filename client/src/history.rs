//! Reads a job's history, a host at a time, so that the memory does not grow with their number.

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use dyn_prof_analysis::excerpt::Calls;
use dyn_prof_analysis::explain::{Explanation, Selection, Timeline, explain};
use dyn_prof_analysis::history::{History, Window};
use dyn_prof_analysis::parallel;
use dyn_prof_monitor::control::HISTORY;
use dyn_prof_monitor::history::HostFiles;
use dyn_prof_monitor::segment::{LinkState, Segment};
use dyn_prof_monitor::snapshot::Snapshot;
use dyn_prof_os::dir::Dir;
use dyn_prof_os::host;
use parking_lot::Mutex;

use crate::failure::{Failure, Result};
use crate::{far_history, jobs, presence};

/// How long the recorders of this host get to hand over their latest steps.
const CALL_TIMEOUT: Duration = Duration::from_millis(500);
/// Each holds one host's history in memory.
const MAX_THREADS: usize = 4;

/// Where a job's history is to be found.
#[derive(Default)]
pub struct Sources {
    hosts: BTreeMap<String, Host>,
    /// The jobs, just before their history was read.
    jobs: Vec<Snapshot>,
    /// The hosts that were not reached, and why.
    unseen: Vec<String>,
}

#[derive(Default)]
struct Host {
    files: Vec<HostFiles>,
    /// What came another way, and may not be in the files.
    latest: Vec<History>,
}

/// What was made of each host's history.
pub struct Read<T> {
    pub hosts: Vec<T>,
    /// What could not be read, and why.
    pub unseen: Vec<String>,
}

impl Sources {
    /// In `dirs`: a job's control directory, copies of its hosts', or their `history` folders.
    ///
    /// `is_asked` has a live job hand over its last seconds, and the history of the hosts that have
    /// directories of their own. That is work for the job, so it is for a person's command, and not
    /// for something that looks again and again.
    pub fn find(dirs: &[PathBuf], is_asked: bool) -> Result<Self> {
        let mut sources = Self::default();
        let (mut linked, mut covered) = (Vec::new(), HashSet::new());
        for path in dirs {
            let unreadable = |error: io::Error| {
                Failure::bad_input(format!(
                    "cannot read {}: {error}; give the directory that the job gave to init",
                    path.display()
                ))
            };
            let control = jobs::control(Some(path))?;
            sources.jobs.push(if is_asked {
                Snapshot::take_all(&control)
            } else {
                Snapshot::take(&control)
            });
            // Before the files are listed, so that nothing falls between the two.
            for segment in Segment::all_live().filter(|it| it.name().is_for(&control)) {
                if is_asked {
                    segment.call_for_history(CALL_TIMEOUT);
                    covered.extend(segment.ranks().iter().map(|rank| rank.token));
                    let has_other_hosts = segment.link().state() != LinkState::Absent;
                    linked.extend(has_other_hosts.then(|| control.clone()));
                }
                for batch in segment.history().recent() {
                    let name = batch.processes.first().map_or(host::name(), |it| &it.identity.host);
                    sources.hosts.entry(name.to_owned()).or_default().latest.push(batch);
                }
            }
            if control.is_missing() {
                continue;
            }
            let root = Dir::open(control.path(), None).map_err(unreadable)?;
            let dir = match root.child(HISTORY) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => root,
                opened => opened.map_err(unreadable)?,
            };
            for files in HostFiles::all_in(&dir).map_err(unreadable)? {
                sources.hosts.entry(files.host.clone()).or_default().files.push(files);
            }
        }
        for control in linked {
            let mut fetched = far_history::fetch(&control, &mut covered);
            for (host, history) in fetched.histories {
                sources.hosts.entry(host).or_default().latest.push(history);
            }
            sources.unseen.append(&mut fetched.unseen);
        }
        Ok(sources)
    }

    /// `dir` is how the findings' advice names the job.
    pub fn explain(&self, selection: &Selection, dir: &str) -> Explanation {
        self.explain_read(self.read(Timeline::all_in), selection, dir).0
    }

    /// The same from timelines that were read, which it gives back.
    pub fn explain_read(
        &self,
        Read { hosts, mut unseen }: Read<Vec<Timeline>>,
        selection: &Selection,
        dir: &str,
    ) -> (Explanation, Vec<Timeline>) {
        let mut timelines = Vec::from_iter(hosts.into_iter().flatten());
        // A process may have left or joined meanwhile.
        let looks = Vec::from_iter(self.jobs.iter().flat_map(|job| [job.clone(), job.retake()]));
        presence::set(
            &mut timelines,
            &looks.iter().flat_map(Snapshot::ranks).map(|it| it.token).collect(),
        );
        let mut explanation = explain(&timelines, selection, dir);
        explanation.unseen.append(&mut unseen);
        (explanation, timelines)
    }

    /// The samples in each list of windows, from one reading of the files.
    pub fn calls(&self, lists: &[Vec<Window>]) -> Vec<Calls> {
        let all = Vec::from_iter(lists.iter().map(|it| Mutex::new(Calls::new(it))));
        self.read(|history| {
            all.iter().zip(lists).for_each(|(calls, windows)| calls.lock().add(windows, &history));
        });
        all.into_iter().map(Mutex::into_inner).collect()
    }

    /// Gives each host's history to `reduce`, on several threads.
    pub fn read<T: Send + Sync>(&self, reduce: impl Fn(History) -> T + Sync) -> Read<T> {
        let threads = parallel::cores().min(MAX_THREADS);
        let results = parallel::map(&Vec::from_iter(self.hosts.values()), threads, |host| {
            let mut history = History::default();
            let faults =
                Vec::from_iter(host.files.iter().flat_map(|it| it.read_into(&mut history)));
            host.latest.iter().for_each(|batch| history.absorb(batch.clone()));
            (reduce(history), faults)
        });
        let (hosts, faults): (_, Vec<_>) = results.into_iter().unzip();
        Read { hosts, unseen: [self.unseen.clone(), faults.concat()].concat() }
    }
}
