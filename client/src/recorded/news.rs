//! Which findings are new, when a job is explained again and again. There is no I/O here.

use std::time::Duration;

use dyn_prof_analysis::explain::{AttemptSummary, Explanation};
use dyn_prof_analysis::finding::{Cause, Evidence, Finding, Kind};
use dyn_prof_protocol::id::Token;
use serde::Serialize;

use super::Fate;

/// Ranks' records reach the disk this far apart, so until then the ranks at fault may change.
const SETTLING: Duration = Duration::from_secs(4);
/// A finding whose ranks keep changing is told all the same.
const MAX_HELD: Duration = Duration::from_secs(20);
/// By how many steps the onset of a finding may move.
const FEW_STEPS: u64 = 8;

/// A finding that is told for the first time.
#[derive(Debug, Clone, Serialize)]
pub struct Item {
    #[serde(flatten)]
    pub finding: Finding,
    pub attempt: usize,
    /// Whether it was there at the first look, and is not a hang or a death of a job that lives on.
    pub is_old: bool,
}

#[derive(Debug, Default)]
pub struct News {
    has_looked: bool,
    told: Vec<Sighting>,
    /// Those that wait for the records of other ranks.
    held: Vec<Sighting>,
}

#[derive(Debug)]
struct Sighting {
    finding: Finding,
    /// One of its attempt's, since their numbers shift as the oldest are forgotten.
    process: Option<Token>,
    first_at: Duration,
    /// Since when it has named these ranks.
    steady_at: Duration,
}

impl News {
    /// What is new in `explanation`, oldest first. `is_live` says whether the job has a live rank.
    pub fn take(&mut self, explanation: &Explanation, is_live: bool, now: Duration) -> Vec<Item> {
        let (mut items, mut told, mut held) = (Vec::new(), Vec::new(), Vec::new());
        for (index, attempt) in explanation.attempts.iter().enumerate() {
            let fate = Fate::of(attempt, explanation);
            let is_past = !is_live || fate.is_over() && index + 1 < explanation.attempts.len();
            let is_final = !is_live && attempt.ends.len() >= attempt.world_size;
            let own = explanation.findings.iter().filter(|it| it.attempt() == attempt.attempt);
            let mut findings = Vec::from_iter(own.cloned());
            findings.extend(untold_death(&fate).filter(|_| is_past));
            findings
                .sort_by_key(|it| (it.kind == Kind::Death, it.kind == Kind::Hang, it.first_step));

            for finding in findings {
                let is_same = |it: &&Sighting| it.is_of(attempt) && is_same(&it.finding, &finding);
                if self.told.iter().filter(is_same).any(|it| !blames_anew(&it.finding, &finding)) {
                    continue;
                }
                let earlier = || self.held.iter().filter(is_same);
                let steady = earlier().find(|it| it.finding.ranks == finding.ranks);
                let first_at = earlier().map(|it| it.first_at).min().unwrap_or(now);
                let steady_at = steady.map_or(now, |it| it.steady_at);
                let is_old = !self.has_looked && (is_past || !is_grave(&finding));
                let is_settled = now >= (steady_at + SETTLING).min(first_at + MAX_HELD);

                let process = attempt.ends.first().map(|it| it.token);
                let sighting = Sighting { finding: finding.clone(), process, first_at, steady_at };
                if is_old || is_final || is_settled {
                    items.push(Item { finding, attempt: attempt.attempt, is_old });
                    told.push(sighting);
                } else {
                    held.push(sighting);
                }
            }
        }
        self.told.append(&mut told);
        (self.has_looked, self.held) = (true, held);
        items
    }

    pub fn holds_any(&self) -> bool {
        !self.held.is_empty()
    }

    /// Whether a hang or a death waits for another look.
    pub fn is_pressing(&self) -> bool {
        self.held.iter().any(|it| is_grave(&it.finding))
    }
}

impl Sighting {
    fn is_of(&self, attempt: &AttemptSummary) -> bool {
        attempt.ends.iter().any(|it| Some(it.token) == self.process)
    }
}

fn is_grave(finding: &Finding) -> bool {
    matches!(finding.kind, Kind::Hang | Kind::Death)
}

/// Whether `later` is `earlier` as it has grown, whichever ranks they name.
fn is_same(earlier: &Finding, later: &Finding) -> bool {
    let onset = |it: &Finding| it.first_step.unwrap_or(0);
    let moved = onset(earlier).abs_diff(onset(later));
    let length = later.last_step.unwrap_or(0).saturating_sub(onset(later));
    let origin =
        |it: &Finding| (it.cause, it.evidence.frames.first().map(|it| it.function.clone()));
    earlier.kind == later.kind
        && match later.kind {
            // Its first repeats age out of the history.
            Kind::SlowStep => moved == 0 || origin(earlier) == origin(later),
            // The onset of a gradual one is a guess, which changes as it goes on.
            Kind::Slowdown => moved <= FEW_STEPS.max(length / 2),
            Kind::Hang | Kind::Nan => moved <= FEW_STEPS,
            _ => true,
        }
}

/// Whether `later` names ranks, of which `earlier` named none.
fn blames_anew(earlier: &Finding, later: &Finding) -> bool {
    !later.ranks.is_empty() && later.ranks.iter().all(|it| earlier.ranks.binary_search(it).is_err())
}

