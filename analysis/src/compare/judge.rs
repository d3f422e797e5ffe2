//! Whether two entries hold the same values.

use super::described::{Described, is_fill};
use super::entry::{Entry, Item, Role, Value};
use super::gap::{Gap, Verdict, against, brief};
use super::measure::Measure;
use super::name::Phase;
use super::noise::{GAIN, MAX_SCATTER, MAX_SHIFT, Noise};
use super::read::Dump;
use super::tolerance::{Allowance, Tolerance};
use super::{Mode, Options};

/// A gradient that is zero in theory, like that of an attention key's bias, is all rounding. It is
/// judged as if it were at least this share of its module's largest.
const LEAST_GRADIENT: f64 = 0.01;
/// The spacing of float16 near zero, where gradients often are.
const FLOAT16_STEP: f64 = 6e-8;

/// Judges the entries of two dumps, which it must be shown in their order.
pub struct Judge<'a> {
    measure: Measure<'a>,
    options: &'a Options,
    noise: &'a mut Noise,
    /// Whether the runs made the same calls in the same types.
    is_alike: bool,
}

/// One place in two entries.
pub struct Judged {
    /// The index of its item on each side.
    pub places: [Option<usize>; 2],
    pub verdict: Verdict,
}

/// What the inputs of the entry at hand have shown.
#[derive(Default)]
struct Inputs {
    differ: bool,
    /// The largest typical error among them.
    scatter: f64,
    are_undecided: bool,
    /// Whether there was noise before this entry.
    follow_noise: bool,
}

impl Judged {
    pub fn items<'a, 'b>(&self, entries: &'a [Entry<'b>; 2]) -> [Option<&'a Item<'b>>; 2] {
        [0, 1].map(|side| self.places[side].map(|at| &entries[side].items[at]))
    }
}

impl<'a> Judge<'a> {
    pub fn new(
        dumps: [&'a Dump<'a>; 2],
        options: &'a Options,
        noise: &'a mut Noise,
        is_alike: bool,
    ) -> Self {
        noise.begin_step();
        Self {
            measure: Measure { dumps, modes: options.modes(is_alike) },
            options,
            noise,
            is_alike,
        }
    }

    /// Takes note of an entry that only one run made, which may be a cast.
    pub fn see(&mut self, entry: &Entry<'_>) {
        for tensor in entry.tensors_of(Role::Output).filter(|it| it.is_narrow()) {
            self.noise.tolerance = self.noise.tolerance.max(self.tolerance(tensor));
        }
    }

