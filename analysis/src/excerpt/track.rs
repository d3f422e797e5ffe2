//! One process's history without its samples, small enough to hold for each rank of a large job.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};

use super::last_step::LastStep;
use super::tables::Tables;
use crate::history::{EventKind, History, Identity, Process, Span, Symbols, TextId, Window};

/// One process, for as long as its step numbers rise.
#[derive(Debug)]
pub struct Track {
    pub identity: Identity,
    /// Counted from 1, as findings count them.
    pub attempt: usize,
    /// Whether the process has no later track.
    is_last: bool,
    /// From the start of the process.
    wall_us: Range<u64>,
    selected: RangeInclusive<u64>,
    /// The steps that it has ended, and the one after them.
    steps: RangeInclusive<u64>,
    names: BTreeMap<TextId, String>,
    /// Its spans as a file has them, which takes a fraction of the memory. None if it is not wanted.
    packed: Option<Vec<u8>>,
}

impl Track {
    /// Those of one host. A rank that is not wanted keeps only what is needed to count attempts.
    pub fn all_in(history: History, is_wanted: impl Fn(u32) -> bool) -> Vec<Self> {
        let mut tracks = Vec::<Self>::new();
        for mut process in history.processes.into_iter().filter(Process::is_rank) {
            for span in &mut process.spans {
                span.samples = Vec::new();
                span.usage = span.usage.iter().filter(|it| !it.0.is_counter()).collect();
            }
            let (identity, mut began_us) = (&process.identity, 0);
            for run in process.spans.chunk_by(|a, b| a.next_step() <= b.first_step) {
                if run.len() == process.spans.len() || run.iter().any(|it| it.steps > 0) {
                    let is_wanted = is_wanted(identity.rank);
                    let track = Self::new(identity, began_us, run, &history.symbols, is_wanted);
                    began_us = track.wall_us.end;
                    tracks.push(track);
                }
            }
            let last = tracks.last_mut().filter(|it| it.identity.token == identity.token);
            last.into_iter().for_each(|it| it.is_last = true);
        }
        tracks
    }

    fn new(
        identity: &Identity,
        began_us: u64,
        spans: &[Span],
        symbols: &Symbols,
        is_wanted: bool,
    ) -> Self {
        let next = spans.last().map_or(0, Span::next_step);
        let mut names = BTreeMap::new();
        for number in spans.iter().flat_map(|it| &it.numbers) {
            names.entry(number.name).or_insert_with(|| symbols.text(number.name).to_owned());
        }
        Self {
            identity: identity.clone(),
            attempt: 1,
            is_last: false,
            wall_us: began_us..spans.last().map_or(0, Span::end_us),
            selected: 0..=u64::MAX,
            steps: spans.iter().find(|it| it.steps > 0).map_or(next, |it| it.first_step)..=next,
            names,
            packed: is_wanted.then(|| postcard::to_stdvec(spans).unwrap_or_default()),
        }
    }

    pub fn rank(&self) -> u32 {
        self.identity.rank
    }

    /// When it began and when it was last recorded, by its host's clock.
    pub fn unix_us(&self) -> Range<u64> {
        let unix = |us| self.identity.started_unix_us.saturating_add(us);
        unix(self.wall_us.start)..unix(self.wall_us.end)
    }

    /// The selected steps that it has ended.
    pub fn ended_steps(&self) -> Range<u64> {
        let end = self.selected.end().saturating_add(1).min(*self.steps.end());
        *self.steps.start().max(self.selected.start())..end
    }

    /// From the first to the last of those, over `tracks`, if there are any.
    pub fn steps_of_all(tracks: &[Self]) -> Option<Range<u64>> {
        let ended = tracks.iter().map(Self::ended_steps).filter(|it| !it.is_empty());
        ended.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))
    }

    /// The selected steps that are kept in full, less those that a capture or a pause was in, each
    /// with its microseconds.
    pub fn undisturbed_steps(&self) -> Vec<(u64, u64)> {
        let spans = self.spans();
        let ours = spans.iter().flat_map(|it| &it.events);
        let ours =
            ours.filter(|it| matches!(it.kind, EventKind::Capture { .. } | EventKind::Pause));
        let ours = Vec::from_iter(ours.map(|it| it.first_step..=it.last_step));
        let is_kept =
            |step| self.selected.contains(&step) && !ours.iter().any(|it| it.contains(&step));
        spans.iter().flat_map(Span::step_times).filter(|&(step, _)| is_kept(step)).collect()
    }

    /// Where its samples are.
    pub fn window(&self) -> Window {
        let (wall_us, steps) = (self.wall_us.clone(), self.selected.clone());
        Window { rank: self.rank(), token: self.identity.token, wall_us, steps }
    }

    pub fn tables(&self) -> Tables<'_> {
        Tables::new(&self.spans(), &self.selected, &self.names)
    }

    pub fn last_step(&self) -> LastStep {
        let identity = self.is_last.then_some(&self.identity);
        let open = self.spans().pop().filter(|it| self.selected.contains(&it.next_step()));
        LastStep::new(identity, open, self.identity.started_unix_us)
    }

    pub(super) fn number_names(&self) -> impl Iterator<Item = &str> {
        self.names.values().map(String::as_str)
    }

    pub(super) fn spans(&self) -> Vec<Span> {
        self.packed.as_ref().and_then(|it| postcard::from_bytes(it).ok()).unwrap_or_default()
    }

    /// Narrows it to those of `steps` that ended after a moment. Returns whether anything is left.
    pub(super) fn select(
        &mut self,
        steps: Option<RangeInclusive<u64>>,
        since_unix_us: Option<u64>,
    ) -> bool {
        let (mut first, last) = steps.map_or((0, u64::MAX), RangeInclusive::into_inner);
        if let Some(unix_us) = since_unix_us.filter(|&it| it > self.unix_us().start) {
            let us = unix_us - self.identity.started_unix_us;
            let Some(span) = self.spans().into_iter().find(|it| it.end_us() >= us) else {
                return false;
            };
            first = first.max(step_at(&span, us));
        }
        self.selected = first..=last;
        self.packed.is_some() && first.max(*self.steps.start()) <= last.min(*self.steps.end())
    }
}

/// The step under way at `us`. Steps that are rolled up are taken to be equally long.
fn step_at(span: &Span, us: u64) -> u64 {
    let (into_us, mut passed_us) = (us.saturating_sub(span.start_us), 0u64);
    let timed = span.step_times().find(|&(_, time_us)| {
        passed_us = passed_us.saturating_add(time_us);
        passed_us >= into_us
    });
    let passed = span.steps as f64 * into_us as f64 / span.wall_us.max(1) as f64;
    timed.map_or(span.first_step.saturating_add(passed as u64), |it| it.0)
}
