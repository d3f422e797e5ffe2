//! Settling this host's ballots by the one proposal that the store keeps.

use std::collections::BTreeSet;
use std::io;
use std::time::Duration;

use dyn_prof_protocol::id::Id;
use dyn_prof_protocol::status::{RankStatus, State};

use super::Store;
use super::feed::decode;
use crate::segment::{Question, Segment, Tally};

/// How long a message takes to reach another host.
#[derive(Debug, Clone, Copy)]
pub struct Latency {
    /// A call to the store, with the wait for the GIL.
    pub round_trip: Duration,
    /// The interval at which hosts look for requests.
    pub poll: Duration,
}

impl Latency {
    /// How many steps past the next boundary to propose, so that every host hears in time.
    fn lead(self, question: Question, step_ms: Option<f64>) -> u64 {
        /// For a thread that wakes late on a busy host.
        const SLACK: Duration = Duration::from_millis(200);
        // A start follows the request itself, while every host is already watching for a stop.
        let polls = if question == Question::Start { 2 } else { 0 };
        let time = self.poll * polls + self.round_trip * 8 + SLACK;
        step_ms
            .filter(|&ms| ms > 0.0)
            .map_or(1, |ms| (time.as_secs_f64() * 1e3 / ms).ceil() as u64)
            .max(1)
    }
}

/// Proposes a step for each ballot that a rank has opened. With `ask_around`, also takes the start
/// steps that other hosts have decided while these ranks were busy.
pub fn settle(
    store: &mut dyn Store,
    segment: &Segment,
    ranks: &[RankStatus],
    latency: Latency,
    ask_around: bool,
) -> io::Result<()> {
    let open_requests: BTreeSet<&Id> =
        ranks.iter().flat_map(|rank| rank.record.open_ids()).collect();
    for id in open_requests {
        let is_concerned = |rank: &&RankStatus| rank.record.open_ids().any(|open| open == id);
        let concerned = || ranks.iter().filter(is_concerned);
        let awaits_start = concerned().any(|RankStatus { record, .. }| {
            record.status == State::Ready && record.start_step.is_none()
                || record.pause_state.undecided.contains(id)
        });
        for question in [Question::Start, Question::Stop] {
            let (ballot, key) = (segment.ballot(id, question), format!("step/{id}/{question:?}"));
            let winner = match ballot.tally() {
                Tally::Open => {
                    let fastest =
                        segment.ranks().iter().filter(is_concerned).map(|it| it.step).max();
                    let step_ms = concerned().filter_map(|rank| rank.step_ms).reduce(f64::min);
                    let proposal = fastest
                        .unwrap_or(0)
                        .saturating_add(1)
                        .saturating_add(latency.lead(question, step_ms));
                    // Whatever else is there, the ranks must not wait for good.
                    decode(&store.compare_set(&key, b"", proposal.to_string().as_bytes())?)
                        .or(Some(0))
                }
                Tally::Closed if ask_around && awaits_start && question == Question::Start => {
                    store.get(&[key])?.pop().flatten().as_deref().and_then(decode)
                }
                _ => None,
            };
            if let Some(step) = winner {
                ballot.settle(step);
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lead_is_the_steps_that_fit_in_the_latency_and_one_at_least() {
        let latency =
            Latency { round_trip: Duration::from_millis(25), poll: Duration::from_millis(100) };
        assert_eq!(latency.lead(Question::Start, Some(10.0)), 60);
        assert_eq!(latency.lead(Question::Stop, Some(10.0)), 40);
        assert_eq!(latency.lead(Question::Start, Some(5000.0)), 1);
        assert_eq!(latency.lead(Question::Start, None), 1);
    }
}
