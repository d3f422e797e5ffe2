//! One finding for all the ranks that are over a limit, with the figures of the worst.

use super::Capture;
use crate::finding::{Cause, Finding, Kind};
use crate::summary::model::Rank;
use crate::words::millis;

/// What a rank loses in its median step, and to what.
pub struct Loss<'a, T> {
    pub rank: &'a Rank,
    pub ms: f64,
    pub step_ms: f64,
    pub to: T,
}

pub struct Over<'a, T> {
    pub worst: Loss<'a, T>,
    ranks: Vec<u32>,
    /// " on rank 3", where there are several.
    pub place: String,
}

impl<'a, T> Loss<'a, T> {
    /// `None` without steps.
    pub fn new(rank: &'a Rank, ms: f64, to: T) -> Option<Self> {
        Some(Self { rank, ms, step_ms: rank.typical(|it| it.ms).filter(|it| *it > 0.0)?, to })
    }

    pub fn share(&self) -> f64 {
        self.ms / self.step_ms
    }

    pub fn reaches(&self, share: f64, ms: f64) -> bool {
        self.share() >= share && self.ms >= ms
    }

    /// "62% of each step (62.0 ms of 100.0 ms)".
    pub fn of_step(&self) -> String {
        let (part, whole) = (millis(self.ms), millis(self.step_ms));
        format!("{:.0}% of each step ({part} of {whole})", self.share() * 100.0)
    }
}

impl<'a, T> Over<'a, T> {
    pub fn of(capture: &Capture, losses: impl IntoIterator<Item = Loss<'a, T>>) -> Option<Self> {
        let losses = Vec::from_iter(losses);
        let ranks = Vec::from_iter(losses.iter().filter_map(|it| it.rank.rank));
        let worst = losses.into_iter().max_by(|a, b| a.share().total_cmp(&b.share()))?;
        let place = match (worst.rank.rank, ranks.len()) {
            (Some(rank), 1) if capture.ranks.len() > 1 => format!(" on rank {rank}"),
            (Some(rank), count @ 2..) => {
                format!(" on rank {rank}, the worst of {count} such ranks")
            }
            _ => String::new(),
        };
        Some(Self { worst, ranks, place })
    }

    pub fn finding(&self, kind: Kind, cause: Cause, text: String, advice: &str) -> Finding {
        let Loss { rank, ms, step_ms, .. } = self.worst;
        Finding {
            kind,
            // A rank in a collective only waits.
            ranks: if cause == Cause::Communication { Vec::new() } else { self.ranks.clone() },
            first_step: rank.steps.first().map(|it| it.step),
            last_step: rank.steps.last().map(|it| it.step),
            cause,
            lost_ms: ms * rank.steps.len() as f64,
            text,
            evidence: [("share", self.worst.share()), ("step_ms", step_ms)].into(),
            advice: Some(advice.to_owned()),
        }
    }
}
