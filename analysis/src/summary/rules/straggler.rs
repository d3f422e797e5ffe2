//! The finding for a rank that is late in most steps, or for ranks that take turns.

use std::collections::{BTreeMap, BTreeSet};

use super::lateness::{Lateness, Straggler, Turns};
use super::{Capture, wording};
use crate::finding::{Cause, Finding, Kind};
use crate::statistics::median;
use crate::summary::model::{Line, Rank};
use crate::words;
use crate::work::Work;

const UNEQUAL: &str = "See whether it is given more work, or has a slower device or a busier host.";

pub fn rule(capture: &Capture) -> Vec<Finding> {
    Vec::from_iter(capture.lateness.as_ref().map(|lateness| match lateness {
        Lateness::One(straggler) => one(straggler, line(capture).map(|it| it.1)),
        Lateness::Turns(turns) => in_turn(turns, capture.ranks),
    }))
}

/// The straggler, and the line where it spends most of its lag and the others do not.
pub fn line<'a>(capture: &Capture<'a>) -> Option<(u32, &'a Line)> {
    let Some(Lateness::One(straggler)) = &capture.lateness else { return None };
    let own = capture.ranks.iter().find(|it| it.rank == Some(straggler.rank))?;
    let ms_on = |rank: &Rank, line: &Line| {
        let same = rank.lines.iter().find(|it| it.frame == line.frame);
        same.map_or(0.0, |it| it.total_us / 1e3 / rank.steps.len() as f64)
    };
    let others = || capture.ranks.iter().filter(|it| it.rank != own.rank);
    let is_cause = |line: &&Line| {
        let usual_ms = || median(others().map(|it| ms_on(it, line))).unwrap_or(0.0);
        ms_on(own, line) > straggler.lag_ms / 2.0
            && ms_on(own, line) - usual_ms() > straggler.lag_ms / 2.0
    };
    Some((straggler.rank, own.lines.iter().find(is_cause)?))
}

fn one(it: &Straggler, line: Option<&Line>) -> Finding {
    let Straggler { rank, lag_ms, step_ms, extra_data_ms, late_steps, judged_steps, .. } = *it;
    let mut text = format!(
        "rank {rank} reaches the collectives {lag_ms:.0} ms after the rest in a step of \
         {step_ms:.0} ms, and was late in {late_steps} of the {judged_steps} steps after the first."
    );
    let (frames, mut work) = line.map(|it| (it.frames(), it.doing)).unwrap_or_default();
    let at = wording::whereabouts(&frames, work.filter(|it| *it != Work::Loader));
    if extra_data_ms >= lag_ms / 2.0 {
        text += &format!(" It waits {extra_data_ms:.0} ms longer for data than they do{at}.");
        work = Some(Work::Loader);
    } else if line.is_some() {
        text += &format!(" It spends that time{at}.");
    }
    let figures = [("lag_ms", lag_ms), ("step_ms", step_ms), ("extra_data_ms", extra_data_ms)];
    let mut finding = Finding {
        kind: Kind::Straggler,
        ranks: vec![rank],
        first_step: Some(it.first_step),
        last_step: Some(it.last_step),
        cause: work.map(Work::cause).or(line.map(|_| Cause::Code)).unwrap_or(Cause::Unknown),
        lost_ms: lag_ms * late_steps as f64,
        text,
        evidence: figures.into(),
        advice: Some(work.map_or(UNEQUAL, |it| wording::advice(Some(it))).to_owned()),
    };
    finding.evidence.frames = frames;
    finding
}

fn in_turn(Turns { late, judged_steps, step_ms }: &Turns, ranks: &[Rank]) -> Finding {
    let lag_ms = median(late.iter().map(|it| it.lag_ms)).unwrap_or(0.0);
    let numbers = BTreeSet::from_iter(late.iter().filter_map(|it| ranks[it.index].rank));
    let mut causes = BTreeMap::<_, usize>::new();
    for turn in late {
        let spike =
            ranks[turn.index].spike_in(turn.step).filter(|it| it.extra_ms > turn.lag_ms / 3.0);
        let cause = spike.map(|it| (it.doing, it.frames.first())).unwrap_or_default();
        *causes.entry(cause).or_default() += 1;
    }
    let shared = causes.into_iter().find(|(_, count)| *count > late.len() / 2);
    let (work, frame) = shared.map(|(cause, _)| cause).unwrap_or_default();

    let mut text = format!(
        "{} take turns being late. In {} of the {judged_steps} steps after the first, the rest \
         wait {lag_ms:.0} ms of {step_ms:.0} ms for one of them.",
        words::some_ranks(numbers.iter().copied()),
        late.len(),
    );
    let at =
        Some(wording::whereabouts(frame.cloned().as_slice(), work)).filter(|it| !it.is_empty());
    text.extend(at.map(|at| format!(" The late one spends that time{at}.")));
    let advice = match work.filter(|it| it.is_lines_own()) {
        Some(_) => wording::advice(work),
        None => {
            "Look for batches of unequal length, and for garbage collection or logging that each \
             rank does at a step of its own."
        }
    };
    let mut finding = Finding {
        kind: Kind::Straggler,
        ranks: numbers.into_iter().collect(),
        first_step: late.first().map(|it| it.step),
        last_step: late.last().map(|it| it.step),
        cause: work.map_or(Cause::Unknown, Work::cause),
        lost_ms: late.iter().map(|it| it.lag_ms).sum(),
        text,
        evidence: [("lag_ms", lag_ms), ("step_ms", *step_ms)].into(),
        advice: Some(advice.to_owned()),
    };
    finding.evidence.frames.extend(frame.cloned());
    finding
}
