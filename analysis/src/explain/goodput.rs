//! What share of the wall time trained, and where the rest went.

use serde::Serialize;
use strum::{EnumCount, IntoStaticStr, VariantArray};

use super::breakdown::Breakdown;
use super::{Run, slow_steps};
use crate::activity::Purpose;
use crate::finding::{Cause, Finding, Kind};
use crate::parallel;

#[derive(Debug, Clone, Copy, PartialEq, Eq, EnumCount, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Part {
    Training,
    /// From a process's start to the end of its warm-up.
    StartUp,
    Checkpoints,
    Evaluation,
    Data,
    Compilation,
    Gc,
    DynProf,
    /// What the findings have lost to any other cause.
    Delays,
    /// Between attempts, and the steps that were run again.
    Restarts,
    /// Since the last step ended.
    AfterLastStep,
}

impl Part {
    pub fn name(self) -> &'static str {
        self.into()
    }

    fn of(purpose: Option<Purpose>, cause: Cause) -> Option<Self> {
        match (purpose, cause) {
            (_, Cause::DynProf) => Some(Self::DynProf),
            (Some(Purpose::Checkpoint), _) => Some(Self::Checkpoints),
            (Some(Purpose::Evaluation), _) => Some(Self::Evaluation),
            (_, Cause::Data) => Some(Self::Data),
            (_, Cause::Compile) => Some(Self::Compilation),
            (_, Cause::Gc) => Some(Self::Gc),
            _ => None,
        }
    }
}

/// As JSON, it is each part's share of the wall time.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Goodput([f64; Part::COUNT]);

impl Goodput {
    pub fn wall_ms(&self) -> f64 {
        self.0.iter().sum()
    }

    /// They add up to 1, unless no time was recorded.
    pub fn shares(&self) -> impl Iterator<Item = (Part, f64)> {
        let wall_ms = self.wall_ms().max(f64::MIN_POSITIVE);
        Part::VARIANTS.iter().copied().zip(self.0.map(|ms| ms / wall_ms))
    }

    pub(super) fn add(&mut self, part: Part, ms: f64) {
        self.0[part as usize] += ms.max(0.0);
    }

    /// Adds a run, of which the steps from `repeated_from` on were run again later.
    pub(super) fn add_run(&mut self, run: &Run, findings: &[Finding], repeated_from: u64) {
        let (lead, all) = (run.attempt.lead(), run.attempt.lead().steps());
        let (began_ms, ended_ms) = (lead.start_of(run.steps.start), lead.start_of(run.steps.end));
        let warm =
            run.attempt.warm_steps().start.clamp(run.steps.start, run.steps.end)..run.steps.end;
        if run.steps.start <= all.start {
            self.add(Part::StartUp, began_ms - lead.wall_ms.start);
        }
        if run.steps.end >= all.end {
            self.add(Part::AfterLastStep, lead.wall_ms.end - ended_ms);
        }
        let mut lost = Self::default();
        let usual = lead.usual(&(warm.start..warm.start.saturating_add(60)), 1).unwrap_or_default();
        let warm_up_ms = lead.start_of(warm.start) - began_ms;
        lost.add(
            Part::StartUp,
            warm_up_ms - usual.median_ms * (warm.start - run.steps.start) as f64,
        );

        // All ranks lose what the slowest loses.
        let of_ranks = parallel::map(&run.attempt.timelines, run.attempt.threads(), |timeline| {
            let mut own = Self::default();
            for (share, ms) in Breakdown::steady(timeline, &warm).shares() {
                Part::of(share.purpose, share.activity.cause())
                    .into_iter()
                    .for_each(|part| own.add(part, ms));
            }
            own
        });
        let mut steady = Self::default();
        for own in of_ranks {
            steady.0.iter_mut().zip(own.0).for_each(|(most, ms)| *most = most.max(ms));
        }
        Part::VARIANTS.iter().zip(steady.0).for_each(|(&part, ms)| lost.add(part, ms));
        for incident in slow_steps::groups(run).concat() {
            let part = Part::of(incident.verdict.purpose, incident.verdict.cause);
            if part.is_none() || incident.slow.excess_ms() >= super::timeline::NOTABLE_MS {
                lost.add(part.unwrap_or(Part::Delays), incident.slow.excess_ms());
            }
        }
        for finding in
            findings.iter().filter(|it| matches!(it.kind, Kind::Slowdown | Kind::Straggler))
        {
            match Part::of(None, finding.cause) {
                Some(Part::DynProf) => {
                    lost.add(Part::DynProf, finding.lost_ms - steady.0[Part::DynProf as usize])
                }
                Some(_) => {}
                None => lost.add(Part::Delays, finding.lost_ms),
            }
        }

        let stepping_ms = (ended_ms - began_ms).max(0.0);
        let scale = (stepping_ms / lost.wall_ms().max(f64::MIN_POSITIVE)).min(1.0);
        Part::VARIANTS.iter().zip(lost.0).for_each(|(&part, ms)| self.add(part, ms * scale));
        let count = run.steps.end - run.steps.start;
        let repeated =
            run.steps.end.saturating_sub(repeated_from).min(count) as f64 / count.max(1) as f64;
        let training_ms = stepping_ms - lost.wall_ms() * scale;
        self.add(Part::Restarts, training_ms * repeated);
        self.add(Part::Training, training_ms * (1.0 - repeated));
    }
}

impl Serialize for Goodput {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.shares().map(|(part, share)| (part.name(), share)))
    }
}
