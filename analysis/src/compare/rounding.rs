//! Whether rounding alone can have made a difference that is larger than any tolerance.
//!
//! It can where it decides a near tie, as a router's, where terms cancel, and where they underflow.

use super::Mode;
use super::described::Described;
use super::entry::{Entry, Item, Role};
use super::gap::Agreement;
use super::name::Phase;
use super::noise::{GAIN, Noise};

/// How far the norm or mean of indices may move, when a few of them were near a tie.
const MAX_SHIFT: f64 = 0.25;

/// What the inputs of the entry at hand have shown.
#[derive(Default)]
pub struct Inputs {
    differ: bool,
    /// The largest typical error among them.
    scatter: f64,
    /// Whether any is not the same in both runs, be it by less than counts as an error.
    are_noisy: bool,
    pub are_undecided: bool,
    /// Whether there was noise before this entry.
    follow_noise: bool,
}

/// Two tensors that differ, with what was seen before them.
pub struct Case<'a> {
    pub entry: &'a Entry<'a>,
    pub tensors: [&'a Described<'a>; 2],
    pub verdict: &'a Agreement,
    pub inputs: &'a Inputs,
    pub noise: &'a Noise,
}

impl Inputs {
    /// Before any of those of `entry` has been judged.
    pub fn of(entry: &Entry<'_>, noise: &Noise) -> Self {
        let are_undecided = noise.kept_undecided(entry);
        Self { follow_noise: noise.is_present(), are_undecided, ..Self::default() }
    }

    pub fn add(&mut self, items: [&Item<'_>; 2], verdict: &Agreement) {
        if !verdict.is_formal {
            self.differ |= verdict.difference().is_some();
            self.scatter = self.scatter.max(verdict.scatter());
            let [a, b] = items.map(|it| it.tensor().map(Described::fingerprint));
            self.are_noisy |= self.scatter > 0.0 || a != b;
        }
        self.are_undecided |= verdict.is_undecided;
    }
}

impl Case<'_> {
    pub fn is_rounding(&self, role: Role) -> bool {
        let Self { tensors: [a, b], inputs, noise, .. } = *self;
        let breaks = |it: &Described<'_>| it.non_finite()[..2].contains(&true);
        if !noise.is_present() || inputs.differ || breaks(a) != breaks(b) {
            return false;
        }
        noise.is_undecided(self.tensors)
            || match role {
                _ if a.shape != b.shape && !inputs.are_undecided => {
                    role == Role::Input && self.has_other_tokens()
                }
                _ if self.is_underflow() => true,
                Role::Input => self.is_sorted_otherwise() || self.is_made_by_updates(),
                Role::Parameter => false,
                Role::Output if inputs.are_undecided => true,
                Role::Output if a.is_exact() => self.is_near_tie(),
                Role::Output => self.is_magnified(),
            }
    }

    /// Whether it is an operator after a router's near tie. A slice of what was left undecided is
    /// not known by its fingerprint.
    fn may_be_routed(&self) -> bool {
        self.noise.is_rerouted && !self.entry.name.is_module()
    }

    /// Whether an input is an expert's, with a token more or fewer.
    fn has_other_tokens(&self) -> bool {
        let [a, b] = self.tensors;
        let may_be_expert =
            self.inputs.follow_noise && self.entry.name.is_module() && a.shape.len() <= 2;
        let may_be_slice = self.may_be_routed() && a.shape.len() <= 3;
        (may_be_expert || may_be_slice) && differ_by_few_rows(a, b)
    }

    /// Whether an input is a router's indices, or tokens that those have put in other rows.
    fn is_sorted_otherwise(&self) -> bool {
        let [a, _] = self.tensors;
        if a.is_exact() {
            let class = self.entry.name.class();
            return self.may_be_routed()
                && !["loss", "embedding"].iter().any(|it| class.contains(it));
        }
        self.noise.is_rerouted
            && a.shape.len() <= 2
            && self.have_norms_within(self.noise.tolerance) == Some(true)
    }

    /// Whether integers are a choice between nearly equal values, as by `topk`, or count such choices.
    fn is_near_tie(&self) -> bool {
        // Statistics do not show that indices have changed places.
        let may_hide_ties = self.may_be_routed() && self.verdict.mode != Some(Mode::Tensors);
        (self.inputs.scatter > 0.0 || may_hide_ties)
            && match self.verdict.distance {
                Some(it) if !self.may_be_routed() => it.within_1_permille >= 1.0 - MAX_SHIFT,
                _ => self.have_norms_within(MAX_SHIFT) != Some(false),
            }
    }

