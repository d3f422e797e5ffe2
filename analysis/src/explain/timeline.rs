//! One process's steps, for as long as their numbers rise.

use std::ops::Range;
use std::sync::Arc;

use super::last_step::{LastStep, Presence};
use super::memory::{self, Point};
use super::pool::Pool;
use super::stretch::Stretch;
use crate::activity::Setting;
use crate::history::{Event, History, Identity, Limits, Measure, Process, Span, Symbols};

/// How many steps on either side are a step's neighbours.
const NEIGHBOURS: u64 = 30;
/// With fewer on one side, the other decides.
const MIN_NEIGHBOURS: usize = 8;
/// How many steps in a row can be slow steps.
const MAX_BURST: usize = 14;
/// These load, allocate and compile in any job.
const WARM_UP_STEPS: u64 = 3;
/// A step is not slow by less than this.
const MIN_EXCESS_MS: f64 = 50.0;
/// From this excess up, one step is worth telling of.
pub const NOTABLE_MS: f64 = 200.0;

#[derive(Debug)]
pub struct Timeline {
    pub identity: Identity,
    /// Its reader sets this.
    pub presence: Presence,
    /// Whether the process has no later timeline.
    pub(super) is_last: bool,
    pub(super) last_step: LastStep,
    pub(super) symbols: Arc<Symbols>,
    pub(super) setting: Setting,
    /// Each has steps.
    pub(super) stretches: Vec<Stretch>,
    pub(super) events: Vec<Event>,
    pub(super) memory: Vec<Point>,
    /// When the process began, or when its counter was set back, and when it was last recorded.
    pub(super) wall_ms: Range<f64>,
    /// The first step after its warm-up.
    pub(super) warm_step: u64,
    /// In order.
    pub(super) slow_steps: Vec<SlowStep>,
}

/// A step that is far above its neighbours on both sides.
#[derive(Debug, Clone, Copy)]
pub struct SlowStep {
    pub step: u64,
    pub ms: f64,
    pub usual: Usual,
}

/// What some steps took.
#[derive(Debug, Clone, Copy, Default)]
pub struct Usual {
    pub median_ms: f64,
    /// By how much one in ten is above that.
    pub spread_ms: f64,
}

impl SlowStep {
    pub fn excess_ms(&self) -> f64 {
        self.ms - self.usual.median_ms
    }
}

impl Timeline {
    /// Those of one host's processes.
    pub fn all_in(History { symbols, processes }: History) -> Vec<Self> {
        let mut pool = Pool::new(&symbols);
        let runs_jax = symbols.texts().any(|it| it.contains("/jax/_src/"));
        let (symbols, local_ranks) =
            (Arc::new(symbols), processes.iter().filter(|it| it.is_rank()).count());
        let mut timelines: Vec<Self> = Vec::new();
        for mut process in processes.into_iter().filter(Process::is_rank) {
            let ranks = process.identity.world_size.map_or(local_ranks, |it| it as usize).max(1);
            process.spans.iter_mut().for_each(|it| it.numbers = Vec::new());
            process.merge_spans(limits(ranks));
            let Process { identity, spans } = process;
            let uses_device = |it: &Span| it.usage.get(Measure::DeviceReservedBytes) > 0;
            let has_device = runs_jax || spans.iter().any(uses_device);
            let setting = Setting { has_device, has_peers: identity.world_size > Some(1) };
            let mut began_ms = 0.0;
            for run in spans.chunk_by(|a, b| a.next_step() <= b.first_step) {
                let ended_ms = run.last().map_or(0, Span::end_us) as f64 / 1e3;
                let stepped = run.iter().filter(|it| it.steps > 0);
                let mut timeline = Self {
                    identity: identity.clone(),
                    presence: Presence::default(),
                    is_last: false,
                    last_step: run.last().map(|it| LastStep::of(it, &symbols)).unwrap_or_default(),
                    symbols: symbols.clone(),
                    setting,
                    stretches: stepped.map(|it| Stretch::new(it, &mut pool, setting)).collect(),
                    events: Vec::new(),
                    memory: memory::points(run),
                    wall_ms: began_ms..ended_ms,
                    warm_step: 0,
                    slow_steps: Vec::new(),
                };
                if timeline.stretches.is_empty() && spans.iter().any(|it| it.steps > 0) {
                    continue;
                }
                let events = run.iter().flat_map(|it| &it.events);
                events.for_each(|it| it.clone().add_to(&mut timeline.events));
                timeline.stretches.shrink_to_fit();
                timeline.warm_step = timeline.end_of_warm_up();
                timeline.slow_steps = timeline.find_slow_steps();
                timelines.push(timeline);
                began_ms = ended_ms;
            }
            let last = timelines.last_mut().filter(|it| it.identity.token == identity.token);
            last.into_iter().for_each(|it| it.is_last = true);
        }
        timelines
    }