    /// Whether two results of one shape differ, which operators of other names gave.
    pub fn differ(&self, entry: &Entry<'_>, item: &Item<'_>, tensors: [&Described<'_>; 2]) -> bool {
        self.measure.tensors(tensors, self.allowance(entry, item, tensors)).difference().is_some()
    }

    /// A's values in their order, and then those that only B has.
    pub fn entries(&mut self, entries: &[Entry<'_>; 2]) -> Vec<Judged> {
        let ([a, b], places) = (entries, counterparts(entries));
        self.noise.enter(a);
        let mut inputs = Inputs {
            follow_noise: self.noise.is_present(),
            are_undecided: self.noise.kept_undecided(a),
            ..Inputs::default()
        };
        let changes_type = places.iter().any(|places| {
            let dtype = |side: usize| Some(&entries[side].items[places[side]?].tensor()?.dtype);
            dtype(0).zip(dtype(1)).is_some_and(|(a, b)| a != b)
        });
        let judge = |places| {
            let mut judged = Judged { places, verdict: Verdict::default() };
            judged.verdict = match judged.items(entries) {
                [Some(x), Some(y)] => self.items(a, [x, y], &mut inputs, changes_type),
                [Some(item), None] => self.one_sided(b, item, "B"),
                [_, item] => item.map(|it| self.one_sided(a, it, "A")).unwrap_or_default(),
            };
            judged
        };
        places.into_iter().map(judge).collect()
    }

    /// On an `item` that the `entry` of the run called `lacking` does not have.
    fn one_sided(&self, entry: &Entry<'_>, item: &Item<'_>, lacking: &str) -> Verdict {
        let [a, b] = self.measure.dumps;
        let is_recorded = a.has(item.role)
            && b.has(item.role)
            && (a.is_msprobes == b.is_msprobes || entry.name.is_call() && !entry.name.is_root());
        if !is_recorded
            || matches!(item.value, Value::Opaque)
            || item.is_buffer()
            || entry.may_hide(item)
        {
            return Verdict::default();
        }
        // A module also lists the parameters of those below it that it did not call.
        let is_own_weight = (item.role == Role::Parameter || entry.phase == Phase::Gradients)
            && item.path.matches('.').count() <= 1;
        let gap = Gap::total(format!("it is missing from {lacking}"));
        Verdict { is_formal: !is_own_weight, ..gap.into() }
    }

    fn items(
        &mut self,
        entry: &Entry<'_>,
        [a, b]: [&Item<'_>; 2],
        inputs: &mut Inputs,
        changes_type: bool,
    ) -> Verdict {
        let formal = |gap: Gap| Verdict { is_formal: a.role != Role::Output, ..gap.into() };
        let verdict = match (&a.value, &b.value) {
            (Value::Tensor(it), _) | (_, Value::Tensor(it)) if it.is_object => Verdict::default(),
            (Value::Tensor(x), Value::Tensor(y)) => self.tensors(entry, a, [x, y], inputs),
            // Some arguments are limits of the type, such as `finfo.eps`.
            (Value::Float(x), Value::Float(y)) if changes_type => formal(self.floats(*x, *y)),
            (Value::Float(x), Value::Float(y)) => self.floats(*x, *y).into(),
            (Value::Plain(x), Value::Plain(y)) => {
                formal(Gap::unless_equal("it", x, y).unwrap_or_default())
            }
            (Value::Opaque, _) | (_, Value::Opaque) => Verdict::default(),
            (x, y) => formal(Gap::total(format!("it is {}", against(shown(x), shown(y))))),
        };
        if a.role != Role::Output {
            inputs.differ |= verdict.difference().is_some() && !verdict.is_formal;
            inputs.scatter =
                inputs.scatter.max(if verdict.is_formal { 0.0 } else { verdict.scatter() });
            inputs.are_undecided |= verdict.is_undecided;
        }
        verdict
    }

    fn tensors(
        &mut self,
        entry: &Entry<'_>,
        item: &Item<'_>,
        tensors: [&Described<'_>; 2],
        inputs: &Inputs,
    ) -> Verdict {
        let ([a, b], role) = (tensors, item.role);
        let learns = a.requires_grad.zip(b.requires_grad).filter(|_| role == Role::Parameter);
        if let Some(gap) = learns.and_then(|(a, b)| Gap::unless_equal("requires_grad", a, b)) {
            return gap.into();
        }
        let allowance = self.allowance(entry, item, tensors);
        let mut verdict = match form(a, b) {
            Some(gap) => {
                Verdict { is_formal: role == Role::Input || item.is_buffer(), ..gap.into() }
            }
            None => self.measure.tensors(tensors, allowance),
        };
        if verdict.difference().is_some() {
            if !self.is_rounding(entry, role, tensors, &verdict, inputs) {
                return verdict;
            }
            let is_choice = a.is_exact() || a.shape != b.shape;
            self.noise.is_rerouted |=
                is_choice && !entry.name.class().to_lowercase().contains("pool");
            // Where few values were touched by it, the rest can be compared from here on.
            if a.is_exact() || !inputs.are_undecided || verdict.scatter() > MAX_SCATTER / 2.0 {
                self.noise.leave_undecided(entry, tensors);
                return Verdict { is_undecided: true, ..Verdict::default() };
            }
            verdict.gap.iter_mut().for_each(|gap| gap.difference = None);
        }
        self.note_noise(tensors, &verdict);
        if role != Role::Parameter && allowance.least_scale == 0.0 {
            self.noise.allow(tensors, verdict.scatter());
        }
        verdict
    }

    fn note_noise(&mut self, [a, b]: [&Described<'_>; 2], verdict: &Verdict) {
        // msprobe's statistics of a half type are too coarse to show that it has noise.
        let may_hide_noise = verdict.mode == Some(Mode::Statistics)
            && self.measure.dumps.iter().any(|it| it.is_msprobes);
        let is_off = verdict.gap.as_ref().is_some_and(|it| it.error > 0.0);
        let is_noisy = if a.is_narrow() || b.is_narrow() {
            is_off || may_hide_noise || a.dtype != b.dtype
        } else {
            is_off && !self.is_alike && !a.is_exact()
        };
        if is_noisy {
            self.noise.tolerance =
                self.noise.tolerance.max(self.tolerance(a)).max(self.tolerance(b));
        }
    }

    /// Whether rounding alone can have made a difference that is larger than any tolerance.
    fn is_rounding(
        &self,
        entry: &Entry<'_>,
        role: Role,
        tensors: [&Described<'_>; 2],
        verdict: &Verdict,
        inputs: &Inputs,
    ) -> bool {
        let [a, b] = tensors;
        let breaks = |it: &Described<'_>| it.non_finite()[..2].contains(&true);
        if !self.noise.is_present() || inputs.differ || breaks(a) != breaks(b) {
            return false;
        }
        if self.noise.is_undecided(tensors) {
            return true;
        }
        let is_near = |x: f64, y: f64, scale: f64| (x - y).abs() <= MAX_SHIFT * scale;
        // A slice of what was left undecided is not known by its fingerprint.
        let may_be_routed = self.noise.is_rerouted && !entry.name.is_module();
        if a.shape != b.shape && !inputs.are_undecided {
            let may_be_expert = inputs.follow_noise && entry.name.is_module() && a.shape.len() <= 2;
            let may_be_slice = may_be_routed && a.shape.len() <= 3;
            return role == Role::Input
                && (may_be_expert || may_be_slice)
                && differ_by_few_rows(a, b);
        }
        match role {
            Role::Output if inputs.are_undecided => true,
            Role::Output if inputs.scatter == 0.0 => false,
            // A choice between values that are nearly equal, as by `topk` or `max_pool2d`.
            Role::Output if a.is_exact() => {
                match (verdict.distance, a.figures.norm.zip(b.figures.norm)) {
                    (Some(distance), _) => distance.within_1_permille >= 1.0 - MAX_SHIFT,
                    (_, norms) => norms.is_none_or(|(x, y)| is_near(x, y, x.max(y))),
                }
            }
            Role::Output if entry.name.is_module() => false,
            // A square or a product adds up the errors of its factors.
            Role::Output if verdict.scatter() <= GAIN * inputs.scatter => true,
            Role::Output => self.is_ill_conditioned(entry, tensors),
            Role::Input if a.is_exact() => {
                may_be_routed
                    && !["loss", "embedding"].iter().any(|it| entry.name.class().contains(it))
            }
            // Tokens that are sorted by expert are in other rows, and have the same norm.
            Role::Input if self.noise.is_rerouted && a.shape.len() <= 2 => {
                let norms = a.figures.norm.zip(b.figures.norm);
                norms.is_some_and(|(x, y)| (x - y).abs() <= self.noise.tolerance * x.max(y))
            }
            Role::Input | Role::Parameter => false,
        }
    }

    /// Whether an operator's result is what is left of terms that cancel, or is divided by that.
    fn is_ill_conditioned(&self, entry: &Entry<'_>, [a, b]: [&Described<'_>; 2]) -> bool {
        let operator = entry.name.class();
        let is_any = |words: &[&str]| operator.split('_').any(|it| words.contains(&it));
        let terms = entry.tensors_of(Role::Input).filter(|it| !it.is_exact() && !it.is_masked());
        let largest_term = terms.map(|it| it.figures.magnitude()).fold(0.0, f64::max);
        let gap = [(a.figures.max, b.figures.max), (a.figures.min, b.figures.min)]
            .map(|(x, y)| x.zip(y).map_or(f64::INFINITY, |(x, y)| (x - y).abs()));
        let is_small = a.figures.magnitude() < MAX_SHIFT * largest_term;
        // A normalization also returns the mean that it took away.
        let is_statistic =
            is_any(&["norm"]) && entry.tensors_of(Role::Output).any(|it| it.len() > a.len());
        is_any(&["addcdiv", "adam", "adamw", "sign"])
            || (is_statistic || is_any(&["sum", "mean", "add", "sub", "backward"]))
                && is_small
                && gap[0].max(gap[1]) <= self.noise.tolerance * largest_term
    }

    /// A Python float has often been a float32 tensor's value.
    fn floats(&self, a: f64, b: f64) -> Gap {
        let error = match (a - b).abs() {
            _ if a == b || (a.is_nan() && b.is_nan()) || (is_fill(a) && is_fill(b)) => 0.0,
            gap if gap.is_finite() => gap / a.abs().max(b.abs()),
            _ => f64::INFINITY,
        };
        let allowed = Tolerance::chosen(&self.options.tolerances, "float32")
            .unwrap_or_else(|| Tolerance::usual("float32").max(self.noise.tolerance));
        Gap::new(error, allowed, || format!("it is {}", against(brief(a), brief(b))))
    }

    fn allowance(
        &self,
        entry: &Entry<'_>,
        item: &Item<'_>,
        [a, b]: [&Described<'_>; 2],
    ) -> Allowance {
        if a.is_exact() && b.is_exact() {
            return Allowance::default();
        }
        let coarser = if Tolerance::usual(&a.dtype) < Tolerance::usual(&b.dtype) { b } else { a };
        let least_share = match item.role {
            Role::Output if entry.phase == Phase::Gradients => {
                LEAST_GRADIENT.max(self.noise.tolerance.sqrt())
            }
            // A bias that began as zero is made of noisy updates alone.
            Role::Parameter if self.noise.of_weights > 0.0 && !item.is_buffer() => 1.0,
            _ => 0.0,
        };
        let siblings = entry.tensors().take_while(|_| least_share > 0.0);
        let siblings = siblings.filter(|(it, _)| it.role == item.role && !it.is_buffer());
        let largest = siblings.map(|(_, it)| it.figures.magnitude()).fold(0.0, f64::max);
        let is_float16 = a.dtype == "float16" || b.dtype == "float16";
        let spacing = if is_float16 { FLOAT16_STEP } else { 0.0 };
        let relative = self.tolerance(coarser);
        let allowance = Allowance {
            relative,
            scatter: None,
            outlier: relative,
            absolute: self.options.absolute_tolerance.unwrap_or(spacing),
            least_scale: largest * least_share,
        };
        match Tolerance::chosen(&self.options.tolerances, &coarser.dtype) {
            Some(_) => allowance,
            // A buffer may hold statistics of the activations.
            None if item.is_buffer() => self.noise.widen(allowance, Role::Output, a.len()),
            None => self.noise.widen(allowance, item.role, a.len()),
        }
    }

    fn tolerance(&self, tensor: &Described<'_>) -> f64 {
        Tolerance::chosen(&self.options.tolerances, &tensor.dtype)
            .unwrap_or_else(|| Tolerance::usual(&tensor.dtype))
    }
}

/// The index on each side of each value: A's in their order, and then those that only B has.
fn counterparts([a, b]: &[Entry<'_>; 2]) -> Vec<[Option<usize>; 2]> {
    let by_path = b.places();
    let mut is_free = vec![true; b.items.len()];
    let mut places: Vec<_> =
        a.items.iter().map(|it| by_path.get(it.path.as_str()).copied()).collect();
    // Gradients are numbered by the tensors of the call, so a mask more shifts those after it.
    let form = |it: &Item<'_>| (it.role, it.tensor().map(|it| it.shape.clone()));
    let may_be_shifted = a.name.is_module() && a.phase == Phase::Backward && places.contains(&None);
    if may_be_shifted && a.items.iter().map(form).eq(b.items.iter().map(form)) {
        places = (0..a.items.len()).map(Some).collect();
    }
    places.iter().flatten().for_each(|&at| is_free[at] = false);
    let extras = (0..b.items.len()).filter(|&at| is_free[at]).map(|at| [None, Some(at)]);
    places.into_iter().enumerate().map(|(at, other)| [Some(at), other]).chain(extras).collect()
}

/// As what an expert takes does, when it gets a token more or fewer.
fn differ_by_few_rows(a: &Described<'_>, b: &Described<'_>) -> bool {
    let mut lengths = a.shape.iter().zip(&b.shape).filter(|(x, y)| x != y);
    let is_near = |(x, y): (&Option<u64>, &Option<u64>)| {
        x.zip(*y).is_some_and(|(x, y)| x.abs_diff(y) <= 2.max(x / 8))
    };
    a.shape.len() == b.shape.len()
        && lengths.next().is_some_and(is_near)
        && lengths.next().is_none()
}

/// A difference that can be told without the values.
fn form(a: &Described<'_>, b: &Described<'_>) -> Option<Gap> {
    let kind = |it: &Described<'_>| (it.is_exact(), it.dtype.contains("complex"));
    let shapes =
        || Gap::total(format!("the shape is {}", against(a.shown_shape(), b.shown_shape())));
    let dtypes =
        || Gap::unless_equal("the dtype", &a.dtype, &b.dtype).filter(|_| kind(a) != kind(b));
    (a.shape != b.shape).then(shapes).or_else(dtypes)
}

fn shown(value: &Value<'_>) -> String {
    match value {
        Value::Float(number) => brief(*number),
        Value::Plain(json) => json.to_string(),
        _ => "a tensor".into(),
    }
}
