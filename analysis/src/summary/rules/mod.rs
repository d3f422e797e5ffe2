//! The rules of a summary. All but that for a slow step rest on the median step.

mod device;
mod lateness;
mod over;
mod shares;
mod slow_line;
mod slow_module;
mod slow_step;
mod straggler;
mod wording;

use std::collections::BTreeSet;

use super::model::Rank;
use crate::finding::{Finding, Kind};
use crate::words;
use lateness::Lateness;

/// What the rules judge.
struct Capture<'a> {
    ranks: &'a [Rank],
    lateness: Option<Lateness>,
}

const RULES: &[fn(&Capture) -> Vec<Finding>] = &[
    straggler::rule,
    slow_step::rule,
    slow_module::rule,
    slow_line::rule,
    shares::input_bound,
    shares::communication_bound,
    shares::host_bound,
    device::rule,
];

/// Less than this in a step is no loss to speak of, whatever its share.
const MIN_LOSS_MS: f64 = 5.0;

pub struct Judgement {
    pub straggler: Option<u32>,
    pub findings: Vec<Finding>,
    /// What could not be judged.
    pub warnings: Vec<String>,
}

/// `ranks` are in order.
pub fn judge(ranks: &[Rank]) -> Judgement {
    let mut warnings = Vec::from_iter(missing(ranks));
    let lateness = lateness::find(ranks).unwrap_or_else(|unseen| {
        warnings.push(format!("no straggler was looked for: {unseen}"));
        None
    });
    let capture = Capture { ranks, lateness };
    let mut findings = Vec::from_iter(RULES.iter().flat_map(|rule| rule(&capture)));
    // Every rank pays for a straggler, and a line says more than "host-bound" does.
    let place = |it: &Finding| (it.kind != Kind::Straggler, it.kind == Kind::HostBound);
    findings.sort_by(|a, b| place(a).cmp(&place(b)).then(b.lost_ms.total_cmp(&a.lost_ms)));
    let straggler = capture.lateness.and_then(|it| it.straggler());
    Judgement { straggler, findings, warnings }
}

fn missing(ranks: &[Rank]) -> Option<String> {
    /// A trace may claim any size.
    const MAX_RANKS: u32 = 1 << 20;
    let present = BTreeSet::from_iter(ranks.iter().filter_map(|it| it.rank));
    let claimed = ranks.iter().filter_map(|it| it.world_size).max();
    let size = claimed.or(present.last().filter(|_| present.len() > 1).copied())?.min(MAX_RANKS);
    let absent = Vec::from_iter((0..size).filter(|it| !present.contains(it)));
    (!absent.is_empty() && !present.is_empty()).then(|| {
        format!(
            "there is no trace of {}: the figures leave out that part of the job, and a straggler \
             missing from them cannot be named",
            words::some_ranks(absent)
        )
    })
}
