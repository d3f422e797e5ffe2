//! The module or the function that takes far more of the step than it should.

use std::collections::BTreeMap;

use super::over::{Loss, Over};
use super::{Capture, MIN_LOSS_MS, straggler, wording};
use crate::finding::{Cause, Finding, Frame, Kind};
use crate::summary::median;
use crate::summary::model::{Line, Module, Rank, pattern};
use crate::words::millis;
use crate::work::Work;

/// A repeated module is slow at this many times its like, if the difference is this much of a step.
const OUTLIER: f64 = 2.0;
const MIN_OUTLIER_SHARE: f64 = 0.1;
/// One module dominates at this share, and all of one pattern together at the second.
const DOMINANT_SHARES: [f64; 2] = [1.0 / 3.0, 0.5];
/// In a model with fewer kinds of module than this, some kind must dominate.
const MIN_PATTERNS: usize = 6;
const MIN_FUNCTION_SHARE: f64 = 0.2;

/// Where a slow module is a slow line, or a straggler is, one finding names both.
pub fn modules_and_lines(capture: &Capture) -> Vec<Finding> {
    let mut findings = modules(capture);
    let told = findings.iter().flat_map(|it| it.evidence.frames.first().cloned());
    let told = Vec::from_iter(
        told.map(|it| (None, it))
            .chain(straggler::line(capture).map(|(rank, line)| (Some(rank), line.frame.clone()))),
    );
    findings.extend(functions(capture, &told));
    findings
}

/// One module, or all of one pattern.
struct Slow<'a> {
    name: String,
    modules: Vec<&'a Module>,
    /// The time of the others of its pattern in each pass, if it stands out from them.
    usual_ms: Option<[f64; 2]>,
}

fn own_ms(module: &Module) -> [f64; 2] {
    [module.typical_forward_us / 1e3, module.typical_backward_us / 1e3]
}

fn modules(capture: &Capture) -> Vec<Finding> {
    let mut by_name = BTreeMap::<_, Vec<_>>::new();
    for loss in capture.ranks.iter().flat_map(slow_modules) {
        by_name.entry(loss.to.name.clone()).or_default().push(loss);
    }
    let overs = by_name.into_values().filter_map(|losses| Over::of(capture, losses));
    overs.map(|over| module_finding(&over)).collect()
}

fn slow_modules(rank: &Rank) -> Vec<Loss<'_, Slow<'_>>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for module in rank.modules.iter().filter(|it| it.calls > 0) {
        groups.entry((pattern(module.title()), &module.class)).or_default().push(module);
    }
    let can_dominate = groups.len() >= MIN_PATTERNS;
    let losses = groups.into_iter().flat_map(|((pattern, _), group)| {
        let outliers = outliers(rank, &group);
        if !outliers.is_empty() || !can_dominate {
            return outliers;
        }
        let name = if let [one] = group[..] { one.title().to_owned() } else { pattern };
        let share = DOMINANT_SHARES[usize::from(group.len() > 1)];
        let ms = group.iter().flat_map(|it| own_ms(it)).sum();
        let loss = Loss::new(rank, ms, Slow { name, modules: group, usual_ms: None });
        Vec::from_iter(loss.filter(|it| it.reaches(share, MIN_LOSS_MS)))
    });
    losses.collect()
}

/// Those of one pattern and class that take far longer than the rest.
fn outliers<'a>(rank: &'a Rank, group: &[&'a Module]) -> Vec<Loss<'a, Slow<'a>>> {
    // The slowest must not set the standard.
    let usual = |pass: usize| {
        let mut times = Vec::from_iter(group.iter().map(|it| own_ms(it)[pass]));
        times.sort_by(f64::total_cmp);
        median(times.into_iter().rev().skip(1))
    };
    let (Some(forward), Some(backward)) = (usual(0), usual(1)) else { return Vec::new() };
    let ms = |module: &Module| own_ms(module).iter().sum::<f64>();
    let slow = group.iter().filter(|it| ms(it) >= OUTLIER * (forward + backward));
    let losses = slow.filter_map(|&it| {
        let usual_ms = Some([forward, backward]);
        let slow = Slow { name: it.name.clone(), modules: vec![it], usual_ms };
        let loss = Loss::new(rank, ms(it) - forward - backward, slow)?;
        (loss.reaches(MIN_OUTLIER_SHARE, MIN_LOSS_MS) && is_repeated(it, rank)).then_some(loss)
    });
    losses.collect()
}

