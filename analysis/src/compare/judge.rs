//! Whether two entries hold the same values.

use super::described::{Described, is_fill};
use super::entry::{Entry, Item, Role, Value};
use super::gap::{Agreement, Gap, against, brief};
use super::measure::Measure;
use super::name::Phase;
use super::noise::{MAX_SCATTER, Noise, spacing};
use super::pair::Pair;
use super::read::Dump;
use super::rounding::{Case, Inputs};
use super::tolerance::{Allowance, Tolerance};
use super::{Mode, Options};

/// A gradient that is zero in theory, like that of an attention key's bias, is all rounding. It is
/// judged as if it were at least this share of its module's largest.
const LEAST_GRADIENT: f64 = 0.01;

/// Judges the entries of two dumps, which it must be shown in their order.
pub struct Judge<'a> {
    measure: Measure<'a>,
    options: &'a Options,
    noise: &'a mut Noise,
    /// Whether the runs made the same calls in the same types.
    is_alike: bool,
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

    /// Gives each value of `pair` its verdict.
    pub fn pair(&mut self, Pair { entries, values, .. }: &mut Pair<'_>) {
        let [a, b] = &*entries;
        self.noise.enter(a);
        let mut inputs = Inputs::of(a, self.noise);
        let changes_type = values.iter().any(|it| {
            let [x, y] = it.items(entries).map(|it| Some(&it?.tensor()?.dtype));
            x.zip(y).is_some_and(|(x, y)| x != y)
        });
        for judged in values {
            judged.verdict = match judged.items(entries) {
                [Some(x), Some(y)] => self.items(a, [x, y], &mut inputs, changes_type),
                [Some(item), None] => self.one_sided(b, item, "B"),
                [_, item] => item.map(|it| self.one_sided(a, it, "A")).unwrap_or_default(),
            };
        }
    }

    /// On an `item` that the `entry` of the run called `lacking` does not have.
    fn one_sided(&self, entry: &Entry<'_>, item: &Item<'_>, lacking: &str) -> Agreement {
        let [a, b] = self.measure.dumps;
        let is_recorded = a.has(item.role)
            && b.has(item.role)
            && (a.is_msprobes == b.is_msprobes || entry.name.is_call() && !entry.name.is_root());
        if !is_recorded
            || matches!(item.value, Value::Opaque)
            || item.is_buffer()
            || entry.may_hide(item)
        {
            return Agreement::default();
        }
        // A module also lists the parameters of those below it that it did not call.
        let is_own_weight = (item.role == Role::Parameter || entry.phase == Phase::Gradients)
            && item.path.matches('.').count() <= 1;
        let gap = Gap::total(format!("it is missing from {lacking}"));
        Agreement { is_formal: !is_own_weight, ..gap.into() }
    }

    fn items(
        &mut self,
        entry: &Entry<'_>,
        [a, b]: [&Item<'_>; 2],
        inputs: &mut Inputs,
        changes_type: bool,
    ) -> Agreement {
        let formal = |gap: Gap| Agreement { is_formal: a.role != Role::Output, ..gap.into() };
        let verdict = match (&a.value, &b.value) {
            (Value::Tensor(it), _) | (_, Value::Tensor(it)) if it.is_object => Agreement::default(),
            (Value::Tensor(x), Value::Tensor(y)) => self.tensors(entry, a, [x, y], inputs),
            // Some arguments are limits of the type, such as `finfo.eps`.
            (Value::Float(x), Value::Float(y)) if changes_type => formal(self.floats(*x, *y)),
            (Value::Float(x), Value::Float(y)) => self.floats(*x, *y).into(),
            (Value::Plain(x), Value::Plain(y)) => {
                formal(Gap::unless_equal("it", x, y).unwrap_or_default())
            }
            (Value::Opaque, _) | (_, Value::Opaque) => Agreement::default(),
            (x, y) => formal(Gap::total(format!("it is {}", against(shown(x), shown(y))))),
        };
        if a.role != Role::Output {
            inputs.add([a, b], &verdict);
        }
        verdict
    }

    fn tensors(
        &mut self,
        entry: &Entry<'_>,
        item: &Item<'_>,
        tensors: [&Described<'_>; 2],
        inputs: &Inputs,
    ) -> Agreement {
        let ([a, b], role) = (tensors, item.role);
        let learns = a.requires_grad.zip(b.requires_grad).filter(|_| role == Role::Parameter);
        if let Some(gap) = learns.and_then(|(a, b)| Gap::unless_equal("requires_grad", a, b)) {
            return gap.into();
        }
        let allowance = self.allowance(entry, item, tensors);
        let mut verdict = match form(a, b) {
            Some(gap) => {
                Agreement { is_formal: role == Role::Input || item.is_buffer(), ..gap.into() }
            }
            None => self.measure.tensors(tensors, allowance),
        };
        if verdict.difference().is_some() {
            let case = Case { entry, tensors, verdict: &verdict, inputs, noise: self.noise };
            if !case.is_rounding(role) {
                return verdict;
            }
            let is_choice = a.is_exact() || a.shape != b.shape;
            self.noise.is_rerouted |=
                is_choice && !entry.name.class().to_lowercase().contains("pool");
            // Where few values were touched by it, the rest can be compared from here on.
            if a.is_exact() || !inputs.are_undecided || verdict.scatter() > MAX_SCATTER / 2.0 {
                self.noise.leave_undecided(entry, tensors);
                return Agreement { is_undecided: true, ..Agreement::default() };
            }
            verdict.gap.iter_mut().for_each(|gap| gap.difference = None);
        }
        self.note_noise(tensors, &verdict);
        if role != Role::Parameter && allowance.least_scale == 0.0 {
            self.noise.allow(tensors, verdict.scatter());
        }
        verdict
    }

    fn note_noise(&mut self, [a, b]: [&Described<'_>; 2], verdict: &Agreement) {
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
        let relative = self.tolerance(coarser);
        let allowance = Allowance {
            relative,
            scatter: None,
            outlier: relative,
            absolute: self.options.absolute_tolerance.or(spacing([a, b])).unwrap_or(0.0),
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
