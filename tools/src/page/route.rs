//! The names of the page's parts, as the script asks for them and a saved page keeps them.

use std::fmt;
use std::ops::RangeInclusive;

use dyn_prof_protocol::id::Id;

#[derive(Debug, Clone, PartialEq)]
pub enum Route {
    Overview,
    /// What surrounds an attempt's plot. Attempt 0 is the latest.
    Timeline(usize),
    Plot(usize, RangeInclusive<u64>),
    Flame(Choice),
    Captures,
    Capture(Id),
    /// Where the ranks were as an attempt hung or died. Attempt 0 is the latest that did.
    LastStacks(usize),
    Stacks(Id),
}

/// Some steps of an attempt, on some ranks or else on all.
#[derive(Debug, Clone, PartialEq)]
pub struct Choice {
    pub attempt: usize,
    pub steps: RangeInclusive<u64>,
    pub ranks: Vec<u32>,
}

pub const ALL_STEPS: RangeInclusive<u64> = 0..=u64::MAX;

impl Route {
    pub fn parse(text: &str) -> Option<Self> {
        let steps = |text: &str| {
            let (first, last) = text.split_once('-')?;
            Some(first.parse().ok()?..=last.parse().ok()?).filter(|it| !it.is_empty())
        };
        Some(match Vec::from_iter(text.split('/'))[..] {
            ["overview"] => Self::Overview,
            ["timeline", attempt] => Self::Timeline(attempt.parse().ok()?),
            ["plot", attempt] => Self::Plot(attempt.parse().ok()?, ALL_STEPS),
            ["plot", attempt, range] => Self::Plot(attempt.parse().ok()?, steps(range)?),
            ["flame", attempt, range, ranks] => Self::Flame(Choice {
                attempt: attempt.parse().ok()?,
                steps: steps(range)?,
                ranks: ranks
                    .split_terminator(',')
                    .map(|it| it.parse().ok())
                    .collect::<Option<_>>()?,
            }),
            ["captures"] => Self::Captures,
            ["capture", id] => Self::Capture(id.parse().ok()?),
            ["stacks"] => Self::LastStacks(0),
            ["stacks", "attempt", attempt] => Self::LastStacks(attempt.parse().ok()?),
            ["stacks", id] => Self::Stacks(id.parse().ok()?),
            _ => return None,
        })
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Overview => write!(f, "overview"),
            Self::Timeline(attempt) => write!(f, "timeline/{attempt}"),
            Self::Plot(attempt, steps) if *steps == ALL_STEPS => write!(f, "plot/{attempt}"),
            Self::Plot(attempt, steps) => write!(f, "plot/{attempt}/{}", range(steps)),
            Self::Flame(choice) => {
                write!(f, "flame/{}/{}", choice.attempt, choice.within_attempt())
            }
            Self::Captures => write!(f, "captures"),
            Self::Capture(id) => write!(f, "capture/{id}"),
            Self::LastStacks(0) => write!(f, "stacks"),
            Self::LastStacks(attempt) => write!(f, "stacks/attempt/{attempt}"),
            Self::Stacks(id) => write!(f, "stacks/{id}"),
        }
    }
}

impl Choice {
    /// The timeline around these steps, with their flame graph under it.
    pub fn link(&self) -> String {
        format!("#timeline/{}/{}/{}", self.attempt, range(&self.around()), self.within_attempt())
    }

    pub fn around(&self) -> RangeInclusive<u64> {
        let (first, last) = (*self.steps.start(), *self.steps.end());
        let margin = ((last - first) / 2).max(30);
        first.saturating_sub(margin)..=last.saturating_add(margin)
    }

    fn within_attempt(&self) -> String {
        let ranks = Vec::from_iter(self.ranks.iter().map(u32::to_string));
        format!("{}/{}", range(&self.steps), ranks.join(","))
    }
}

fn range(steps: &RangeInclusive<u64>) -> String {
    format!("{}-{}", steps.start(), steps.end())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_route_reads_as_it_is_written_and_nothing_else_is_one() {
        for text in
            ["overview", "plot/1", "plot/2/5-9", "flame/1/4-4/", "flame/1/4-9/0,3", "stacks"]
        {
            assert_eq!(Route::parse(text).map(|it| it.to_string()).as_deref(), Some(text));
        }
        for text in ["", "plot/1/9-5", "plot/x", "flame/1/4-4/a", "capture/..", "capture/a/b"] {
            assert_eq!(Route::parse(text), None, "{text}");
        }
    }
}
