//! How long the job may be held for the reference. Time comes in from outside.

use std::time::{Duration, Instant};

use crate::Dropped;

/// The bounds on what a reference can cost a job.
#[derive(Debug, Clone, Copy)]
pub struct Timeouts {
    /// A link that is silent for this long is lost, and so is a reference that has none.
    pub absence: Duration,
    /// A reference that owes verdicts and gives none for this long is not waited for. No one call
    /// is held for longer.
    pub verdict: Duration,
    /// How long calls are held in all.
    pub holding: Duration,
    /// How long closing takes.
    pub closing: Duration,
}

impl Default for Timeouts {
    fn default() -> Self {
        let [absence, verdict, holding, closing] = [3, 10, 120, 60].map(Duration::from_secs);
        Self { absence, verdict, holding, closing }
    }
}

#[derive(Debug)]
pub struct Backpressure {
    timeouts: Timeouts,
    /// Since when there has been no link, and why.
    unlinked: Option<(Instant, Dropped)>,
    /// When a verdict last came, or one came to be owed.
    progress: Instant,
    held: Duration,
}

/// Until when to wait, or why not to.
pub type Wait = Result<Instant, Dropped>;

impl Backpressure {
    pub fn new(timeouts: Timeouts, now: Instant) -> Self {
        let unlinked = Some((now, Dropped::Unreachable));
        Self { timeouts, unlinked, progress: now, held: Duration::ZERO }
    }

    pub fn linked(&mut self) {
        self.unlinked = None;
    }

    pub fn unlinked(&mut self, reason: Dropped, now: Instant) {
        self.unlinked = Some((self.unlinked.map_or(now, |(since, _)| since), reason));
    }

    pub fn progressed(&mut self, now: Instant) {
        self.progress = now;
    }

    pub fn held(&mut self, time: Duration) {
        self.held += time;
    }

    /// Why every call is dropped at once, if the reference is lost.
    pub fn lost(&self, now: Instant) -> Option<Dropped> {
        self.unlinked.filter(|(since, _)| now >= *since + self.timeouts.absence).map(|it| it.1)
    }

    /// For a call that has found no room `since` then, and whose sender has a `limit` of its own.
    pub fn wait_for_room(&self, since: Instant, limit: Duration, now: Instant) -> Wait {
        let left = self.timeouts.holding.saturating_sub(self.held);
        self.wait((since + self.timeouts.verdict.min(limit)).min(now + left), now)
    }

    /// For the last verdicts of a client that has been closing `since` then.
    pub fn wait_for_rest(&self, since: Instant, limit: Duration, now: Instant) -> Wait {
        self.wait(since + self.timeouts.closing.min(limit), now)
    }

    fn wait(&self, at_most: Instant, now: Instant) -> Wait {
        let lost = self.unlinked.map(|(since, reason)| (since + self.timeouts.absence, reason));
        let stuck = (self.progress + self.timeouts.verdict, Dropped::Stuck);
        let mut until = at_most;
        for (end, reason) in lost.into_iter().chain([stuck, (at_most, Dropped::Slow)]) {
            if now >= end {
                return Err(reason);
            }
            until = until.min(end);
        }
        Ok(until)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ANY: Duration = Duration::MAX;

    fn backpressure() -> (Backpressure, impl Fn(u64) -> Instant) {
        let start = Instant::now();
        (Backpressure::new(Timeouts::default(), start), move |seconds| {
            start + Duration::from_secs(seconds)
        })
    }

    #[test]
    fn an_absent_reference_is_waited_for_once_and_again_only_when_it_was_back() {
        let (mut backpressure, at) = backpressure();
        assert_eq!(backpressure.wait_for_room(at(1), ANY, at(1)), Ok(at(3)));
        backpressure.unlinked(Dropped::Handshake, at(2));
        assert_eq!(
            (backpressure.lost(at(2)), backpressure.lost(at(3))),
            (None, Some(Dropped::Handshake))
        );
        assert_eq!(backpressure.wait_for_rest(at(4), ANY, at(4)), Err(Dropped::Handshake));

        backpressure.linked();
        backpressure.unlinked(Dropped::Unreachable, at(5));
        assert_eq!(backpressure.wait_for_room(at(5), ANY, at(5)), Ok(at(8)));
    }

    #[test]
    fn a_stuck_reference_is_waited_for_once_however_often_it_connects() {
        let (mut backpressure, at) = backpressure();
        backpressure.linked();
        assert_eq!(backpressure.wait_for_room(at(1), ANY, at(1)), Ok(at(10)));
        backpressure.unlinked(Dropped::Unreachable, at(11));
        backpressure.linked();
        assert_eq!(backpressure.wait_for_room(at(12), ANY, at(12)), Err(Dropped::Stuck));
        backpressure.progressed(at(13));
        assert_eq!(backpressure.wait_for_room(at(13), ANY, at(13)), Ok(at(23)));
    }

    #[test]
    fn a_slow_reference_is_waited_for_within_bounds_on_a_call_on_all_and_on_closing() {
        let (mut backpressure, at) = backpressure();
        backpressure.linked();
        backpressure.progressed(at(100));
        assert_eq!(backpressure.wait_for_room(at(90), ANY, at(100)), Err(Dropped::Slow));
        backpressure.held(Duration::from_secs(118));
        assert_eq!(backpressure.wait_for_room(at(100), ANY, at(100)), Ok(at(102)));
        backpressure.held(Duration::from_secs(2));
        assert_eq!(backpressure.wait_for_room(at(102), ANY, at(102)), Err(Dropped::Slow));
        assert_eq!(backpressure.wait_for_rest(at(45), ANY, at(102)), Ok(at(105)));
    }

    #[test]
    fn the_senders_own_limit_shortens_each_wait() {
        let (mut backpressure, at) = backpressure();
        backpressure.linked();
        let limit = Duration::from_secs(2);
        assert_eq!(backpressure.wait_for_room(at(1), limit, at(1)), Ok(at(3)));
        assert_eq!(backpressure.wait_for_room(at(1), limit, at(3)), Err(Dropped::Slow));
        assert_eq!(backpressure.wait_for_rest(at(1), limit, at(3)), Err(Dropped::Slow));
    }
}