    pub fn rank(&self) -> u32 {
        self.identity.rank
    }

    /// The steps that it has ended.
    pub fn steps(&self) -> Range<u64> {
        let ends = self.stretches.first().zip(self.stretches.last());
        ends.map_or(0..0, |(first, last)| first.first_step..last.next_step())
    }

    /// From its process's start to its last record, if it is that process's last timeline.
    pub fn life_unix_ms(&self) -> Option<Range<f64>> {
        self.is_last.then(|| self.unix_ms(0.0)..self.unix_ms(self.wall_ms.end))
    }

    /// By its host's clock.
    pub(super) fn unix_ms(&self, ms: f64) -> f64 {
        self.identity.started_unix_us as f64 / 1e3 + ms
    }

    /// The stretches that have any of `steps`, each with how many.
    pub(super) fn stretches_of(&self, steps: &Range<u64>) -> impl Iterator<Item = (&Stretch, u64)> {
        let first = self.stretches.partition_point(|it| it.next_step() <= steps.start);
        let overlap = |it: &Stretch| {
            it.next_step().min(steps.end).saturating_sub(it.first_step.max(steps.start))
        };
        self.stretches[first..].iter().map(move |it| (it, overlap(it))).take_while(|it| it.1 > 0)
    }

    /// Each of `steps` with its time. One that is rolled up has the typical time of its stretch.
    pub(super) fn times(&self, steps: &Range<u64>) -> impl Iterator<Item = (u64, f64)> {
        let times = self.stretches_of(steps).flat_map(|(it, count)| {
            let first = it.first_step.max(steps.start);
            let time = |step: u64| {
                it.times_ms.get((step - it.first_step) as usize).unwrap_or(&it.typical_ms)
            };
            (first..first + count).map(move |step| (step, f64::from(*time(step))))
        });
        times.filter(|it| it.1 > 0.0)
    }

    /// The wall time of `count` steps of `stretch`, from `first` on.
    pub(super) fn time_in(stretch: &Stretch, first: u64, count: u64) -> f64 {
        if stretch.times_ms.is_empty() || count == stretch.steps {
            return stretch.wall_ms * count as f64 / stretch.steps as f64;
        }
        let times = stretch.times_ms.iter().skip(first.saturating_sub(stretch.first_step) as usize);
        times.take(count as usize).map(|&it| f64::from(it)).sum()
    }

    /// When `step` began, from the start of the process.
    pub(super) fn start_of(&self, step: u64) -> f64 {
        match self.stretches_of(&(step..u64::MAX)).next() {
            Some((it, _)) => it.start_ms + Self::time_in(it, 0, step.saturating_sub(it.first_step)),
            None => self.stretches.last().map_or(self.wall_ms.end, |it| it.start_ms + it.wall_ms),
        }
    }

