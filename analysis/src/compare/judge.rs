//! Whether two values are the same.

use std::fmt::Display;
use std::path::PathBuf;

use super::described::Described;
use super::entry::{Entry, Item, Phase, Role, Value};
use super::read::Dump;
use super::tolerance::{Allowance, Tolerance};
use super::{Mode, Options, statistics};
use crate::tensor::distance::Distance;
use crate::tensor::file;

/// A gradient that is zero in theory, like that of an attention key's bias, is all rounding. It is
/// judged as if it were this share of its module's largest.
const LEAST_GRADIENT: f64 = 0.01;
/// The spacing of float16 near zero, where gradients often are.
const FLOAT16_STEP: f64 = 6e-8;

/// How far apart two values are.
#[derive(Debug, Default)]
pub struct Gap {
    /// Relative to their size. Infinite for what has no degrees, such as a shape.
    pub error: f64,
    /// What differs, if that is more than is allowed.
    pub difference: Option<String>,
}

/// What was found of one value, and how.
#[derive(Debug, Default)]
pub struct Verdict {
    /// `None` if the dumps do not show enough.
    pub gap: Option<Gap>,
    pub mode: Option<Mode>,
    pub tolerance: Option<f64>,
    pub distance: Option<Distance>,
    /// Why its files were of no use.
    pub unreadable: Option<String>,
}

/// Judges the values of two dumps, which it must be shown in their order.
pub struct Judge<'a> {
    dumps: [&'a Dump; 2],
    options: &'a Options,
    /// The tolerance of the half type in which the runs have rounded differently so far, if any.
    noise: f64,
}

impl Gap {
    pub fn new(error: f64, allowed: f64, what: impl FnOnce() -> String) -> Self {
        let difference = (error > allowed).then(|| match error {
            _ if error.is_infinite() || allowed < 1e-8 => what(),
            _ => format!("{} ({} apart; {} is allowed)", what(), percent(error), percent(allowed)),
        });
        Self { error, difference }
    }

    pub fn total(difference: String) -> Self {
        Self { error: f64::INFINITY, difference: Some(difference) }
    }

    /// The widest that is a difference, else the widest.
    pub fn widest(gaps: impl IntoIterator<Item = Self>) -> Option<Self> {
        // The bits of numbers that are not negative sort as the numbers do.
        gaps.into_iter().max_by_key(|gap| (gap.difference.is_some(), gap.error.to_bits()))
    }

    fn unless_equal<T: PartialEq + Display>(name: &str, a: T, b: T) -> Option<Self> {
        (a != b).then(|| Self::total(format!("{name} is {}", against(a, b))))
    }
}

impl From<Gap> for Verdict {
    fn from(gap: Gap) -> Self {
        Self { gap: Some(gap), ..Self::default() }
    }
}

