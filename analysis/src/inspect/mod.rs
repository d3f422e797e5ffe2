//! What `dyn-prof inspect` shows of a model or a tensor. All of it is strict JSON.

mod histogram;
mod slice;

use serde::{Deserialize, Serialize};

pub use self::histogram::Histogram;
pub use self::slice::{Excerpt, Slice};
use crate::tensor::{Dtype, Facts, View};

/// One rank's answer: a listing, or one tensor.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Inspected {
    /// What the step counter read.
    pub step: u64,
    /// The modules under the name, parents first.
    pub modules: Vec<Module>,
    pub tensors: Vec<Listed>,
    /// The tensor of that name.
    pub tensor: Option<Shown>,
    /// Where the whole of it was saved.
    pub file: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Module {
    /// As in dumps. It is empty for the first model itself.
    pub path: String,
    pub class: String,
}

/// What is known of a tensor without its values.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Listed {
    /// Such as `blocks.0.up.weight.grad`.
    pub name: String,
    /// `parameter`, `gradient`, `buffer` or `activation`.
    pub kind: String,
    /// Such as `torch.float32`.
    pub dtype: String,
    /// That of a distributed tensor is its local shard's.
    pub shape: Vec<usize>,
    /// The size of a contiguous copy, if its type is known.
    pub bytes: Option<u64>,
    pub requires_grad: bool,
    /// Why its values cannot be seen, or which are.
    pub note: Option<String>,
}

impl Listed {
    pub fn new(name: String, kind: String, facts: Facts) -> Self {
        let Facts { dtype, shape, requires_grad, note, .. } = facts;
        let bytes = Dtype::from_name(&dtype).map(|dtype| {
            shape.iter().fold(dtype.size() as u64, |bytes, &len| bytes.saturating_mul(len as u64))
        });
        Self { name, kind, dtype: dtype.into_owned(), shape, bytes, requires_grad, note }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shown {
    /// What it is.
    #[serde(flatten)]
    pub listed: Listed,
    pub stats: Figures,
    /// Its finite values, if it has any.
    pub histogram: Option<Histogram>,
    /// The elements that were asked for.
    pub slice: Option<Excerpt>,
}

/// [`Stats`](crate::tensor::Stats), and the finite elements on each side of zero.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Figures {
    pub min: Option<f64>,
    pub max: Option<f64>,
    pub mean: Option<f64>,
    pub abs_mean: Option<f64>,
    pub norm: Option<f64>,
    pub count: u64,
    pub zero_count: u64,
    pub negative_count: u64,
    pub positive_count: u64,
    pub nan_count: u64,
    pub pos_inf_count: u64,
    pub neg_inf_count: u64,
}

impl Shown {
    /// Reads `view`. The error says why `slice` does not fit it.
    pub fn new(listed: Listed, view: &View<'_>, slice: Option<&Slice>) -> Result<Self, String> {
        let slice = slice.map(|slice| slice.of(view)).transpose()?;
        let stats = view.stats();
        let range = stats.min.zip(stats.max);
        let mut histogram = range.map(|(min, max)| Histogram::over(min, max, view.dtype()));
        let (mut negative_count, mut positive_count) = (0, 0);
        let (mut values, mut block) = (view.values(), [0.0; 1024]);
        while let Some(histogram) = &mut histogram
            && let filled @ 1.. = values.fill(&mut block)
        {
            for &value in block[..filled].iter().filter(|value| value.is_finite()) {
                histogram.add(value);
                negative_count += u64::from(value < 0.0);
                positive_count += u64::from(value > 0.0);
            }
        }
        let stats = Figures {
            min: stats.min,
            max: stats.max,
            mean: stats.mean,
            abs_mean: stats.abs_mean,
            norm: stats.norm,
            count: stats.count,
            zero_count: stats.zero_count,
            negative_count,
            positive_count,
            nan_count: stats.nan_count,
            pos_inf_count: stats.pos_inf_count,
            neg_inf_count: stats.neg_inf_count,
        };
        Ok(Self { listed, stats, histogram, slice })
    }
}

/// Whether `name` is `path`, or is within it.
pub fn is_under(name: &str, path: &str) -> bool {
    let is_whole_part = |rest: &str| path.is_empty() || rest.is_empty() || rest.starts_with('.');
    name.strip_prefix(path).is_some_and(is_whole_part)
}

/// Says that nothing is called `name`, and what may have been meant among `known`.
pub fn unknown<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> String {
    /// The search holds the job.
    const MOST_COMPARED: usize = 200;
    let typed: String = name.chars().take(MOST_COMPARED).collect();
    let near = known.filter(|it| crate::spelling::is_near(&typed, it));
    let nearest = near.min_by_key(|it| strsim::levenshtein(&typed, it));
    let is_activation = matches!(name.rsplit('.').nth(1), Some("input" | "output"));
    let advice = match nearest {
        _ if is_activation => {
            "activations are at hand only while the rank is paused at their module, \
             as after `dyn-prof resume --to MODULE`"
                .to_owned()
        }
        Some(nearest) => format!("did you mean {nearest}?"),
        None => "leave the name out to see what there is".to_owned(),
    };
    format!("there is no tensor or module {typed}; {advice}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_element_is_in_exactly_one_count() {
        let values = [-2.0, -0.0, 0.0, 1.0, 6.0, f32::NAN, f32::INFINITY, f32::NEG_INFINITY];
        let bytes = values.repeat(300).into_iter().flat_map(f32::to_le_bytes).collect::<Vec<_>>();
        let view = View::contiguous(&bytes, Dtype::F32, &[300, 8]).unwrap();
        let listed = Listed::new("t".into(), "buffer".into(), Facts::default());
        let Shown { stats, histogram, .. } = Shown::new(listed, &view, None).unwrap();
        assert_eq!([stats.negative_count, stats.zero_count, stats.positive_count], [300, 600, 600]);
        assert_eq!([stats.nan_count, stats.pos_inf_count, stats.neg_inf_count], [300; 3]);
        let counts = histogram.unwrap().counts;
        assert_eq!([0, 4, 6, 15].map(|bin| counts[bin]), [300, 600, 300, 300]);
        assert_eq!(counts.iter().sum::<u64>(), 1500);
    }

    #[test]
    fn a_path_holds_whole_parts_only() {
        let holds =
            ["", "blocks.1", "blocks.10", "blocks.10.up"].map(|it| is_under("blocks.10", it));
        assert_eq!(holds, [true, false, true, false]);
    }
}