    /// Over a few steps, if it has at least `min_count` of them.
    pub(super) fn usual(&self, steps: &Range<u64>, min_count: usize) -> Option<Usual> {
        let mut times = Vec::from_iter(self.times(steps).map(|it| it.1));
        let last = times.len().checked_sub(1).filter(|last| last + 1 >= min_count)?;
        let high_ms = *times.select_nth_unstable_by(last * 9 / 10, f64::total_cmp).1;
        let median_ms = *times.select_nth_unstable_by(last / 2, f64::total_cmp).1;
        // Of steps that are rolled up, only the longest is known, and that may be a lone one.
        let rolled_up = self.stretches_of(steps).filter(|it| it.0.times_ms.is_empty());
        let spreads =
            rolled_up.map(|(it, _)| (it.longest_ms - it.typical_ms).min(it.typical_ms) / 2.0);
        Some(Usual {
            median_ms,
            spread_ms: spreads.map(f64::from).fold(high_ms - median_ms, f64::max),
        })
    }

    fn end_of_warm_up(&self) -> u64 {
        let steps = self.steps();
        let first = steps.start.saturating_add(WARM_UP_STEPS).min(steps.end);
        let later = first..first.saturating_add(2 * NEIGHBOURS);
        let limit_ms = self.usual(&later, 1).map_or(0.0, |it| 1.5 * it.median_ms + MIN_EXCESS_MS);
        let was_slow = self.times(&(first.saturating_sub(1)..first)).all(|it| it.1 > limit_ms);
        self.times(&later).find(|it| !was_slow || it.1 <= limit_ms).map_or(first, |it| it.0)
    }

    fn find_slow_steps(&self) -> Vec<SlowStep> {
        let unusual =
            self.stretches.iter().filter(|it| it.is_unusual && it.first_step >= self.warm_step);
        let (unusual, mut all) = (Vec::from_iter(unusual), Vec::new());
        for burst in unusual.chunk_by(|a, b| a.next_step() == b.first_step) {
            let (first, next) = (burst[0].first_step, burst[burst.len() - 1].next_step());
            let before = first.saturating_sub(NEIGHBOURS).max(self.warm_step)..first;
            let sides = [before, next..next.saturating_add(NEIGHBOURS)];
            let judge = |min_count| {
                let usual = sides.iter().filter_map(|side| self.usual(side, min_count));
                usual.max_by(|a, b| a.median_ms.total_cmp(&b.median_ms))
            };
            let Some(usual) = judge(MIN_NEIGHBOURS).or_else(|| judge(2)) else { continue };
            let steps =
                burst.iter().map(|it| SlowStep { step: it.first_step, ms: it.wall_ms, usual });
            let slow = Vec::from_iter(
                steps.filter(|it| it.excess_ms() >= MIN_EXCESS_MS.max(usual.median_ms / 2.0)),
            );
            // More of them are a slowdown, as are a few from which the job has not come back.
            let is_last = self.steps().end - next < MIN_NEIGHBOURS as u64;
            let has_come_back = !is_last
                || self.usual(&sides[1], 1).is_some_and(|it| it.median_ms < 1.5 * usual.median_ms);
            if slow.len() <= if has_come_back { MAX_BURST } else { 4 } {
                all.extend(slow);
            }
        }
        all
    }

    pub(super) fn as_slow(&self, stretch: &Stretch) -> Option<&SlowStep> {
        let step = stretch.is_unusual.then_some(stretch.first_step)?;
        self.slow_steps
            .binary_search_by_key(&step, |it| it.step)
            .ok()
            .map(|it| &self.slow_steps[it])
    }

    /// Whether `stretch` is a slow step that is told of by itself, and so is left out of averages.
    pub(super) fn is_notable(&self, stretch: &Stretch) -> bool {
        self.as_slow(stretch).is_some_and(|it| it.excess_ms() >= NOTABLE_MS)
    }
}

/// The more ranks a job has, the less is kept of each.
fn limits(ranks: usize) -> Limits {
    Limits {
        timed_steps: u64::MAX,
        unusual_steps: (400_000 / ranks).clamp(400, 10_000),
        windows: (200_000 / ranks as u64).clamp(200, 4_000),
        samples: usize::MAX,
    }
}
