//! The module that takes far more of the step than it should.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::over::{Loss, Over};
use super::{Capture, MIN_LOSS_MS, wording};
use crate::finding::{Cause, Finding, Kind};
use crate::statistics::median;
use crate::summary::model::{Module, Rank, pattern};
use crate::words::millis;

/// A repeated module is slow at this many times its like, if the difference is this much of a step.
const OUTLIER: f64 = 2.0;
const MIN_OUTLIER_SHARE: f64 = 0.1;
/// One module dominates at this share, and all of one pattern together at the second.
const DOMINANT_SHARES: [f64; 2] = [0.4, 0.5];
/// In a model with fewer kinds of module than this, some kind must dominate.
const MIN_PATTERNS: usize = 6;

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

pub fn rule(capture: &Capture) -> Vec<Finding> {
    let mut by_name = BTreeMap::<_, Vec<_>>::new();
    for loss in capture.ranks.iter().flat_map(slow_modules) {
        by_name.entry(loss.to.name.clone()).or_default().push(loss);
    }
    let overs = by_name.into_values().filter_map(|losses| Over::of(capture, losses));
    overs.map(|over| module_finding(&over)).collect()
}

fn slow_modules(rank: &Rank) -> Vec<Loss<'_, Slow<'_>>> {
    // Modules are alike if the numbered blocks that they are in have the same size.
    let (mut groups, mut sizes) = (BTreeMap::<_, Vec<_>>::new(), HashMap::new());
    for module in &rank.modules {
        let pattern = pattern(module.title());
        let around = module.parent.as_ref().and_then(|it| sizes.get(it)).copied();
        let size = if pattern.ends_with('*') { module.parameters } else { around.unwrap_or(0) };
        sizes.insert(&module.name, size);
        if module.calls > 0 {
            groups.entry((pattern, &module.class, size)).or_default().push(module);
        }
    }
    let kinds = BTreeSet::from_iter(groups.keys().map(|(pattern, class, _)| (pattern, class)));
    let can_dominate = kinds.len() >= MIN_PATTERNS;
    let losses = groups.into_iter().flat_map(|((pattern, ..), group)| {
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
        // The activations of a plain `Sequential` have no parameters to show how they differ.
        let is_alike = it.parameters > 0 || it.line.is_some() || !pattern(&it.name).ends_with('*');
        (is_alike && loss.reaches(MIN_OUTLIER_SHARE, MIN_LOSS_MS)).then_some(loss)
    });
    losses.collect()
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