/// The bad end of an attempt that has no finding of a death: it is part of its hang's, or there is
/// no history. Whoever requeues waits for a death.
fn untold_death(fate: &Fate) -> Option<Finding> {
    if !fate.is_over() || fate.is_normal() || fate.findings.iter().any(|it| it.kind == Kind::Death)
    {
        return None;
    }
    let hang = fate.hang();
    let job = if hang.is_some() { "The job that hung" } else { "The job" };
    Some(Finding {
        kind: Kind::Death,
        ranks: hang.map(|it| it.ranks.clone()).unwrap_or_default(),
        first_step: Some(fate.step),
        last_step: Some(fate.step),
        cause: hang.map_or(Cause::Unknown, |it| it.cause),
        lost_ms: hang.map_or(0.0, |it| it.lost_ms),
        text: format!("{job} {}: {}.", fate.when(), fate.how()),
        evidence: Evidence::from([("unix_ms", fate.unix_ms)]),
        advice: None,
    })
}

#[cfg(test)]
mod tests {
    use dyn_prof_analysis::explain::{End, How};

    use super::*;

    fn finding(kind: Kind, ranks: &[u32], first: u64, last: u64) -> Finding {
        Finding {
            kind,
            ranks: ranks.to_vec(),
            first_step: Some(first),
            last_step: Some(last),
            cause: Cause::Code,
            lost_ms: last as f64,
            text: format!("to {last}"),
            evidence: Evidence::default(),
            advice: None,
        }
    }

    /// Looks at a job of one rank, 3 s apart.
    #[derive(Default)]
    struct Looks(News, Duration, Token);

    impl Looks {
        fn at(&mut self, how: How, findings: &[Finding]) -> Vec<(Kind, Vec<u32>, bool)> {
            let (host, text, frames) = Default::default();
            let (token, unix_ms) = (self.2, 0.0);
            let attempt = AttemptSummary {
                attempt: 1,
                is_restart: false,
                ranks: 1,
                world_size: 1,
                first_step: None,
                last_step: None,
                started_unix_ms: unix_ms,
                ended_unix_ms: unix_ms,
                ends: vec![End {
                    token,
                    rank: 0,
                    host,
                    pid: 1,
                    how,
                    step: 9,
                    unix_ms,
                    text,
                    frames,
                }],
            };
            let (attempts, findings) = (vec![attempt], findings.to_vec());
            let explanation = Explanation { attempts, findings, ..Explanation::default() };
            self.1 += Duration::from_secs(3);
            let items = self.0.take(&explanation, how == How::Running, self.1).into_iter();
            items.map(|it| (it.finding.kind, it.finding.ranks, it.is_old)).collect()
        }

        /// How often `finding` is told if it stays.
        fn count(&mut self, finding: Finding) -> usize {
            (0..5).map(|_| self.at(How::Running, std::slice::from_ref(&finding)).len()).sum()
        }
    }

    #[test]
    fn what_only_grows_or_shifts_is_not_new() {
        let mut looks = Looks::default();
        for (kind, ranks, first, last, count) in [
            (Kind::SlowStep, &[1][..], 40, 40, 1),
            (Kind::SlowStep, &[1, 2], 40, 900, 0),
            (Kind::SlowStep, &[1], 500, 9000, 0),
            (Kind::SlowStep, &[3], 700, 700, 1),
            (Kind::Slowdown, &[1], 100, 150, 1),
            (Kind::Slowdown, &[], 104, 160, 0),
            (Kind::Slowdown, &[1], 180, 900, 0),
            (Kind::Slowdown, &[1], 900, 950, 1),
            (Kind::Hang, &[], 950, 950, 1),
            (Kind::Hang, &[2], 951, 951, 1),
            (Kind::Hang, &[], 950, 950, 0),
            (Kind::Hang, &[2], 2000, 2000, 1),
        ] {
            let finding = finding(kind, ranks, first, last);
            assert_eq!(looks.count(finding.clone()), count, "{finding:?}");
        }
        looks.2 += 1;
        assert_eq!(looks.count(finding(Kind::SlowStep, &[1], 40, 40)), 1, "it has restarted");
    }

    #[test]
    fn a_rank_is_named_once_it_stays_and_a_death_follows_a_hang() {
        let (mut looks, hang) = (Looks::default(), |rank| [finding(Kind::Hang, &[rank], 9, 9)]);
        for rank in [0, 0, 1, 1] {
            assert_eq!(looks.at(How::Running, &hang(rank)), []);
        }
        assert_eq!(looks.at(How::Running, &hang(1)), [(Kind::Hang, vec![1], false)]);
        assert_eq!(looks.at(How::Unknown, &hang(1)), [(Kind::Death, vec![1], false)]);
        assert_eq!(looks.at(How::Unknown, &hang(1)), []);

        let mut looks = Looks::default();
        assert!((0..9).any(|rank| !looks.at(How::Running, &hang(rank)).is_empty()));
    }

    #[test]
    fn what_was_over_at_the_first_look_is_old() {
        let both = [finding(Kind::Death, &[0], 9, 9), finding(Kind::SlowStep, &[0], 4, 4)];
        let old = [(Kind::SlowStep, vec![0], true), (Kind::Death, vec![0], true)];
        assert_eq!(Looks::default().at(How::Exception, &both), old);

        let mut looks = Looks::default();
        assert_eq!(looks.at(How::Running, &both), old[..1]);
        assert_eq!(looks.at(How::Exception, &both), [(Kind::Death, vec![0], false)]);
    }
}
