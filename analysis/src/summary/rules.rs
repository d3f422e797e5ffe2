//! The rules of a summary. Each rests on the median step, so one bad step makes no finding.

use super::model::{Breakdown, Rank, Step};
use super::straggler::Straggler;
use crate::finding::{Cause, Finding, Kind};

/// What the rules judge.
pub struct Capture<'a> {
    pub ranks: &'a [Rank],
    pub straggler: Option<Straggler>,
}

/// In the order in which their findings are shown.
pub const RULES: &[fn(&Capture) -> Vec<Finding>] = &[
    straggler,
    |capture| INPUT_BOUND.apply(capture),
    |capture| COMMUNICATION_BOUND.apply(capture),
    |capture| HOST_BOUND.apply(capture),
];

/// Less than this in a step is no loss to speak of, whatever its share.
const MIN_LOSS_MS: f64 = 5.0;

/// A rule that one part of the step should be small.
struct ShareLimit {
    kind: Kind,
    cause: Cause,
    applies_to: fn(&Capture, &Rank) -> bool,
    part: fn(&Breakdown) -> f64,
    min_share: f64,
    /// What that share of the step does.
    symptom: &'static str,
    advice: &'static str,
}

const INPUT_BOUND: ShareLimit = ShareLimit {
    kind: Kind::InputBound,
    cause: Cause::Data,
    applies_to: |_, _| true,
    part: |it| it.data_ms,
    min_share: 0.3,
    symptom: "waits for data",
    advice: "Give the loader more workers, or make samples cheaper to load.",
};

const COMMUNICATION_BOUND: ShareLimit = ShareLimit {
    kind: Kind::CommunicationBound,
    cause: Cause::Communication,
    // Waiting for a straggler looks like communication, and has been explained.
    applies_to: |capture, rank| rank.device.is_some() && capture.straggler.is_none(),
    part: |it| it.communication_ms,
    min_share: 0.3,
    symptom: "is communication that no computation hides",
    advice: "Overlap the two, or communicate less often.",
};

const HOST_BOUND: ShareLimit = ShareLimit {
    kind: Kind::HostBound,
    cause: Cause::Unknown,
    applies_to: |_, rank| rank.device.is_some(),
    part: |it| it.optimizer_ms + it.other_ms,
    min_share: 0.5,
    symptom: "leaves the device idle",
    advice: "Look for synchronisation, slow Python and many small kernels.",
};

fn straggler(capture: &Capture) -> Vec<Finding> {
    let Some(it) = capture.straggler else { return Vec::new() };
    let Straggler { rank, lag_ms, step_ms, extra_data_ms, late_steps, judged_steps, .. } = it;
    let mut text = format!(
        "rank {rank} reaches the collectives {lag_ms:.0} ms after the rest in a step of \
         {step_ms:.0} ms, and was late in {late_steps} of the {judged_steps} steps after the first."
    );
    let waits_for_data = extra_data_ms >= lag_ms / 2.0;
    if waits_for_data {
        text += &format!(" It waits {extra_data_ms:.0} ms longer for data than they do.");
    }
    let figures = [("lag_ms", lag_ms), ("step_ms", step_ms), ("extra_data_ms", extra_data_ms)];
    vec![Finding {
        kind: Kind::Straggler,
        ranks: vec![rank],
        first_step: Some(it.first_step),
        last_step: Some(it.last_step),
        cause: if waits_for_data { Cause::Data } else { Cause::Unknown },
        lost_ms: lag_ms * late_steps as f64,
        text,
        evidence: figures.into(),
        advice: None,
    }]
}

impl ShareLimit {
    /// One finding for all the ranks that are over the limit, with the figures of the worst.
    fn apply(&self, capture: &Capture) -> Vec<Finding> {
        let lost = |step: &Step| (self.part)(&step.breakdown);
        let judged = capture.ranks.iter().filter(|rank| (self.applies_to)(capture, rank));
        let over = Vec::from_iter(judged.filter_map(|rank| {
            let (lost_ms, step_ms) = (rank.typical(lost)?, rank.typical(|step| step.ms)?);
            let share = lost_ms / step_ms;
            (lost_ms >= MIN_LOSS_MS && share >= self.min_share).then_some((rank, share, step_ms))
        }));
        let Some(&(worst, share, step_ms)) = over.iter().max_by(|a, b| a.1.total_cmp(&b.1)) else {
            return Vec::new();
        };
        let place = match (worst.rank, over.len()) {
            (Some(rank), 1) if capture.ranks.len() > 1 => format!(" on rank {rank}"),
            (Some(rank), count @ 2..) => {
                format!(" on rank {rank}, the worst of {count} such ranks")
            }
            _ => String::new(),
        };
        let (percent, lost_ms, symptom) = (share * 100.0, share * step_ms, self.symptom);
        // A rank in a collective only waits.
        let at_fault = over.iter().filter(|_| self.cause != Cause::Communication);
        vec![Finding {
            kind: self.kind,
            ranks: at_fault.filter_map(|(rank, ..)| rank.rank).collect(),
            first_step: worst.steps.first().map(|it| it.step),
            last_step: worst.steps.last().map(|it| it.step),
            cause: self.cause,
            lost_ms: worst.steps.iter().map(lost).sum(),
            text: format!(
                "{percent:.0}% of each step ({lost_ms:.0} of {step_ms:.0} ms) {symptom}{place}."
            ),
            evidence: [("share", share), ("step_ms", step_ms)].into(),
            advice: Some(self.advice.to_owned()),
        }]
    }
}
