//! Rules that one part of the step should be small.

use super::over::{Loss, Over};
use super::{Capture, MIN_LOSS_MS};
use crate::finding::{Cause, Finding, Kind};
use crate::summary::model::{Breakdown, Rank};
use crate::work::Work;

pub fn input_bound(capture: &Capture) -> Vec<Finding> {
    let Some(over) = over(capture, |_| true, |it| it.data_ms, 0.3) else { return Vec::new() };
    let mut text = format!("{} waits for data{}.", over.worst.of_step(), over.place);
    let rank = over.worst.rank;
    let line = rank.lines.iter().find(|it| it.data_us > rank.data_loader_us / 2.0);
    text.extend(line.map(|it| format!(" Most of that is in {}.", it.frame.brief())));
    let advice = super::wording::advice(Some(Work::Loader));
    let mut finding = over.finding(Kind::InputBound, Cause::Data, text, advice);
    finding.evidence.frames.extend(line.map(|it| it.frame.clone()));
    vec![finding]
}

pub fn communication_bound(capture: &Capture) -> Vec<Finding> {
    // Waiting for a late rank looks like communication, and has been explained.
    let is_judged = |rank: &Rank| rank.device.is_some() && capture.lateness.is_none();
    Vec::from_iter(over(capture, is_judged, |it| it.communication_ms, 0.2).map(|over| {
        let (share, place) = (over.worst.of_step(), &over.place);
        let mut text = format!("{share} is communication that no computation hides{place}.");
        let longest = over.worst.rank.collectives.first();
        let name = longest.and_then(|it| it.name.split(['(', '<']).next());
        text.extend(name.map(|it| format!(" The costliest collective is {it}.")));
        let advice = "Overlap the two with asynchronous collectives or smaller buckets, or \
                      communicate less often, as with no_sync() while gradients accumulate.";
        over.finding(Kind::CommunicationBound, Cause::Communication, text, advice)
    }))
}

pub fn host_bound(capture: &Capture) -> Vec<Finding> {
    let idle = |it: &Breakdown| it.optimizer_ms + it.other_ms;
    Vec::from_iter(over(capture, |rank| rank.device.is_some(), idle, 0.5).map(|over| {
        let mut text = format!("{} leaves the device idle{}.", over.worst.of_step(), over.place);
        let rank = over.worst.rank;
        let sum_ms = |part: &dyn Fn(&Breakdown) -> f64| -> f64 {
            rank.steps.iter().map(|it| part(&it.breakdown)).sum()
        };
        let launches_ms = rank.other_us.get(&Work::Launches).unwrap_or(&0.0) / 1e3;
        let [launches, optimizer] =
            [launches_ms, sum_ms(&|it| it.optimizer_ms)].map(|it| it / sum_ms(&idle) * 100.0);
        text += &format!(
            " The host is in operators for {launches:.0}% of that time, and in the optimizer for \
             {optimizer:.0}%."
        );
        let advice = "Give each launch more work: a larger batch, a fused optimizer, \
                      torch.compile or CUDA graphs.";
        over.finding(Kind::HostBound, Cause::Unknown, text, advice)
    }))
}

fn over<'a>(
    capture: &Capture<'a>,
    is_judged: impl Fn(&Rank) -> bool,
    part: fn(&Breakdown) -> f64,
    min_share: f64,
) -> Option<Over<'a, ()>> {
    let judged = capture.ranks.iter().filter(|rank| is_judged(rank));
    let losses =
        judged.filter_map(|it| Loss::new(it, it.typical(|step| part(&step.breakdown))?, ()));
    Over::of(capture, losses.filter(|it| it.reaches(min_share, MIN_LOSS_MS)))
}
