//! Which of a host's ranks, if any, is at fault for a run of slow steps. Pure.

use std::collections::BTreeSet;
use std::ops::Range;

use dyn_prof_analysis::explain::{Timeline, ranks_at_fault};
use dyn_prof_analysis::history::{History, Process, Span, Times};
use dyn_prof_protocol::id::Token;

use super::slow_steps::START_UP;

/// A rank that is late at the end of a step keeps the others waiting up to this many steps later.
const ECHO_STEPS: u64 = 2;
/// A shorter delay may fall between two samples, so that a wait is taken for what came before it.
const SAMPLED_MS: f64 = 200.0;

/// A rank that kept the others waiting.
#[derive(Debug, Clone, PartialEq)]
pub struct Fault {
    pub rank: u32,
    /// The last of its own slow steps.
    pub step: u64,
    /// The times of its steps up to that one.
    pub step_ms: Vec<f64>,
}

/// `live` are the host's processes with their ranks, and `run` was slow on one of them.
pub fn find(mut history: History, live: &[(Token, u32)], run: &Range<u64>) -> Option<Fault> {
    let ranks_here = BTreeSet::from_iter(live.iter().map(|it| it.1)).len() as u32;
    let said = history.processes.iter().filter_map(|it| it.identity.world_size);
    let world_size = said.fold(ranks_here, u32::max);
    // One that is left out counts as unseen, and not as one whose steps were ordinary.
    history.processes.retain_mut(|process| {
        process.identity.world_size = Some(world_size);
        keep_latest_count(process);
        end_open_step(process);
        live.iter().any(|it| it.0 == process.identity.token)
            && process.spans.last().is_some_and(|it| it.next_step() >= run.end)
    });
    let steps = run.start.saturating_sub(ECHO_STEPS)..run.end;
    let is_slow = |it: &Span| it.is_unusual && steps.contains(&it.first_step);
    let slow = history.processes.iter().filter(|it| it.spans.iter().any(is_slow));
    let suspects = Vec::from_iter(slow.filter_map(|it| own_run(it, run)));
    let is_all_seen = history.processes.len() == world_size as usize;

    let named = ranks_at_fault(&Timeline::all_in(history), steps);
    let stands_alone = is_all_seen && named.len() == 1;
    let found = suspects.into_iter().filter(|(fault, excess_ms)| {
        named.contains(&fault.rank) && (*excess_ms >= SAMPLED_MS || stands_alone)
    });
    found.map(|it| it.0).min_by_key(|it| (it.step, it.rank))
}

/// Forgets the steps from before the counter was last set back.
fn keep_latest_count(Process { spans, .. }: &mut Process) {
    let counts = spans.chunk_by(|a, b| a.next_step() <= b.first_step);
    let earlier = spans.len() - counts.last().map_or(0, <[_]>::len);
    spans.drain(..earlier);
}

/// A rank may still be in its slow step, and the rule judges only those that have ended.
fn end_open_step(Process { spans, .. }: &mut Process) {
    if let Some(open) = spans.last_mut().filter(|it| it.steps == 0) {
        (open.steps, open.times) = (1, Times::Each(vec![open.wall_us]));
    }
}

/// The slowest steps of `process` that `run` can be an echo of, and by how much they were slow.
fn own_run(process: &Process, run: &Range<u64>) -> Option<(Fault, f64)> {
    let count = (run.end - run.start) as usize;
    let first = run.start.saturating_sub(ECHO_STEPS + START_UP as u64);
    let times = process.spans.iter().flat_map(Span::step_times);
    let times = Vec::from_iter(times.filter(|it| (first..run.end).contains(&it.0)));
    let total_us = |end: usize| {
        let slow = &times[end.saturating_sub(count)..end];
        slow.iter().fold(0u64, |sum, it| sum.saturating_add(it.1))
    };
    let ends = times.len().saturating_sub(ECHO_STEPS as usize)..=times.len();
    let end = ends.max_by_key(|&end| total_us(end))?;
    let shown = &times[end.saturating_sub(START_UP + count)..end];

    let mut usual_us = Vec::from_iter(shown.iter().rev().skip(count).map(|it| it.1));
    usual_us.sort_unstable();
    let excess_us = total_us(end) as f64 - *usual_us.get(usual_us.len() / 2)? as f64 * count as f64;
    let step_ms = shown.iter().map(|it| it.1 as f64 / 1e3).collect();
    Some((Fault { rank: process.identity.rank, step: shown.last()?.0, step_ms }, excess_us / 1e3))
}

#[cfg(test)]
mod tests {
    use dyn_prof_analysis::history::State::{self, Lock, Sleep};
    use dyn_prof_analysis::history::{Identity, Sample, StackId};

    use super::*;

    /// A rank of two whose steps take 10 ms, up to `last`. From step 30 on they are `slow`.
    fn rank(rank: u32, slow: &[(u64, State)], last: u64) -> Process {
        let mut start_us = 0;
        let span = |step: u64| {
            let planted = step.checked_sub(30).and_then(|index| slow.get(index as usize));
            let (ms, state) = planted.copied().unwrap_or((10, State::Running));
            let us = ms * 1000;
            start_us += us;
            Span {
                first_step: step,
                steps: 1,
                start_us: start_us - us,
                wall_us: us,
                is_unusual: ms > 40,
                times: Times::Each(vec![us]),
                samples: vec![Sample { offset: Some(0), stack: StackId::EMPTY, state, us }],
                ..Span::default()
            }
        };
        let identity = Identity { token: rank.into(), rank, ..Identity::default() };
        Process { identity, spans: (0..=last).map(span).collect() }
    }

    fn named(processes: &[Process], run: Range<u64>) -> Option<(u32, u64)> {
        let history = History { processes: processes.to_vec(), ..History::default() };
        find(history, &[(0, 0), (1, 1)], &run).map(|it| (it.rank, it.step))
    }

    #[test]
    fn a_rank_that_was_late_a_step_earlier_is_named_with_its_own_step() {
        let waiter = rank(0, &[(10, State::Running), (900, Lock)], 31);
        assert_eq!(named(&[waiter, rank(1, &[(900, Sleep)], 31)], 31..32), Some((1, 30)));
    }

    #[test]
    fn a_rank_is_named_while_it_is_still_in_its_slow_step() {
        let mut late = rank(1, &[(2000, Sleep)], 30);
        (late.spans[30].steps, late.spans[30].times) = (0, Times::default());
        assert_eq!(named(&[rank(0, &[(900, Lock)], 30), late], 30..31), Some((1, 30)));
    }

    #[test]
    fn a_rank_that_waited_is_not_named_for_want_of_another() {
        let waiter = || rank(0, &[(900, Lock)], 30);
        assert_eq!(named(&[waiter()], 30..31), None);
        assert_eq!(named(&[waiter(), rank(1, &[], 29)], 30..31), None);
    }

    #[test]
    fn a_short_delay_needs_the_other_ranks_to_bear_it_out() {
        let short = |number, state| rank(number, &[(90, state)], 30);
        assert_eq!(named(&[short(0, Lock), short(1, Sleep)], 30..31), Some((1, 30)));
        assert_eq!(named(&[short(0, Sleep), short(1, Sleep)], 30..31), None);
        assert_eq!(named(&[short(0, Sleep)], 30..31), None);
    }
}
