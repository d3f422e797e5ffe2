//! How and when a job ended, in a few lines however many ranks it had.

use std::collections::{BTreeMap, BTreeSet};

use dyn_prof_analysis::explain::{AttemptSummary, End, Explanation, How, Selection};
use dyn_prof_analysis::finding::{Finding, Kind};
use dyn_prof_analysis::words::{number, some_ranks};
use dyn_prof_monitor::control::ControlDir;
use dyn_prof_protocol::text::shortened;
use serde::Serialize;

use super::{for_shell, last_reports};
use crate::history::Sources;

/// How many findings, or different ends, are put in words.
const MAX_TOLD: usize = 2;
const MAX_END_BYTES: usize = 100;

/// What became of one attempt.
#[derive(Debug, Clone, Serialize)]
pub struct Fate {
    pub attempt: usize,
    pub world_size: usize,
    /// The furthest that a rank is known to have begun.
    pub step: u64,
    /// When a rank was last seen.
    pub unix_ms: f64,
    /// Those that a finding blames come first.
    pub ends: Vec<SharedEnd>,
    /// Its hang and its deaths.
    pub findings: Vec<Finding>,
}

/// Ranks that ended alike.
#[derive(Debug, Clone, Serialize)]
pub struct SharedEnd {
    pub ranks: Vec<u32>,
    pub how: How,
    /// That of the first.
    pub text: String,
}

impl Fate {
    /// Of the last job in `control`, which has no live rank, if it has left a record.
    pub fn find(control: &ControlDir) -> Option<Self> {
        let dir = control.path();
        let explain = |it: Sources| it.explain(&Selection::default(), &for_shell(dir));
        let mut explanation =
            Sources::find(&[dir.to_owned()], false).map(explain).unwrap_or_default();
        last_reports::add(&mut explanation.attempts, last_reports::read(control));
        Some(Self::of(explanation.attempts.last()?, &explanation)).filter(Self::is_over)
    }

    pub fn of(attempt: &AttemptSummary, explanation: &Explanation) -> Self {
        let is_its = |it: &&Finding| {
            matches!(it.kind, Kind::Hang | Kind::Death) && it.attempt() == attempt.attempt
        };
        let mut findings = Vec::from_iter(explanation.findings.iter().filter(is_its).cloned());
        findings.sort_by_key(|it| it.kind != Kind::Hang);

        // The messages of one error differ from rank to rank, in addresses and the like.
        let mut alike: BTreeMap<_, Vec<&End>> = BTreeMap::new();
        for end in &attempt.ends {
            let is_blamed = findings.iter().any(|it| it.ranks.binary_search(&end.rank).is_ok());
            let is_apart = is_blamed && end.how == How::Exception;
            alike.entry((end.how, end.text.split(':').next(), is_apart)).or_default().push(end);
        }
        let mut ends = Vec::from_iter(alike.into_values().map(|ends| SharedEnd {
            ranks: ends.iter().map(|it| it.rank).collect(),
            how: ends[0].how,
            text: ends[0].text.clone(),
        }));
        let blamed = BTreeSet::from_iter(findings.iter().flat_map(|it| &it.ranks));
        ends.sort_by_key(|it| {
            (!it.ranks.iter().any(|it| blamed.contains(it)), it.how <= How::Normally)
        });
        Self {
            attempt: attempt.attempt,
            world_size: attempt.world_size,
            step: attempt.ends.iter().map(|it| it.step).max().unwrap_or_default(),
            unix_ms: attempt.ends.iter().map(|it| it.unix_ms).fold(0.0, f64::max),
            ends,
            findings,
        }
    }

    pub fn is_over(&self) -> bool {
        self.ends.iter().all(|it| it.how != How::Running)
    }

    pub fn is_normal(&self) -> bool {
        self.findings.is_empty() && self.ends.iter().all(|it| it.how == How::Normally)
    }

    pub fn hang(&self) -> Option<&Finding> {
        self.findings.iter().find(|it| it.kind == Kind::Hang)
    }

    /// "ended in step 777, at 2026-12-31 03:22:40 UTC".
    pub fn when(&self) -> String {
        let time = jiff::Timestamp::from_millisecond(self.unix_ms as i64).unwrap_or_default();
        let (step, time) = (number(self.step), time.strftime("%F %T UTC"));
        let has_left_no_word = |it: &SharedEnd| matches!(it.how, How::Unknown | How::OomKiller);
        match self.ends.iter().all(has_left_no_word) {
            _ if self.is_normal() => {
                format!("ended normally at {time}, with its counter at step {step}")
            }
            true => format!("ended in step {step} or soon after, at {time}"),
            false => format!("ended in step {step}, at {time}"),
        }
    }

    /// "rank 5 raised ValueError: bad sample; ranks 0-4 were ended by SIGTERM".
    pub fn how(&self) -> String {
        let clause = |SharedEnd { ranks, text, .. }: &SharedEnd| {
            let (who, text) = (some_ranks(ranks.iter().copied()), shortened(text, MAX_END_BYTES));
            match (ranks.len(), text.split_once(' ')) {
                (2.., _) if ranks.len() == self.world_size => format!("every rank {text}"),
                (2.., Some(("was", rest))) => {
                    format!("{who} were {}", rest.replace("its host", "their hosts"))
                }
                (2.., Some(("is", rest))) => format!("{who} are {rest}"),
                _ => format!("{who} {text}"),
            }
        };
        let count = |ends: &[SharedEnd]| ends.iter().map(|it| it.ranks.len()).sum::<usize>();
        let (told, rest) = self.ends.split_at(self.ends.len().min(MAX_TOLD));
        let mut clauses = Vec::from_iter(told.iter().map(clause));
        clauses.extend((!rest.is_empty()).then(|| format!("{} more did otherwise", count(rest))));
        let unseen = self.world_size.saturating_sub(count(&self.ends));
        clauses.extend((unseen > 0).then(|| format!("{unseen} more left no record here")));
        clauses.join("; ")
    }

    /// Why it ended, in a line or two, unless it ended normally.
    pub fn reasons(&self) -> Vec<String> {
        let line = |it: &Finding| format!("{}: {}", it.title().to_lowercase(), it.text);
        match self.findings.is_empty() {
            _ if self.is_normal() => Vec::new(),
            true => vec![format!("death: {}", self.how())],
            false => self.findings.iter().take(MAX_TOLD).map(line).collect(),
        }
    }
}