/// Torch's layers in a plain `Sequential` share a pattern, but have sizes of their own.
fn is_repeated(module: &Module, rank: &Rank) -> bool {
    let has_children = || rank.modules.iter().any(|it| it.parent.as_ref() == Some(&module.name));
    !pattern(&module.name).ends_with('*') || module.line.is_some() || has_children()
}

fn module_finding(over: &Over<Slow>) -> Finding {
    let Loss { to: Slow { name, modules, usual_ms }, rank, step_ms, .. } = &over.worst;
    let passes = [0, 1].map(|pass| modules.iter().map(|it| own_ms(it)[pass]).sum::<f64>());
    let (class, place, share) = (&modules[0].class, &over.place, over.worst.of_step());
    let mut text = match usual_ms {
        Some(usual) => {
            let pass = usize::from(passes[1] - usual[1] > passes[0] - usual[0]);
            format!(
                "the {} pass of {name} ({class}) takes {}, where the other {} take {}. That is \
                 {share}{place}.",
                ["forward", "backward"][pass],
                millis(passes[pass]),
                pattern(name),
                millis(usual[pass]),
            )
        }
        None => {
            let [forward, backward] = passes.map(millis);
            let parts = match passes[1] > passes[0] {
                true => format!("{backward} backward, and {forward} forward"),
                false => format!("{forward} forward, and {backward} backward"),
            };
            format!("{name} ({class}) takes {share}{place}: {parts}.")
        }
    };
    let frame = modules.iter().find_map(|it| it.line.as_ref());
    let line = rank.lines.iter().find(|it| Some(&it.frame) == frame);
    let (frames, doing) = line.map(|it| (it.frames(), it.doing)).unwrap_or_default();
    text.extend(line.map(|_| format!(" Most of it is{}.", wording::whereabouts(&frames, doing))));
    let advice = match (doing, usual_ms) {
        (Some(_), _) => wording::advice(doing),
        (None, Some(_)) => {
            "See how its code and its inputs differ; --record-shapes shows their sizes."
        }
        (None, None) => "Start there: lower precision, a fused kernel or torch.compile may help.",
    };
    let cause = doing.map_or(Cause::Code, |it| it.cause());
    let mut finding = over.finding(Kind::SlowModule, cause, text, advice);
    // Some module must take the time, so only what is beyond the limit counts as lost.
    if usual_ms.is_none() && frame.is_none() {
        finding.lost_ms -= DOMINANT_SHARES[0] * step_ms * rank.steps.len() as f64;
    }
    finding
        .evidence
        .figures
        .extend([("forward_ms".into(), passes[0]), ("backward_ms".into(), passes[1])]);
    finding.evidence.frames = frames;
    finding
}

/// `told` are the lines that other findings name, for one rank or for all.
fn functions(capture: &Capture, told: &[(Option<u32>, Frame)]) -> Vec<Finding> {
    let mut by_function = BTreeMap::<_, Vec<_>>::new();
    for rank in capture.ranks {
        for function in &rank.functions {
            let key = (&function.file, &function.function);
            let loss = Loss::new(rank, function.typical_other_us / 1e3, ());
            let Some(loss) = loss.filter(|it| it.reaches(MIN_FUNCTION_SHARE, MIN_LOSS_MS)) else {
                continue;
            };
            let lines = rank.lines.iter().filter(|it| (&it.frame.file, &it.frame.function) == key);
            let Some(line) = lines.max_by(|a, b| a.other_us.total_cmp(&b.other_us)) else {
                continue;
            };
            let is_told = |(of, frame): &(Option<u32>, Frame)| {
                frame.is_in_function_of(&line.frame) && of.is_none_or(|it| rank.rank == Some(it))
            };
            if !told.iter().any(is_told) {
                by_function.entry(key).or_default().extend(Loss::new(rank, loss.ms, line));
            }
        }
    }
    let overs = by_function.into_values().filter_map(|losses| Over::of(capture, losses));
    let finding = |over: Over<&Line>| {
        let (Line { doing, module, .. }, frames) = (over.worst.to, over.worst.to.frames());
        let (share, place) = (over.worst.of_step(), &over.place);
        let at = wording::whereabouts(&frames, *doing);
        let mut text = format!("{share} is spent{at}, outside any operator{place}.");
        let module = module.as_ref().filter(|it| !it.is_empty());
        text.extend(module.map(|it| format!(" That is within {it}.")));
        let work = doing.unwrap_or(Work::Python);
        let mut finding =
            over.finding(Kind::SlowLine, work.cause(), text, wording::advice(Some(work)));
        finding.evidence.frames = frames;
        finding
    };
    overs.map(finding).collect()
}
