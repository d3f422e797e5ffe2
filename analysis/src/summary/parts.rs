//! Gives each moment of a trace to one part of the step.

use std::ops::Range;

use super::checked::Trace;
use super::intervals::Intervals;
use super::model::Step;
use super::role::{Role, Source};
use super::timeline::{Label, Track};
use crate::work::Work;

pub struct Parts {
    /// When a collective was running, behind computation or not.
    pub collective: Intervals,
    pub loader: Intervals,
    pub optimizer: Intervals,
    /// When an operator computed on each track of the host, and on any.
    pub computing: Vec<Intervals>,
    pub on_host: Intervals,
    /// Compute, communication, data and optimizer, which do not overlap.
    claimed: [Intervals; 4],
    /// All of those. The rest is `other`.
    pub any: Intervals,
}

impl Parts {
    pub fn of(trace: &Trace) -> Self {
        let when = |wanted: &dyn Fn(&Label) -> bool| -> Intervals {
            let spans = trace.has(wanted).then(|| trace.spans()).into_iter().flatten();
            spans.filter(|(label, _)| wanted(label)).map(|(_, span)| span.range()).collect()
        };
        let collective = when(&is_collective(trace));
        let (loader, optimizer) =
            (when(&|it| it.role == Role::DataLoader), when(&|it| it.role == Role::Optimizer));
        let seen_waiting = when(&|it| it.role == Role::Work(Work::Collective));

        let (mut computing, mut blocked) = (Vec::new(), Intervals::default());
        for track in &trace.tracks {
            let waits = waits_on(trace, track, &collective, &seen_waiting);
            let is_operator = |it: &Label| it.source == trace.operators && it.role.computes();
            let operators = trace.spans_on(track).filter(|(label, _)| is_operator(label));
            computing
                .push(operators.map(|(_, it)| it.range()).collect::<Intervals>().minus(&waits));
            blocked = blocked.union(&waits);
        }
        let on_host: Intervals = computing.iter().flat_map(Intervals::iter).collect();

        // A moment goes to the first that claims it. What the host does behind a busy device
        // costs nothing, whereas a loader's operators on the host are the loader's.
        let mut any = Intervals::default();
        let mut claim = |wanted: &Intervals| {
            let claimed = wanted.minus(&any);
            any = any.union(wanted);
            claimed
        };
        let claimed = if trace.has_device {
            let compute = when(&|it| it.source.is_device() && it.role.computes());
            [&compute, &collective, &loader, &optimizer].map(claim)
        } else {
            // A sharded optimizer gathers its parameters within its step.
            let own = optimizer.minus(&blocked);
            let [data, optimizer, compute] = [&loader, &own, &on_host].map(&mut claim);
            [compute, claim(&collective.union(&blocked)), data, optimizer]
        };
        Self { collective, loader, optimizer, computing, on_host, claimed, any }
    }

    pub fn compute(&self) -> &Intervals {
        &self.claimed[0]
    }

    pub fn communication(&self) -> &Intervals {
        &self.claimed[1]
    }

    pub fn data(&self) -> &Intervals {
        &self.claimed[2]
    }

    pub fn step(&self, step: u64, window: &Range<i64>) -> Step {
        let millis = |nanos: i64| nanos as f64 / 1e6;
        let [a, b, c, d] = self.claimed.each_ref().map(|it| it.length_within(window));
        let whole = window.end - window.start;
        Step {
            step,
            ms: millis(whole),
            collective_ms: millis(self.collective.length_within(window)),
            breakdown: [a, b, c, d, whole - a - b - c - d].map(millis).into(),
        }
    }
}

/// A device's collectives leave only their launch on the host.
pub fn is_collective(trace: &Trace) -> impl Fn(&Label) -> bool + use<> {
    let on_device = trace.has(|it| it.source == Source::Kernel && it.role == Role::Collective);
    move |it| it.role == Role::Collective && it.source.is_device() == on_device
}

/// When a thread was blocked in a collective, whatever operator it was in.
///
/// `work.wait()` leaves no event. So while a collective runs, a function that has started one and
/// calls no operator is taken to wait for it, as is a thread that samples found in one.
fn waits_on(trace: &Trace, track: &Track, collective: &Intervals, seen: &Intervals) -> Intervals {
    let spans = |wanted: fn(&Label) -> bool| {
        trace.spans_on(track).filter(move |(label, _)| wanted(label)).map(|(_, span)| span.range())
    };
    let dispatches: Intervals = spans(|it| it.role == Role::Dispatch).collect();
    if dispatches.length() == 0 || trace.has_device {
        return dispatches;
    }
    // Compiled code does its own arithmetic, and waits with an operator.
    let is_arithmetic = |it: &Label| it.name.starts_with("aten::") || it.name.contains("Compiled");
    let after_dispatch = spans(|it| it.source == Source::Operator)
        .filter_map(|call| Some(dispatches.parts_in(call.clone()).next()?.start..call.end));
    let suspected = after_dispatch.collect::<Intervals>().union(seen).within(collective);
    dispatches.union(&suspected.minus(&spans(is_arithmetic).collect()))
}
