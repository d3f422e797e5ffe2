//! One reading of a job's whole history, from which a page answers until the next is due.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use dyn_prof_analysis::excerpt::Calls;
use dyn_prof_analysis::explain::{Explanation, Logged, Selection, Timeline, Timelines};
use dyn_prof_analysis::history::Window;
use dyn_prof_monitor::snapshot::Snapshot;

use super::for_shell;
use super::pace::paced;
use crate::failure::Result;
use crate::history::{Read, Sources};

const MIN_REST: Duration = Duration::from_secs(3);
/// A host with a directory of its own has to be asked, and answers only so often.
const FAR_REST: Duration = Duration::from_secs(20);

pub struct Reading {
    /// It has no attempts if there is no history.
    pub explanation: Explanation,
    pub timelines: Timelines,
    sources: Sources,
    was_live: bool,
    due_at: Instant,
}

impl Reading {
    /// `job` is that in the first of `dirs`. The first reading has it hand over its last seconds.
    pub fn new(dirs: &[PathBuf], job: &Snapshot, is_first: bool) -> Result<Self> {
        let has_far_hosts = job.far_hosts().next().is_some();
        let (read, rest) = paced(|| -> Result<_> {
            let sources = Sources::find(dirs, is_first || has_far_hosts)?;
            let Read { hosts, unseen } =
                sources.read(|it| (Logged::all_in(&it), Timeline::all_in(it)));
            let (logged, hosts): (Vec<_>, _) = hosts.into_iter().unzip();
            let (read, dir) = (Read { hosts, unseen }, for_shell(job.dir()));
            let (explanation, all) = sources.explain_read(read, &Selection::default(), &dir);
            let timelines = Timelines::new(all, logged.into_iter().flatten().collect());
            Ok((sources, explanation, timelines))
        });
        let (sources, explanation, timelines) = read?;
        let rest = rest.max(if has_far_hosts { FAR_REST } else { MIN_REST });
        let (was_live, due_at) = (job.is_live(), Instant::now() + rest);
        Ok(Self { explanation, timelines, sources, was_live, due_at })
    }

    /// Whether another reading is due. A whole job may have come and gone since one that saw none.
    pub fn is_stale(&self, job: &Snapshot) -> bool {
        job.is_live() != self.was_live || Instant::now() >= self.due_at
    }

    /// The samples in each list of windows.
    pub fn calls(&self, lists: &[Vec<Window>]) -> Vec<Calls> {
        self.sources.calls(lists)
    }
}
