//! What is worth acting on, in sentences. Each rests on the median step, so one bad step makes none.

use super::model::{Breakdown, Rank, Step};
use super::straggler::Straggler;

/// Less than this in a step is no loss to speak of, whatever its share.
const MIN_LOSS_MS: f64 = 5.0;

/// A part of the step that should be small.
struct Rule {
    name: &'static str,
    part: fn(&Breakdown) -> f64,
    min_share: f64,
    /// What that share of the step does.
    symptom: &'static str,
    advice: &'static str,
}

const INPUT_BOUND: Rule = Rule {
    name: "Input-bound",
    part: |it| it.data_ms,
    min_share: 0.3,
    symptom: "waits for data",
    advice: "Give the loader more workers, or make samples cheaper to load.",
};

const COMMUNICATION_BOUND: Rule = Rule {
    name: "Communication-bound",
    part: |it| it.communication_ms,
    min_share: 0.3,
    symptom: "is communication that no computation hides",
    advice: "Overlap the two, or communicate less often.",
};

const HOST_BOUND: Rule = Rule {
    name: "Host-bound",
    part: |it| it.optimizer_ms + it.other_ms,
    min_share: 0.5,
    symptom: "leaves the device idle",
    advice: "Look for synchronisation, slow Python and many small kernels.",
};

pub fn of(ranks: &[Rank], straggler: Option<&Straggler>) -> Vec<String> {
    let on_devices = || ranks.iter().filter(|rank| rank.device.is_some());
    let findings = [
        straggler.map(lateness),
        INPUT_BOUND.apply(ranks.iter(), ranks.len()),
        // Waiting for a straggler looks like communication, and has been explained.
        COMMUNICATION_BOUND.apply(on_devices(), ranks.len()).filter(|_| straggler.is_none()),
        HOST_BOUND.apply(on_devices(), ranks.len()),
    ];
    findings.into_iter().flatten().collect()
}

fn lateness(straggler: &Straggler) -> String {
    let Straggler { rank, lag_ms, step_ms, extra_data_ms, late_steps, judged_steps } = straggler;
    let mut text = format!(
        "Straggler: rank {rank} reaches the collectives {lag_ms:.0} ms after the rest in a step \
         of {step_ms:.0} ms, and was late in {late_steps} of the {judged_steps} steps after the \
         first."
    );
    if *extra_data_ms >= lag_ms / 2.0 {
        text += &format!(" It waits {extra_data_ms:.0} ms longer for data than they do.");
    }
    text
}

impl Rule {
    /// Describes the worst of the `ranks` that break it, in a capture of `all` ranks.
    fn apply<'a>(&self, ranks: impl Iterator<Item = &'a Rank>, all: usize) -> Option<String> {
        let lost = |step: &Step| (self.part)(&step.breakdown);
        let breach = |rank: &'a Rank| {
            let (lost_ms, step_ms) = (rank.typical(lost)?, rank.typical(|step| step.ms)?);
            let share = lost_ms / step_ms;
            (lost_ms >= MIN_LOSS_MS && share >= self.min_share).then_some((rank, share, step_ms))
        };
        let breaches: Vec<_> = ranks.filter_map(breach).collect();
        let (worst, share, step_ms) = breaches.iter().max_by(|a, b| a.1.total_cmp(&b.1))?;
        let place = match (worst.rank, breaches.len()) {
            (Some(rank), 1) if all > 1 => format!(" on rank {rank}"),
            (Some(rank), count @ 2..) => {
                format!(" on rank {rank}, the worst of {count} such ranks")
            }
            _ => String::new(),
        };
        let Self { name, symptom, advice, .. } = self;
        let (percent, lost_ms) = (share * 100.0, share * step_ms);
        Some(format!(
            "{name}: {percent:.0}% of each step ({lost_ms:.0} of {step_ms:.0} ms) \
             {symptom}{place}. {advice}"
        ))
    }
}
