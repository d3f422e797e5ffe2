//! The part of a history that someone asked to see: its [`Tables`], [`Chart`]s and [`Calls`].

mod calls;
mod chart;
mod last_step;
mod tables;
mod track;

use std::collections::{BTreeMap, BTreeSet};

pub use self::calls::{Calls, Group};
pub use self::chart::{Chart, Column};
pub use self::last_step::LastStep;
pub use self::tables::Tables;
pub use self::track::Track;
use crate::explain::{Selection, attempt_indices};
use crate::history::RECENT_STEPS;

/// The tracks that have any of the selected steps, by attempt and then by rank.
#[derive(Debug, Default)]
pub struct Excerpt {
    pub tracks: Vec<Track>,
}

impl Excerpt {
    /// `tracks` are all of the job's, since its attempts are counted from them.
    pub fn new(mut tracks: Vec<Track>, selection: &Selection) -> Self {
        tracks.sort_by_key(|it| it.unix_us().start);
        let indices = attempt_indices(&Vec::from_iter(tracks.iter().map(Track::rank)));
        tracks.iter_mut().zip(indices).for_each(|(track, index)| track.attempt = index + 1);
        tracks.sort_by_key(|it| (it.attempt, it.rank()));

        // Each rank counts back from its own end, since hosts' clocks need not agree.
        let last = tracks.chunk_by(|a, b| a.attempt == b.attempt).next_back().unwrap_or_default();
        let ends_us = BTreeMap::from_iter(last.iter().map(|it| (it.rank(), it.unix_us().end)));
        let job_end_us = ends_us.values().copied().max().unwrap_or_default();
        tracks.retain_mut(|track| {
            let end_us = ends_us.get(&track.rank()).copied().unwrap_or(job_end_us);
            let length_us = selection.since.and_then(|it| u64::try_from(it.as_micros()).ok());
            track.select(selection.steps.clone(), length_us.map(|us| end_us.saturating_sub(us)))
        });
        Self { tracks }
    }

    /// Narrows it to the last attempt's ended steps that are kept in full, less its first few.
    pub fn keep_latest_steps(&mut self, skipped: u64) {
        let last = self.tracks.last().map(|it| it.attempt);
        self.tracks.retain(|it| Some(it.attempt) == last);
        let steps = Track::steps_of_all(&self.tracks).unwrap_or_default();
        let first = (steps.start + skipped).max(steps.end.saturating_sub(RECENT_STEPS));
        self.tracks.retain_mut(|it| it.select(Some(first..=steps.end.saturating_sub(1)), None));
    }

    /// The tracks of each attempt, oldest first.
    pub fn attempts(&self) -> impl Iterator<Item = &[Track]> {
        self.tracks.chunk_by(|a, b| a.attempt == b.attempt)
    }

    pub fn ranks(&self) -> BTreeSet<u32> {
        self.tracks.iter().map(Track::rank).collect()
    }

    /// The names of the numbers that were logged.
    pub fn number_names(&self) -> BTreeSet<&str> {
        self.tracks.iter().flat_map(Track::number_names).collect()
    }
}

#[cfg(test)]
mod tests;
