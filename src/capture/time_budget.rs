//! How long a dump or an operator check may hold a rank. Pure: time comes in from outside.
//!
//! Other ranks wait through all that holds this one between two collectives, however many steps
//! that is. Where in a step a collective ran is not known, so each account is renewed at the end of
//! that step, and the shares below leave room for what came after the collective.

use std::time::Duration;

/// For one step, in any job.
const PER_STEP: Duration = Duration::from_secs(60);
/// Of the timeout, between two of this rank's collectives, for all the ranks that record.
const SHARE_BETWEEN_ANY: f64 = 0.25;
/// Of the timeout, between two collectives of the whole job. A group may run far ahead of another.
const SHARE_BETWEEN_FULL: f64 = 0.5;
/// The stages of a pipeline delay each other in turn. Beyond this many, ranks work side by side.
const MAX_STAGES: u32 = 16;
/// A slow host's speed at copying or measuring a tensor, which cannot be stopped halfway.
const BYTES_PER_SECOND: f64 = 500e6;

/// What holds the job, in the order in which it is given up.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Work {
    /// Tensors' files and checksums, and saved calls.
    Values,
    /// A dump's entries with their statistics, and a check's reports.
    Entries,
    /// The hooks themselves, which count what is shed.
    Hooks,
}

impl Work {
    /// The share of the budget after which there is no more of it.
    fn share(self) -> f64 {
        match self {
            Self::Values => 0.5,
            Self::Entries => 0.8,
            Self::Hooks => 1.0,
        }
    }
}

/// How many collectives a rank has run. Only a change in either number has a meaning.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct CollectiveCounts {
    /// In all of its groups.
    pub any: u64,
    /// In those that have every rank of the job.
    pub full: u64,
}

#[derive(Debug, Default)]
pub struct TimeBudget {
    /// The shortest timeout of the job's collectives, and how many ranks record.
    peers: Option<(Duration, u32)>,
    counts: CollectiveCounts,
    spent: Duration,
    /// How many calls of ours are holding the job, and since when some have.
    holds: (usize, Duration),
    /// What had been spent when each account was last renewed.
    at_step: Duration,
    at_any: Duration,
    at_full: Duration,
}

impl TimeBudget {
    /// Takes the timeout of the job's collectives, if it has any, and the number of ranks that record.
    pub fn set_peers(&mut self, timeout: Option<Duration>, ranks: u32) {
        self.peers = timeout.map(|timeout| (timeout, ranks.clamp(1, MAX_STAGES)));
    }

    pub fn begin_step(&mut self, counts: CollectiveCounts, now: Duration) {
        let (spent, is_alone) = (self.spent(now), self.peers.is_none());
        self.at_step = spent;
        if is_alone || counts.any != self.counts.any {
            self.at_any = spent;
        }
        if is_alone || counts.full != self.counts.full {
            self.at_full = spent;
        }
        self.counts = counts;
    }

    /// Holds that overlap, on one thread or several, count once.
    pub fn begin_hold(&mut self, now: Duration) {
        self.spent = self.spent(now);
        self.holds = (self.holds.0 + 1, now);
    }

    pub fn end_hold(&mut self, now: Duration) {
        self.spent = self.spent(now);
        self.holds = (self.holds.0.saturating_sub(1), now);
    }

    /// Adds time that no hold covers.
    pub fn charge(&mut self, time: Duration) {
        self.spent += time;
    }

    /// For how much longer `work` may hold the job.
    pub fn left(&self, work: Work, now: Duration) -> Duration {
        let spent = self.spent(now);
        let left = |limit: Duration, since: Duration| {
            limit.mul_f64(work.share()).saturating_sub(spent.saturating_sub(since))
        };
        let in_step = left(PER_STEP, self.at_step);
        let Some((timeout, stages)) = self.peers else { return in_step };
        in_step
            .min(left(timeout.mul_f64(SHARE_BETWEEN_ANY) / stages, self.at_any))
            .min(left(timeout.mul_f64(SHARE_BETWEEN_FULL), self.at_full))
    }

