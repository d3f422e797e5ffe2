//! As much of an entry as it takes to recognise it in another run.

use super::described::{Described, digest};
use super::entry::{Entry, Item, Role, Value};
use super::scaling::Scales;

/// How near the logarithms of two norms are to earn a point, a second, and so on.
const NEARNESS: [f32; 4] = [5e-2, 1e-2, 1e-3, 1e-5];
/// The most that a cast to a half type moves a value, as a share.
const CAST_ROUNDING: f64 = 1.0 / 256.0;

#[derive(Debug, Clone, Copy)]
pub struct Sketch {
    /// Its counterpart has the same.
    pub key: u64,
    /// Its place in the model, which its counterpart is likely to share, as it is the next two.
    path: u32,
    class: u32,
    shapes: u32,
    /// The places and types of its values.
    pub types: u32,
    /// Over what it read and over what it gave, the sum of the logarithms of the norms.
    sizes: [f32; 2],
    /// What each gradient adds to those in the run with the larger loss scale, or infinity.
    scale_step: f32,
    /// Whether it gives the values that it took, as a cast or a copy does.
    pub passes_on: bool,
}

impl Sketch {
    pub fn of(entry: &Entry<'_>, key: u64, scales: Option<Scales>) -> Self {
        let ratio = scales.and_then(|it| it.ratio_in(entry.name));
        let short = |digest: u64| digest as u32;
        let size = |is_output: bool| {
            let tensors = entry.tensors().filter(|it| (it.0.role == Role::Output) == is_output);
            let norms = tensors.filter(|it| !it.1.is_masked()).filter_map(|it| it.1.figures.norm);
            norms.filter(|norm| *norm > 0.0).map(f64::ln).sum::<f64>() as f32
        };
        let shapes = entry.tensors().fold(0, |all, (_, it)| digest((all, &it.shape)));
        let types = entry.tensors().fold(0, |all, (item, it)| digest((all, &item.path, &it.dtype)));
        Self {
            key,
            path: short(digest(entry.name.path())),
            class: short(digest(entry.name.class())),
            shapes: short(shapes),
            types: short(types),
            sizes: [size(false), size(true)],
            scale_step: ratio.map_or(f32::INFINITY, |it| it.ln().abs() as f32),
            passes_on: passes_on(entry),
        }
    }

    /// How likely `other` is its counterpart, from 0 for not at all.
    pub fn likeness(&self, other: &Self) -> u32 {
        if self.key != other.key {
            return 0;
        }
        let [read, gave] = self.nearness(other);
        // Casts and copies are everywhere, and only their values tell them apart.
        if (self.passes_on || other.passes_on) && (read < 2 || self.shapes != other.shapes) {
            return 0;
        }
        let traits = [self.path == other.path, self.class == other.class];
        let shared = traits.into_iter().map(u32::from).sum::<u32>();
        shared + 4 * u32::from(self.shapes == other.shapes) + 2 * (read + gave)
    }

    pub fn has_form_of(&self, other: &Self) -> bool {
        (self.key, self.class, self.shapes) == (other.key, other.class, other.shapes)
    }

    /// Whether they are too much alike for chance.
    pub fn is_twin_of(&self, other: &Self) -> bool {
        self.has_form_of(other) && self.nearness(other) == [NEARNESS.len() as u32; 2]
    }

    fn nearness(&self, other: &Self) -> [u32; 2] {
        [0, 1].map(|at| {
            let gap = (self.sizes[at] - other.sizes[at]).abs() % self.scale_step;
            let gap = gap.min(self.scale_step - gap);
            NEARNESS.iter().map(|&bound| u32::from(gap < bound)).sum()
        })
    }
}

fn passes_on(entry: &Entry<'_>) -> bool {
    let mut outputs = entry.tensors_of(Role::Output);
    let (Some(output), None) = (outputs.next(), outputs.next()) else { return false };
    let is_cast = matches!(entry.name.class(), "_to_copy" | "to" | "copy_" | "type_as");
    // Adding 0 or multiplying by 1 does nothing, but a number that is near those does.
    let is_neutral = |item: &Item<'_>| match item.value {
        Value::Float(number) => number == 0.0 || number == 1.0,
        _ => true,
    };
    let is_same = |input: &Described<'_>| {
        let (x, y) = (input.figures, output.figures);
        let slack = if is_cast { CAST_ROUNDING } else { 1e-6 } * x.magnitude();
        let is_near = |x: Option<f64>, y: Option<f64>| {
            x.zip(y).is_some_and(|(x, y)| x == y || (x - y).abs() <= slack)
        };
        input.len() == output.len()
            && (is_cast && input.is_masked()
                || is_near(x.max, y.max) && is_near(x.min, y.min) && is_near(x.mean, y.mean))
    };
    // Statistics do not show values that change places.
    let moves_values = matches!(
        entry.name.class(),
        "flip" | "roll" | "index" | "index_select" | "gather" | "sort"
    );
    !moves_values
        && entry.items.iter().all(is_neutral)
        && entry.tensors_of(Role::Input).any(is_same)
}
