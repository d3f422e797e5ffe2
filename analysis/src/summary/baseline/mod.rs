//! What changed between two runs, and whether the step is slower for it.

mod host_speed;
mod noise;
mod run;

use std::collections::BTreeMap;

use indexmap::IndexMap;
use serde::Serialize;

use self::noise::Estimate;
pub use self::run::Run;
use self::run::Times;
use crate::finding::{Cause, Finding, Frame, Kind};
use crate::words::millis;

/// Times on the mean rank, before and after. Lists of names start with the largest change.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Changes {
    /// What the times are per: `step`, or `trace` if any trace has no steps.
    pub per: &'static str,
    /// The mean step, and then its parts.
    pub step: Vec<Change>,
    /// Their own time, without the modules in them.
    pub modules: Vec<Change>,
    /// One for each function, since lines move as code is edited.
    pub lines: Vec<Change>,
    pub ops: Vec<Change>,
    pub kernels: Vec<Change>,
    /// The user's ranges.
    pub ranges: Vec<Change>,
    pub verdict: Verdict,
    /// The typical step's growth as a share of the baseline's, and how much of that could be chance.
    pub growth: Option<f64>,
    pub noise: Option<f64>,
    /// The verdict, with its numbers.
    pub text: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// By more than the limit, and than the noise.
    Slower,
    /// By more than the limit, but it could be chance.
    WithinNoise,
    NotSlower,
    #[default]
    TooFewSteps,
    /// They were not recorded alike.
    Unlike,
}

/// One time in both runs. It is 0 in one that lacks the name.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Change {
    /// What took the time.
    pub name: String,
    pub before_us: f64,
    pub after_us: f64,
}

impl Change {
    pub fn growth_us(&self) -> f64 {
        self.after_us - self.before_us
    }
}

impl Changes {
    /// Compares `after` with its baseline. It is slower if it has grown by more than `limit`.
    pub fn between(before: &Run, after: &Run, limit: f64) -> Self {
        let per_step = before.has_steps() && after.has_steps();
        let times = |list: fn(&Run) -> &Times<String>| pair([before, after], per_step, list);
        let listed = |list| changes(times(list));
        let by_size = |mut changes: Vec<Change>| {
            changes.sort_by(|a, b| b.growth_us().abs().total_cmp(&a.growth_us().abs()));
            changes
        };
        let mut changes = Self {
            per: if per_step { "step" } else { "trace" },
            step: if per_step { listed(|it| &it.parts) } else { Vec::new() },
            modules: by_size(listed(|it| &it.modules)),
            lines: by_size(by_function(pair([before, after], per_step, |it| &it.lines))),
            ops: by_size(listed(|it| &it.ops)),
            kernels: by_size(listed(|it| &it.kernels)),
            ranges: by_size(listed(|it| &it.ranges)),
            ..Self::default()
        };
        changes.judge(before, after, limit);
        changes
    }

    /// There is one if it is slower.
    pub fn finding(&self, after: &Run) -> Option<Finding> {
        let (growth, noise) =
            self.growth.zip(self.noise).filter(|_| self.verdict == Verdict::Slower)?;
        let grown = |part: &str| self.step.iter().find(|it| it.name == part).map(Change::growth_us);
        let step_us = grown("step")?;
        let causes = [("data", Cause::Data), ("communication", Cause::Communication)];
        let cause = causes.into_iter().find(|it| grown(it.0).is_some_and(|us| us > step_us / 2.0));
        let is_named = !self.explanation().is_empty();
        Some(Finding {
            kind: Kind::Slowdown,
            ranks: Vec::new(),
            first_step: after.step_ms.keys().next().copied(),
            last_step: after.step_ms.keys().next_back().copied(),
            cause: cause.map_or(if is_named { Cause::Code } else { Cause::Unknown }, |it| it.1),
            lost_ms: (step_us / 1e3).max(0.0) * after.step_ms.len() as f64,
            text: self.text.clone(),
            evidence: [("growth", growth), ("noise", noise)].into(),
            advice: None,
        })
    }