impl<'a> Judge<'a> {
    pub fn new(dumps: [&'a Dump; 2], options: &'a Options) -> Self {
        Self { dumps, options, noise: 0.0 }
    }

    /// Compares `a`, which is of `entry`, with its counterpart `b`.
    pub fn items(&mut self, entry: &Entry, a: &Item, b: &Item) -> Verdict {
        match (&a.value, &b.value) {
            (Value::Tensor(x), Value::Tensor(y)) => match form(a.role, x, y) {
                Some(gap) => gap.into(),
                None => self.tensors(x, y, self.allowance(entry, a.role, x)),
            },
            (Value::Float(x), Value::Float(y)) => self.floats(*x, *y, a.role).into(),
            (Value::Plain(x), Value::Plain(y)) => {
                Gap::unless_equal("it", x, y).unwrap_or_default().into()
            }
            (Value::Opaque, _) | (_, Value::Opaque) => Verdict::default(),
            (x, y) => Gap::total(format!("it is {}", against(shown(x), shown(y)))).into(),
        }
    }

    fn tensors(&mut self, a: &Described, b: &Described, allowance: Allowance) -> Verdict {
        let mut verdict = Verdict::default();
        let two_writers = self.dumps[0].is_msprobes != self.dumps[1].is_msprobes;
        let by_statistics = || statistics::gap(a, b, allowance, two_writers);
        let found = self.options.modes().iter().find_map(|&mode| {
            let gap = match mode {
                Mode::Tensors => self.by_values([a, b], allowance, &mut verdict),
                Mode::Checksums => by_checksums(a, b, by_statistics),
                Mode::Statistics => by_statistics(),
            };
            Some((mode, gap?))
        });
        let Some((mode, gap)) = found else { return verdict };
        // msprobe's statistics of a half type are too coarse to show that it has noise.
        let may_hide_noise = mode == Mode::Statistics && self.dumps.iter().any(|it| it.is_msprobes);
        if a.is_half() && (gap.error > 0.0 || may_hide_noise) {
            self.noise = self.noise.max(allowance.relative);
        }
        let tolerance = (mode != Mode::Checksums).then_some(allowance.relative);
        Verdict { gap: Some(gap), mode: Some(mode), tolerance, ..verdict }
    }

    fn by_values(
        &self,
        described: [&Described; 2],
        allowance: Allowance,
        verdict: &mut Verdict,
    ) -> Option<Gap> {
        let path = |at: usize| self.dumps[at].tensor_path(described[at].file.as_ref()?);
        let mut read = |path: PathBuf| {
            let explain = |error| verdict.unreadable = Some(format!("{}: {error}", path.display()));
            file::read(&path).map_err(explain).ok()
        };
        let (a, b) = path(0).zip(path(1))?;
        let (a, b) = (read(a)?, read(b)?);
        let Some(distance) = Distance::between(&a, &b) else {
            return Some(Gap::total("its files differ in dtype or shape".into()));
        };
        verdict.distance = Some(distance);
        // Large integers can differ by less than a float shows.
        if described[0].is_exact() && a.bytes != b.bytes {
            return Some(Gap::total(format!(
                "values differ by up to {}",
                distance.max_abs.max(1.0)
            )));
        }
        if distance.unmatched > 0 {
            let count = distance.unmatched;
            return Some(Gap::total(format!("NaN or Inf does not match in {count} of its values")));
        }
        let gap = |name, gap: f64, scale| {
            Gap::new(allowance.error(gap, scale), allowance.relative, || {
                format!("the {name} error is {} in values of {}", brief(gap), brief(scale))
            })
        };
        Gap::widest([
            gap("typical", distance.rms_error, distance.rms),
            gap("largest", distance.max_abs, distance.magnitude),
        ])
    }

    /// A Python float has often been a float32 tensor's value.
    fn floats(&self, a: f64, b: f64, role: Role) -> Gap {
        let error = match (a - b).abs() {
            _ if a == b || (a.is_nan() && b.is_nan()) => 0.0,
            gap if gap.is_finite() => gap / a.abs().max(b.abs()),
            _ => f64::INFINITY,
        };
        let what = || format!("it is {}", against(brief(a), brief(b)));
        Gap::new(error, self.relative("float32", role), what)
    }

    fn allowance(&self, entry: &Entry, role: Role, tensor: &Described) -> Allowance {
        if tensor.is_exact() {
            return Allowance::default();
        }
        let siblings = entry.tensors().filter(|_| entry.phase == Phase::Gradients);
        let largest = siblings.map(|(_, it)| it.figures.magnitude()).fold(0.0, f64::max);
        let spacing = if tensor.dtype == "float16" { FLOAT16_STEP } else { 0.0 };
        Allowance {
            relative: self.relative(&tensor.dtype, role),
            absolute: self.options.absolute_tolerance.unwrap_or(spacing),
            least_scale: largest * LEAST_GRADIENT,
        }
    }

    /// Under autocast, float32 activations and gradients carry the noise of what came before them.
    fn relative(&self, dtype: &str, role: Role) -> f64 {
        let inherited = if role == Role::Parameter { 0.0 } else { self.noise };
        Tolerance::chosen(&self.options.tolerances, dtype)
            .unwrap_or_else(|| Tolerance::usual(dtype).max(inherited))
    }
}

/// A difference that can be told without the values.
fn form(role: Role, a: &Described, b: &Described) -> Option<Gap> {
    let learns = a.requires_grad.zip(b.requires_grad).filter(|_| role == Role::Parameter);
    Gap::unless_equal("the shape", &a.shape, &b.shape)
        .or_else(|| Gap::unless_equal("the dtype", &a.dtype, &b.dtype))
        .or_else(|| learns.and_then(|(a, b)| Gap::unless_equal("requires_grad", a, b)))
}

fn by_checksums(a: &Described, b: &Described, detail: impl Fn() -> Option<Gap>) -> Option<Gap> {
    // msprobe keeps two kinds of checksum under one key, and only their lengths tell them apart.
    let (a, b) =
        a.checksum.as_ref().zip(b.checksum.as_ref()).filter(|(a, b)| a.len() == b.len())?;
    if a == b {
        return Some(Gap::default());
    }
    let detail = match detail() {
        Some(Gap { difference: Some(difference), .. }) => format!(", and {difference}"),
        Some(_) => ", though the statistics agree".into(),
        None => String::new(),
    };
    Some(Gap::total(format!("the checksum is {}{detail}", against(a, b))))
}

fn shown(value: &Value) -> String {
    match value {
        Value::Float(number) => brief(*number),
        Value::Plain(json) => json.to_string(),
        _ => "a tensor".into(),
    }
}

pub fn against(a: impl Display, b: impl Display) -> String {
    format!("{a} in A and {b} in B")
}

/// `number` to seven digits.
pub fn brief(number: f64) -> String {
    rounded(number, 7)
}

fn percent(share: f64) -> String {
    rounded(share * 100.0, 2) + "%"
}

fn rounded(number: f64, digits: usize) -> String {
    let rounded: f64 = format!("{number:.*e}", digits - 1).parse().unwrap_or(number);
    format!("{rounded:?}").trim_end_matches(".0").to_owned()
}
