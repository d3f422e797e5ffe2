//! How far rounding has carried two runs apart, and so what else it may explain.
//!
//! Rounding scatters a tensor's values, more with each layer, but hardly moves their norm or mean.
//! So the two have allowances of their own, and a wrong factor shows even in a noisy tensor.

use std::collections::HashSet;
use std::mem;

use super::described::{Described, digest};
use super::entry::{Entry, Role};
use super::name::Phase;
use super::tolerance::Allowance;

/// How much an entry may magnify the scatter that came before it.
pub const GAIN: f64 = 2.0;
/// More scatter than this is not rounding.
pub const MAX_SCATTER: f64 = 0.5;
/// The spacing of float16 near zero, where gradients often are.
const FLOAT16_STEP: f64 = 6e-8;
/// So many standard deviations are no chance.
const DEVIATIONS: f64 = 3.0;

/// One rank's. It must be shown the entries in their order.
#[derive(Default)]
pub struct Noise {
    /// The tolerance of the coarsest type in which the runs have rounded differently, or 0.
    pub tolerance: f64,
    /// That of the steps before this one, whose updates are in the weights.
    pub of_weights: f64,
    /// The largest error of single values that has been allowed.
    scatter: f64,
    /// The largest error of a norm that has been allowed.
    shift: f64,
    /// Whether the entry at hand is of a backward pass, or of the update after it.
    pub has_gradients: bool,
    /// What underflow took from gradients that were float16, without their loss scale.
    pub underflow: Option<f64>,
    /// Whether a choice that rounding decided has sent some rows another way, as a router does.
    pub is_rerouted: bool,
    /// Whether the entry at hand holds the gradients of parameters: long sums, which may cancel.
    has_sums: bool,
    /// Pairs of tensors that differ, but only as rounding decided.
    undecided: HashSet<u64>,
    /// The modules that took or gave one.
    undecided_modules: HashSet<u64>,
    /// The lengths of the vectors among them, also in earlier steps.
    undecided_lengths: HashSet<u64>,
}

impl Noise {
    pub fn begin_step(&mut self) {
        let Self { tolerance, undecided_lengths, .. } = mem::take(self);
        *self = Self { tolerance, of_weights: tolerance, undecided_lengths, ..Self::default() };
    }

    pub fn is_present(&self) -> bool {
        self.tolerance > 0.0
    }

    pub fn enter(&mut self, entry: &Entry<'_>) {
        self.has_sums = entry.phase == Phase::Gradients;
        // An optimizer's operators count as forward, and work on gradients.
        self.has_gradients =
            entry.phase != Phase::Forward || self.has_gradients && !entry.name.is_module();
    }

    /// `allowance`, widened for a tensor of `len` values.
    pub fn widen(&self, allowance: Allowance, role: Role, len: f64) -> Allowance {
        let inherited = if role == Role::Parameter { self.of_weights } else { self.tolerance };
        if inherited == 0.0 {
            return allowance;
        }
        let relative = allowance.relative.max(inherited);
        // A value near a kink, such as ReLU's, falls on either side, and its gradient is then all
        // or nothing. If a share of the values jumps so, the error is the root of that share.
        let has_jumps = self.has_gradients || self.is_rerouted;
        let jumping = inherited + DEVIATIONS * (inherited / len.max(1.0)).sqrt();
        let kinks = if has_jumps { jumping.sqrt() } else { 0.0 };
        let scatter = (relative.max(kinks) + GAIN * self.scatter).min(MAX_SCATTER).max(relative);
        let scatter = if self.has_sums { GAIN * scatter } else { scatter };
        let few_values = (scatter - relative) / len.sqrt().max(1.0);
        Allowance {
            relative: relative + self.shift.min(GAIN * relative) + few_values,
            scatter: Some(scatter),
            outlier: if has_jumps { f64::INFINITY } else { GAIN * scatter },
            ..allowance
        }
    }

    /// Takes note of tensors that count as the same, though their values are `scatter` apart.
    pub fn allow(&mut self, [a, b]: [&Described<'_>; 2], scatter: f64) {
        // A backward operator also reads activations, which no loss scale has made finer.
        let spacing = spacing([a, b]).filter(|_| self.has_gradients);
        self.underflow = spacing.into_iter().chain(self.underflow).reduce(f64::min);
        // The errors of a few values say little of those of the run.
        if self.is_present() && a.len() >= 16.0 && scatter.is_finite() {
            let norms = a.figures.norm.zip(b.figures.norm);
            let shift = norms.map_or(0.0, |(a, b)| (a - b).abs() / a.max(b));
            self.scatter = self.scatter.max(scatter);
            self.shift = self.shift.max(shift.min(scatter));
        }
    }

    pub fn leave_undecided(&mut self, entry: &Entry<'_>, tensors: [&Described<'_>; 2]) {
        self.undecided_modules.extend(entry.name.is_call().then(|| digest(entry.name.label())));
        self.undecided.insert(digest(tensors.map(Described::fingerprint)));
        self.undecided_lengths.extend(tensors[0].vector_length());
    }

    /// Whether `entry` is of the backward pass of a module whose forward pass had such a tensor.
    pub fn kept_undecided(&self, entry: &Entry<'_>) -> bool {
        entry.phase != Phase::Forward
            && self.undecided_modules.contains(&digest(entry.name.label()))
    }

    pub fn has_undecided_vector(&self, length: u64) -> bool {
        self.undecided_lengths.contains(&length)
    }

    pub fn is_undecided(&self, tensors: [&Described<'_>; 2]) -> bool {
        self.undecided.contains(&digest(tensors.map(Described::fingerprint)))
    }
}

/// That of the coarser of `tensors` near zero, if any is float16.
pub fn spacing(tensors: [&Described<'_>; 2]) -> Option<f64> {
    let halves = tensors.into_iter().filter(|it| it.dtype == "float16");
    halves.map(|it| FLOAT16_STEP / it.divisor).reduce(f64::max)
}