    /// How many bytes of tensors there is still time to read for `work`.
    pub fn readable_bytes(&self, work: Work, now: Duration) -> usize {
        (self.left(work, now).as_secs_f64() * BYTES_PER_SECOND) as usize
    }

    /// For how long the job may wait for the files once the recording is over, if it has peers.
    pub fn closing(&self) -> Option<Duration> {
        self.peers.map(|(timeout, _)| timeout.mul_f64(SHARE_BETWEEN_ANY))
    }

    fn spent(&self, now: Duration) -> Duration {
        match self.holds {
            (0, _) => self.spent,
            (_, since) => self.spent + now.saturating_sub(since),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);
    const TIMEOUT: Duration = Duration::from_secs(40);

    /// A rank whose work takes all the time that it is given.
    #[derive(Default)]
    struct Rank {
        budget: TimeBudget,
        now: Duration,
    }

    impl Rank {
        fn among(ranks: u32) -> Self {
            let mut rank = Self::default();
            rank.budget.set_peers(Some(TIMEOUT), ranks);
            rank
        }

        fn work(&mut self, work: Work) -> Duration {
            let time = self.budget.left(work, self.now);
            self.budget.begin_hold(self.now);
            self.now += time;
            self.budget.end_hold(self.now);
            time
        }

        fn step(&mut self, any: u64, full: u64) -> Duration {
            self.budget.begin_step(CollectiveCounts { any, full }, self.now);
            self.work(Work::Hooks)
        }
    }

    #[test]
    fn values_go_first_and_hooks_last_and_each_step_of_a_lone_rank_starts_anew() {
        let mut rank = Rank::default();
        let order = [Work::Values, Work::Values, Work::Entries, Work::Hooks, Work::Hooks];
        assert_eq!(order.map(|work| rank.work(work).as_secs()), [30, 0, 18, 12, 0]);
        assert_eq!(rank.budget.readable_bytes(Work::Entries, rank.now), 0);
        assert_eq!(rank.step(0, 0), PER_STEP);
        assert_eq!(rank.budget.closing(), None);
    }

    #[test]
    fn steps_without_a_collective_share_one_budget() {
        let mut rank = Rank::among(1);
        assert_eq!([0, 0, 0, 1, 1, 2].map(|it| rank.step(it, it).as_secs()), [10, 0, 0, 10, 0, 10]);
    }

    #[test]
    fn collectives_of_a_part_of_the_job_do_not_excuse_it_to_the_rest() {
        let mut rank = Rank::among(1);
        assert_eq!([1, 2, 3, 4].map(|any| rank.step(any, 0).as_secs()), [10, 10, 0, 0]);
        assert_eq!(rank.step(5, 1), 10 * SECOND);
    }

    #[test]
    fn the_stages_of_a_pipeline_stay_within_the_timeout_together() {
        for stages in [2, 16, 48] {
            assert!(Rank::among(stages).step(1, 1) * stages < TIMEOUT);
        }
        assert_eq!(Rank::among(4096).step(1, 1), Rank::among(16).step(1, 1));
    }

    #[test]
    fn a_group_that_is_made_within_a_step_counts_what_that_has_spent() {
        let mut rank = Rank::default();
        rank.step(0, 0);
        rank.budget.begin_step(CollectiveCounts::default(), rank.now);
        rank.budget.charge(7 * SECOND);
        rank.budget.set_peers(Some(TIMEOUT), 1);
        assert_eq!([Work::Values, Work::Hooks].map(|it| rank.work(it).as_secs()), [0, 3]);
    }

    #[test]
    fn holds_count_while_they_last_and_once_where_they_overlap() {
        let mut budget = TimeBudget::default();
        budget.begin_hold(SECOND);
        budget.begin_hold(2 * SECOND);
        budget.end_hold(3 * SECOND);
        assert_eq!(budget.left(Work::Hooks, 4 * SECOND), 57 * SECOND);
        budget.end_hold(5 * SECOND);
        assert_eq!(budget.left(Work::Hooks, 50 * SECOND), 56 * SECOND);
    }
}
