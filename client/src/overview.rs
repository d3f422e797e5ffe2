//! A job's status with its latest step times, captures and hits, for a live view.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, SystemTime};

use dyn_prof_monitor::control::CAPTURES;
use dyn_prof_monitor::hits::HitReader;
use dyn_prof_monitor::snapshot::Snapshot;
use dyn_prof_protocol::id::{Id, Token};
use dyn_prof_protocol::receipt::{Outcome, Receipt};
use dyn_prof_protocol::status::JobStatus;
use dyn_prof_protocol::watchpoint::{Duplicates, Hit};

use crate::capture;

const RECENT_CAPTURES: usize = 5;
const RECENT_HITS: usize = 5;

#[derive(Debug, Default)]
pub struct Overview {
    pub job: JobStatus,
    /// For the ranks on this host, oldest first.
    pub step_times: HashMap<Token, Vec<Duration>>,
    /// Newest first.
    pub captures: Vec<RecentCapture>,
    /// Newest first.
    pub hits: Vec<Hit>,
}

/// What a capture's receipts say so far.
#[derive(Debug, Clone)]
pub struct RecentCapture {
    pub id: Id,
    pub outcomes: BTreeMap<Outcome, Vec<u32>>,
    pub steps: Option<(u64, u64)>,
    /// The reason for the worst outcome.
    pub reason: Option<String>,
}

impl RecentCapture {
    pub fn new(id: Id, receipts: &[Receipt]) -> Self {
        let mut outcomes: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for receipt in receipts {
            outcomes.entry(receipt.outcome).or_default().push(receipt.rank);
        }
        let worst = receipts.iter().max_by_key(|it| it.outcome);
        Self {
            id,
            outcomes,
            steps: capture::recorded_steps(receipts),
            reason: worst.and_then(|it| it.reason.clone()),
        }
    }
}

/// Reads a job's [`Overview`] again and again.
pub struct OverviewReader {
    /// What the next overview shows. The caller retakes it.
    pub job: Snapshot,
    /// A large job has too many receipts to read them all each time.
    cached: HashMap<Id, Cached>,
    hit_files: HitReader,
    duplicates: Duplicates,
    hits: Vec<Hit>,
}

struct Cached {
    capture: RecentCapture,
    modified: Option<SystemTime>,
    /// Whether it was read twice with that time. File times are coarse, so once may miss a receipt.
    is_confirmed: bool,
}

impl OverviewReader {
    pub fn new(job: Snapshot) -> Self {
        let (cached, hit_files, duplicates, hits) = Default::default();
        Self { job, cached, hit_files, duplicates, hits }
    }

    pub fn read(&mut self) -> Overview {
        let job = self.job.status();
        let fresh = self.duplicates.sort(self.hit_files.fresh(self.job.control())).into_iter();
        self.hits.splice(..0, fresh.filter(|it| !it.1).map(|(hit, _)| hit).rev());
        self.hits.truncate(RECENT_HITS);
        let (step_times, hits) = (self.job.step_times(), self.hits.clone());
        Overview { step_times, captures: self.recent_captures(&job), hits, job }
    }

    /// Newest first, with those that have no receipt yet.
    fn recent_captures(&mut self, job: &JobStatus) -> Vec<RecentCapture> {
        let control = self.job.control();
        let dir = control.part(CAPTURES).ok();
        let pending = job.ranks.iter().flat_map(|rank| rank.record.pending.iter().cloned());
        let mut ids: Vec<Id> = capture::stored_ids(control).into_iter().chain(pending).collect();
        ids.sort_by(|a, b| b.cmp(a));
        ids.dedup();
        ids.truncate(RECENT_CAPTURES);

        self.cached.retain(|id, _| ids.contains(id));
        let read = |id: Id| {
            let modified = dir.as_ref().and_then(|dir| dir.modified(id.as_str()).ok());
            let cached = match self.cached.remove(&id).filter(|it| it.modified == modified) {
                Some(cached) if cached.is_confirmed => cached,
                earlier => {
                    let capture = RecentCapture::new(id.clone(), &control.receipts(&id));
                    Cached { capture, modified, is_confirmed: earlier.is_some() }
                }
            };
            self.cached.entry(id).or_insert(cached).capture.clone()
        };
        ids.into_iter().map(read).collect()
    }
}
