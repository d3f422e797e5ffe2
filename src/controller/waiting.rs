//! The requests that wait, and the choice of the one to start.

use std::sync::Arc;
use std::time::Duration;

use dyn_prof_monitor::segment::{Question, Tally};
use dyn_prof_protocol::receipt::Outcome;
use dyn_prof_protocol::request::Start;
use dyn_prof_protocol::status::State;

use super::{Busy, LAG, Now, Peers, QueuedRequest, ScheduleStatus, StopReason};

/// How many steps before a rounded start the ranks begin to agree on it.
const ROUNDING_LEAD: u64 = 8;

#[derive(Debug)]
pub struct Waiting {
    pub queued: Arc<QueuedRequest>,
    /// The start step, if it needs no agreement.
    pub fixed_start: Option<u64>,
    /// The start step that the ranks agreed on.
    pub agreed: Option<u64>,
    /// Whether it is yet to be known that its results have room.
    pub awaits_admission: bool,
    /// Since when nothing but other ranks' exports has held it up.
    held_since: Option<Duration>,
}

impl Waiting {
    pub fn new(queued: Arc<QueuedRequest>) -> Self {
        let fixed_start = match queued.spec.request.start_step {
            Start::At(step) => Some(step),
            Start::Soon | Start::First | Start::Off => None,
        };
        Self { queued, fixed_start, agreed: None, awaits_admission: false, held_since: None }
    }

    pub fn at(queued: Arc<QueuedRequest>, step: u64) -> Self {
        Self { fixed_start: Some(step), ..Self::new(queued) }
    }

    pub fn is_for(&self, rank: u32) -> bool {
        self.queued.spec.request.selects(rank)
    }

    pub fn needs_no_steps(&self, now: Now) -> bool {
        self.fixed_start.is_none() && self.length().is_none() && self.is_due(now)
    }

    pub fn could_start(&self, now: Now) -> bool {
        self.fixed_start.map_or_else(|| self.is_due(now), |step| now.begins(step))
    }

    /// Whether its start is near enough to agree on. Until then it is in no other request's way.
    fn is_due(&self, now: Now) -> bool {
        let spec = &self.queued.spec;
        !self.awaits_admission
            && spec.not_before_ms.is_none_or(|ms| now.wall_time >= Duration::from_millis(ms))
            && spec.rounded(now.step) - now.step <= ROUNDING_LEAD
    }

    pub fn status(&self) -> ScheduleStatus {
        let start_step = self.agreed.or(self.fixed_start);
        ScheduleStatus {
            state: State::Ready,
            start_step,
            stop_step: self.queued.stop_step(
                start_step.zip(self.length()).map(|(start, length)| start.saturating_add(length)),
            ),
            capture: self.agreed.map(|_| self.queued.id.clone()),
        }
    }

    /// Its steps, unless it goes by time.
    fn length(&self) -> Option<u64> {
        let request = &self.queued.spec.request;
        request.duration_ms.is_none().then_some(request.warmup.saturating_add(request.active))
    }

    /// Whether the others are free, or have been exporting for longer than is worth waiting.
    fn peers_allow(&mut self, now: Now, peers: &impl Peers) -> bool {
        match peers.busy(&self.queued) {
            Busy::No => true,
            Busy::Exporting => {
                now.time.saturating_sub(*self.held_since.get_or_insert(now.time)) > LAG.1
            }
            Busy::Capturing => {
                self.held_since = None;
                false
            }
        }
    }
}

/// The request to start at `now.step`, and whether the other ranks start it there too.
pub fn choose(
    queue: &mut [Waiting],
    rank: u32,
    now: Now,
    peers: &impl Peers,
) -> Option<(usize, bool)> {
    let mine = || queue.iter().enumerate().filter(|(_, waiting)| waiting.is_for(rank));
    if let Some((index, _)) = mine()
        .find(|(_, it)| !it.awaits_admission && it.fixed_start.is_some_and(|at| now.begins(at)))
    {
        return Some((index, true));
    }
    let next_fixed_start =
        mine().filter_map(|(_, it)| it.fixed_start).filter(|&it| it > now.step).min();

    // One that other ranks have begun to agree on goes before an older one that they do not share.
    let (index, mut tally) = mine()
        .filter(|(_, waiting)| waiting.fixed_start.is_none())
        .map(|(index, waiting)| (index, peers.tally(&waiting.queued, Question::Start)))
        .filter(|(index, tally)| *tally != Tally::Closed || queue[*index].is_due(now))
        .min_by_key(|(_, tally)| *tally == Tally::Closed)?;
    let waiting = &mut queue[index];

    if tally == Tally::Closed {
        // It can start later, while a request for a step just ahead would be missed.
        let reach = now.step + waiting.length().map_or(LAG.0, |length| length.min(LAG.0)) + 1;
        let would_overlap = next_fixed_start.is_some_and(|step| step <= reach);
        if now.exporting || would_overlap || !waiting.peers_allow(now, peers) {
            return None;
        }
    }
    if !matches!(tally, Tally::Decided(_)) {
        tally = peers.vote(&waiting.queued, Question::Start, now.step);
    }
    let Tally::Decided(earliest) = tally else { return None };
    let agreed = waiting.queued.spec.rounded(earliest);
    waiting.agreed = Some(agreed);
    let is_late = agreed < now.step && !now.begins(agreed);
    let gives_up = (is_late || now.lags(earliest)) && !now.exporting;
    (now.begins(agreed) || gives_up).then_some((index, !gives_up))
}

pub fn passed(start_step: u64, step: u64) -> StopReason {
    let reason = format!(
        "start_step {start_step} has passed: the job is in step {step}; use a later step, or -1"
    );
    StopReason(Outcome::Missed, reason)
}