    /// Whether gradients that have been float16 are no further apart than its least step, in
    /// each of the terms that may have been added up.
    fn is_underflow(&self) -> bool {
        let [a, b] = self.tensors;
        let norms = a.figures.norm.zip(b.figures.norm);
        let least_error = norms.map(|(x, y)| (x - y).abs() / a.len().sqrt());
        let error = self.verdict.distance.map(|it| it.rms_error).or(least_error);
        let terms =
            self.entry.tensors_of(Role::Input).map(|it| it.len() / a.len()).fold(1.0, f64::max);
        self.entry.phase != Phase::Forward
            && !a.is_exact()
            && a.shape == b.shape
            && error
                .zip(self.noise.underflow)
                .is_some_and(|(error, step)| error <= step * terms.sqrt())
    }

    /// Whether an operator has a bias or an optimizer's state that noisy gradients have made.
    ///
    /// Adam moves a value as far for a gradient that is all noise as for any other, and a bias that
    /// began as zero consists of such moves. What changes them in place leaves no fingerprint.
    fn is_made_by_updates(&self) -> bool {
        let Self { entry, tensors: [a, _], noise, .. } = *self;
        let is_in_update = noise.has_gradients && entry.phase == Phase::Forward;
        let follows_update = noise.of_weights > 0.0;
        let is_near = self.have_norms_within(MAX_SHIFT) == Some(true);
        !entry.name.is_firm()
            && match a.vector_length() {
                Some(length) => {
                    (is_in_update || follows_update && a.requires_grad == Some(true))
                        && (is_near || noise.has_undecided_vector(length))
                }
                // The norm of squared gradients hangs on a few of the largest.
                None => is_in_update && is_near && (follows_update || self.is_any(&["addcmul"])),
            }
    }

    /// Whether an operator has only made the errors of its inputs larger.
    fn is_magnified(&self) -> bool {
        let scatter = self.inputs.scatter;
        // A square or a product adds up the errors of its factors.
        let is_in_proportion = self.verdict.scatter() <= GAIN * scatter;
        let divides_by_noise = self.is_any(&["addcdiv", "adam", "adamw", "sign"]);
        !self.entry.name.is_module()
            && self.inputs.are_noisy
            && (is_in_proportion || divides_by_noise || self.is_made_by_updates() || self.cancels())
    }

    /// Whether an operator's result is what is left of terms that cancel.
    fn cancels(&self) -> bool {
        let Self { entry, tensors: [a, b], .. } = *self;
        let terms = entry.tensors_of(Role::Input).filter(|it| !it.is_exact() && !it.is_masked());
        let largest_term = terms.map(|it| it.figures.magnitude()).fold(0.0, f64::max);
        let gap = [(a.figures.max, b.figures.max), (a.figures.min, b.figures.min)]
            .map(|(x, y)| x.zip(y).map_or(f64::INFINITY, |(x, y)| (x - y).abs()));
        let is_small = a.figures.magnitude() < MAX_SHIFT * largest_term;
        // A normalization also returns the mean that it took away.
        let is_statistic =
            self.is_any(&["norm"]) && entry.tensors_of(Role::Output).any(|it| it.len() > a.len());
        (is_statistic || self.is_any(&["sum", "mean", "add", "sub", "backward"]))
            && is_small
            && gap[0].max(gap[1]) <= self.noise.tolerance * largest_term
    }

    /// Whether one of `words` is in the operator's name.
    fn is_any(&self, words: &[&str]) -> bool {
        self.entry.name.class().split('_').any(|it| words.contains(&it))
    }

    fn have_norms_within(&self, share: f64) -> Option<bool> {
        let [a, b] = self.tensors.map(|it| it.figures.norm);
        a.zip(b).map(|(a, b)| (a - b).abs() <= share * a.max(b))
    }
}

fn differ_by_few_rows(a: &Described<'_>, b: &Described<'_>) -> bool {
    let mut lengths = a.shape.iter().zip(&b.shape).filter(|(x, y)| x != y);
    let is_near = |(x, y): (&Option<u64>, &Option<u64>)| {
        x.zip(*y).is_some_and(|(x, y)| x.abs_diff(y) <= 2.max(x / 8))
    };
    a.shape.len() == b.shape.len()
        && lengths.next().is_some_and(is_near)
        && lengths.next().is_none()
}
