//! The view's dealings with the job: looking at it, and asking it for a capture.

use std::collections::HashMap;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, SystemTime};

use dyn_prof_monitor::control::CAPTURES;
use dyn_prof_monitor::hits::HitReader;
use dyn_prof_monitor::snapshot::Snapshot;
use dyn_prof_protocol::id::Id;
use dyn_prof_protocol::request::{ParsedRequest, Request, Start};
use dyn_prof_protocol::status::JobStatus;
use dyn_prof_protocol::watchpoint::{Echoes, Hit};

use super::model::{Look, News, RecentCapture};
use crate::exchange::Capture;
use crate::failure::Result;
use crate::view::words;

const REFRESH: Duration = Duration::from_millis(500);
const RECENT_CAPTURES: usize = 5;
const RECENT_HITS: usize = 5;
const PROFILED_STEPS: u64 = 3;
/// How long the view stands still to see a request taken.
const HANDOVER: Duration = Duration::from_millis(500);

pub struct Watcher {
    job: Snapshot,
    /// A large job has too many receipts to read them all at each look.
    known: HashMap<Id, Known>,
    hit_files: HitReader,
    echoes: Echoes,
    hits: Vec<Hit>,
}

struct Known {
    capture: RecentCapture,
    modified: Option<SystemTime>,
    /// Whether it was read twice with that time. File times are coarse, so once may miss a receipt.
    is_confirmed: bool,
}

impl Watcher {
    pub fn new(job: Snapshot) -> Self {
        Self {
            job,
            known: HashMap::new(),
            hit_files: HitReader::default(),
            echoes: Echoes::default(),
            hits: Vec::new(),
        }
    }

    /// Sends looks to `news`, and makes a capture for each of `profiles`, until the view ends.
    pub fn run(mut self, profiles: &Receiver<()>, news: &Sender<News>) {
        loop {
            match profiles.recv_timeout(REFRESH) {
                Ok(()) => {
                    let notice = self.profile().unwrap_or_else(|error| format!("error: {error}"));
                    let _ = news.send(News::Notice(notice));
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            self.job = self.job.retake();
            let _ = news.send(News::Look(Box::new(self.look())));
        }
    }

    pub fn look(&mut self) -> Look {
        let job = self.job.status();
        let fresh = self.echoes.sort(self.hit_files.fresh(self.job.control())).into_iter();
        self.hits.splice(..0, fresh.filter(|it| !it.1).map(|(hit, _)| hit).rev());
        self.hits.truncate(RECENT_HITS);
        let (step_times, hits) = (self.job.step_times(), self.hits.clone());
        Look { step_times, captures: self.recent_captures(&job), hits, job }
    }

    fn profile(&self) -> Result<String> {
        crate::jobs::require_live(&self.job)?;
        let mut request = Request::default();
        (request.start_step, request.active) = (Start::Soon, PROFILED_STEPS);
        let meaning = words::request(&request);
        let mut capture =
            Capture::request(&self.job, ParsedRequest { request, warnings: Vec::new() })?;
        capture.wait_until_heard(HANDOVER);
        Ok(format!("asked for {meaning}"))
    }

    /// Newest first, with those that have no receipt yet.
    fn recent_captures(&mut self, job: &JobStatus) -> Vec<RecentCapture> {
        let control = self.job.control();
        let dir = control.part(CAPTURES).ok();
        let names = dir.iter().flat_map(|dir| dir.names().unwrap_or_default());
        let owed = job.ranks.iter().flat_map(|rank| rank.record.owes.iter().cloned());
        let mut ids: Vec<Id> = names.filter_map(|name| name.parse().ok()).chain(owed).collect();
        ids.sort_by(|a, b| b.cmp(a));
        ids.dedup();
        ids.truncate(RECENT_CAPTURES);

        self.known.retain(|id, _| ids.contains(id));
        let read = |id: Id| {
            let modified = dir.as_ref().and_then(|dir| dir.modified(id.as_str()).ok());
            let known = match self.known.remove(&id).filter(|it| it.modified == modified) {
                Some(known) if known.is_confirmed => known,
                earlier => {
                    let capture = RecentCapture::new(id.clone(), &control.receipts(&id));
                    Known { capture, modified, is_confirmed: earlier.is_some() }
                }
            };
            self.known.entry(id).or_insert(known).capture.clone()
        };
        ids.into_iter().map(read).collect()
    }
}