    fn judge(&mut self, before: &Run, after: &Run, limit: f64) {
        let difference = before.difference_from(after);
        let (Some(old), Some(new)) = (Estimate::of(before), Estimate::of(after)) else {
            self.text = "a run has no steps, so the two cannot be compared step by step.".into();
            return;
        };
        let host = host_speed::factor(before, after);
        let growth = new.ms / host / old.ms - 1.0;
        self.growth = Some(growth);
        self.noise = old.noise_ms.zip(new.noise_ms).map(|(a, b)| a.hypot(b) / old.ms);
        let (percent, way) = (growth.abs() * 100.0, if growth < 0.0 { "faster" } else { "slower" });
        let allowance = match (host - 1.0) * 100.0 {
            -0.5..0.5 => String::new(),
            percent => format!(", once {percent:+.1}% is put down to the speed of the host"),
        };
        let measured = format!(
            "the typical step takes {}, and is {percent:.1}% {way} than the baseline's {}{allowance}",
            millis(new.ms),
            millis(old.ms)
        );
        (self.verdict, self.text) = match (difference, self.noise) {
            (Some(difference), _) => (
                Verdict::Unlike,
                format!("the runs are not alike, so their times say little: {difference}."),
            ),
            (None, None) => {
                let needed = noise::MIN_STEPS;
                let remedy = format!("record at least {needed} in each run, and better 30");
                (
                    Verdict::TooFewSteps,
                    format!("{measured}, but there are too few steps to tell; {remedy}."),
                )
            }
            (None, Some(noise)) => {
                let said = format!("{measured}; the noise is {:.1}%", noise * 100.0);
                if growth <= limit {
                    (Verdict::NotSlower, format!("{said}."))
                } else if growth <= noise.max(limit + noise::MARGIN * noise) {
                    let remedy = "record more steps, or on a quieter machine";
                    (Verdict::WithinNoise, format!("{said}, so that may be chance; {remedy}."))
                } else {
                    (Verdict::Slower, format!("{said}.{}", self.explanation()))
                }
            }
        };
    }

    /// The names that each account for a good part of the step's growth.
    fn explanation(&self) -> String {
        const MIN_SHARE: f64 = 0.2;
        let least_us = self.step.first().map_or(0.0, Change::growth_us).max(0.0) * MIN_SHARE;
        let low_level = if self.kernels.is_empty() {
            ("Operators", &self.ops)
        } else {
            ("Kernels", &self.kernels)
        };
        let lists = [("Modules", &self.modules), ("Lines", &self.lines), low_level];
        let sentences = lists.into_iter().filter_map(|(what, list)| {
            let grown = list.iter().filter(|it| it.growth_us() > least_us).take(3).map(|it| {
                let name = it.name.trim_start_matches("void ");
                let name = if what == "Kernels" {
                    name.split(['<', '(']).next().unwrap_or(name)
                } else {
                    name
                };
                format!("{name} +{}", millis(it.growth_us() / 1e3))
            });
            let grown = Vec::from_iter(grown);
            (!grown.is_empty()).then(|| format!(" {what}: {}.", grown.join(", ")))
        });
        sentences.collect()
    }
}

/// Each name's microseconds in both runs, in the order in which the names are first met.
fn pair<K: Clone + Eq + std::hash::Hash>(
    runs: [&Run; 2],
    per_step: bool,
    list: fn(&Run) -> &Times<K>,
) -> IndexMap<K, [f64; 2]> {
    let mut pairs = IndexMap::<K, [f64; 2]>::new();
    for (side, run) in runs.into_iter().enumerate() {
        for (name, time) in list(run) {
            pairs.entry(name.clone()).or_default()[side] +=
                if per_step { time.per_step_us } else { time.per_trace_us };
        }
    }
    pairs
}

fn changes(pairs: impl IntoIterator<Item = (String, [f64; 2])>) -> Vec<Change> {
    let change =
        |(name, [before_us, after_us]): (_, [f64; 2])| Change { name, before_us, after_us };
    pairs.into_iter().map(change).collect()
}

/// Each function is named by the line whose change is most like its own. Two checkouts are in
/// different directories, so a file is known by its name alone.
fn by_function(lines: IndexMap<Frame, [f64; 2]>) -> Vec<Change> {
    let mut functions = BTreeMap::<_, BTreeMap<_, (&Frame, [f64; 2])>>::new();
    for (frame, [before, after]) in &lines {
        let function = functions.entry((frame.file_name(), &frame.function)).or_default();
        let (_, sums) = function.entry(frame.line).or_insert((frame, [0.0; 2]));
        *sums = [sums[0] + before, sums[1] + after];
    }
    changes(functions.into_values().filter_map(|lines| {
        let sums = [0, 1].map(|side| lines.values().map(|it| it.1[side]).sum::<f64>());
        let distance = |[before, after]: [f64; 2]| ((after - before) - (sums[1] - sums[0])).abs();
        let (frame, _) = lines.values().min_by(|a, b| distance(a.1).total_cmp(&distance(b.1)))?;
        Some((frame.brief(), sums))
    }))
}
