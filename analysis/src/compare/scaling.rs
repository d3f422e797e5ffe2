//! Loss scaling, which makes a run's loss and gradients larger by a factor that means nothing.

use super::described::Described;
use super::entry::Value;
use super::name::{Name, Phase};
use super::read::Dump;

/// What a dump says of its step's loss scale.
#[derive(Clone, Copy)]
pub struct LossScale {
    pub factor: f64,
    /// The scaler goes no lower.
    pub least: f64,
}

/// The loss scales of two dumps that are not scaled alike.
#[derive(Clone, Copy)]
pub struct Scales {
    /// 1 where a dump states none.
    factors: [f64; 2],
    are_stated: bool,
}

impl LossScale {
    pub fn of(dump: &Dump<'_>) -> Option<Self> {
        let entry = dump.records.iter().find(|it| it.name.is_loss_scale())?.entry();
        match entry.items.iter().map(|it| &it.value).collect::<Vec<_>>()[..] {
            [&Value::Float(factor), &Value::Float(least)] => Some(Self { factor, least }),
            _ => None,
        }
    }

    pub fn can_fall(self) -> bool {
        self.factor > self.least.max(1.0)
    }
}

impl Scales {
    pub fn of(dumps: [&Dump<'_>; 2]) -> Option<Self> {
        let stated = dumps.map(|it| LossScale::of(it).map(|it| it.factor));
        let factors = stated.map(|it| it.filter(|it| it.is_normal() && *it > 0.0).unwrap_or(1.0));
        let are_stated = stated.iter().all(Option::is_some);
        (factors[0] != factors[1]).then_some(Self { factors, are_stated })
    }

    /// The side whose gradients overflow sooner.
    pub fn larger(self) -> usize {
        usize::from(self.factors[1] > self.factors[0])
    }

    /// How many times larger B's values may be than A's, in the entries called `name`.
    pub fn ratio_in(self, name: &Name<'_>) -> Option<f64> {
        let [a, b] = self.factors;
        (name.phase() != Phase::Forward || name.is_loss()).then_some(b / a)
    }

    /// Takes the scales out of two `tensors` of the entries called `name`, if they are in them.
    pub fn remove(self, name: &Name<'_>, tensors: [&mut Described<'_>; 2]) {
        let Some(ratio) = self.ratio_in(name) else { return };
        let [a, b] = tensors.each_ref().map(|it| it.finite.unwrap_or(it.figures).magnitude());
        // An operator also reads activations, and msprobe's dumps and our older ones state no scale.
        let is_certain = name.is_firm() && self.are_stated;
        let brings_closer = (b / a / ratio).ln().abs() < (b / a).ln().abs();
        // What underflows in the run with the smaller scale is all zeros there.
        if is_certain || brings_closer || [a, b][1 - self.larger()] == 0.0 {
            for (tensor, factor) in tensors.into_iter().zip(self.factors) {
                tensor.divide(factor);
            }
        }
    }
}
