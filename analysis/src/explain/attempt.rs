//! The processes that ran together, from one start of the job to its end or its restart.

use std::collections::BTreeMap;
use std::ops::Range;

use super::last_step::Presence;
use super::stretch::Stretch;
use super::timeline::Timeline;
use crate::activity::Purpose;
use crate::history::ranks_of;
use crate::parallel;

const RANKS_PER_THREAD: usize = 128;

pub struct Attempt<'a> {
    /// One for each rank that was recorded, in order. It is never empty.
    pub timelines: Vec<&'a Timeline>,
}

impl<'a> Attempt<'a> {
    /// Oldest first.
    pub fn all_of(timelines: &'a [Timeline]) -> Vec<Self> {
        let began = |it: &Timeline| it.unix_ms(it.wall_ms.start);
        let mut by_time = Vec::from_iter(timelines);
        by_time.sort_by(|a, b| began(a).total_cmp(&began(b)));
        let indices = attempt_indices(&Vec::from_iter(by_time.iter().map(|it| it.rank())));

        let mut attempts = Vec::<Self>::new();
        for (timeline, index) in by_time.into_iter().zip(indices) {
            match attempts.get_mut(index) {
                Some(attempt) => attempt.timelines.push(timeline),
                None => attempts.push(Self { timelines: vec![timeline] }),
            }
        }
        attempts.iter_mut().for_each(|it| it.timelines.sort_by_key(|it| it.rank()));
        attempts
    }

    /// The rank whose clock stands for the job's: the first of those that got furthest.
    pub fn lead(&self) -> &'a Timeline {
        let furthest =
            self.timelines.iter().rev().max_by_key(|it| it.steps().end - it.steps().start);
        furthest.unwrap_or(&self.timelines[0])
    }

    /// Its steps after the warm-up.
    pub fn warm_steps(&self) -> Range<u64> {
        let end = self.lead().steps().end;
        self.lead().warm_step.min(end)..end
    }

    /// How many are worth starting to judge it.
    pub fn threads(&self) -> usize {
        parallel::cores().min(1 + self.timelines.len() / RANKS_PER_THREAD)
    }

    pub fn world_size(&self) -> usize {
        let said = self.timelines.iter().filter_map(|it| it.identity.world_size).max();
        self.timelines.len().max(said.unwrap_or(0) as usize)
    }

    pub fn timeline_of(&self, rank: u32) -> Option<&'a Timeline> {
        let index = self.timelines.binary_search_by_key(&rank, |it| it.rank()).ok()?;
        Some(self.timelines[index])
    }

    /// Those that have no history.
    pub fn absent_ranks(&self) -> impl Iterator<Item = u32> {
        let size = Some(self.world_size()).filter(|&it| it > self.timelines.len()).unwrap_or(0);
        ranks_of(size).filter(|&rank| self.timeline_of(rank).is_none())
    }

    pub fn is_alive(&self) -> bool {
        self.timelines
            .iter()
            .any(|it| it.is_last && it.presence == Presence::Alive && !it.identity.has_left)
    }

    /// The time since its last checkpoint, or since its start, which is lost if it dies.
    pub fn unsaved_ms(&self) -> f64 {
        let is_checkpoint =
            |it: &&Stretch| it.shares.iter().any(|it| it.purpose == Some(Purpose::Checkpoint));
        let saved = self.timelines.iter().filter_map(|it| it.stretches.iter().rfind(is_checkpoint));
        let lead = self.lead();
        lead.wall_ms.end
            - saved
                .map(Stretch::next_step)
                .max()
                .map_or(lead.wall_ms.start, |step| lead.start_of(step))
    }

    /// How many ranks it has, if all were recorded in `step`.
    pub fn ranks_if_all_seen(&self, step: u64) -> Option<usize> {
        let steps = step..step.saturating_add(1);
        let seen = self.timelines.iter().filter(|it| it.stretches_of(&steps).next().is_some());
        Some(seen.count()).filter(|&count| count == self.world_size())
    }
}

/// The attempt that each start of a rank belongs to. `ranks` has them in order of time.
pub fn attempt_indices(ranks: &[u32]) -> Vec<usize> {
    let mut counts: BTreeMap<u32, usize> = BTreeMap::new();
    ranks.iter().for_each(|&rank| *counts.entry(rank).or_default() += 1);
    // Then no two hosts' clocks need to agree.
    let restarted_alike = counts.values().min() == counts.values().max();

    let (mut latest, mut next) = (0, BTreeMap::<u32, usize>::new());
    let place = |&rank: &u32| {
        let next = next.entry(rank).or_default();
        let index = if restarted_alike { *next } else { latest.max(*next) };
        (*next, latest) = (index + 1, latest.max(index));
        index
    };
    ranks.iter().map(place).collect()
}
