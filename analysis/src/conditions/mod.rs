//! What a watchpoint looks for in a tensor, under the names of MindInsight's debugger.

mod catalogue;
mod expected;
mod figure;
mod operators;
mod origin;
mod scaling;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use self::catalogue::Kind;
pub use self::catalogue::{names, parameters};
pub(crate) use self::expected::may_buffer_hold;
use self::figure::Figure;
pub(crate) use self::operators::may_make_mask;
pub use self::operators::{GraphNode, Operator};
pub use self::origin::{Blame, OriginSearch};
pub use self::scaling::{Overflows, Scaling};
use crate::tensor::{Dtype, Stats, Tensor};

/// When in a step a tensor is seen, which is also what it is.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, strum::VariantArray)]
pub enum Moment {
    /// A module has returned it.
    #[default]
    Output,
    /// A module's backward pass is about to take it.
    ReceivedGradient,
    /// A module's backward pass has passed it on.
    PassedGradient,
    /// It is a parameter, in its first use of the step.
    Weight,
    Gradient,
    /// It is a parameter, at the end of the step.
    Update,
    /// It is a buffer, after its module's first call of the step.
    Buffer,
    /// A backward pass is about to start from it.
    Loss,
    /// It is about to go to another rank.
    Sent,
    /// It has come from another rank.
    Delivered,
}

impl Moment {
    pub fn is_backward(self) -> bool {
        matches!(self, Self::ReceivedGradient | Self::PassedGradient | Self::Gradient)
    }

    /// Whether its tensors are on their way between ranks.
    pub fn is_exchange(self) -> bool {
        matches!(self, Self::Sent | Self::Delivered)
    }
}

/// What was seen of one module at one moment.
#[derive(Debug, Clone, Default)]
pub struct Observation {
    pub moment: Moment,
    /// The module's path, such as `blocks.0.up`.
    pub module: String,
    /// The name of its entry in a dump.
    pub entry: String,
    /// Where it was called from, innermost first.
    pub stack: Arc<[String]>,
    /// What is to be judged.
    pub tensors: Vec<ObservedTensor>,
    /// What those were made from. These matter only if one of them is not finite.
    pub inputs: Vec<ObservedTensor>,
    /// The module's parameters, likewise.
    pub weights: Vec<ObservedTensor>,
    /// Its buffers, as the call left them.
    pub buffers: Vec<ObservedTensor>,
    /// Whether it is known that nothing came from another rank during the call.
    pub is_local: bool,
    /// The operators that may have made it so, if they are known.
    pub graph_nodes: Vec<GraphNode>,
    /// For gradients, if their loss was scaled.
    pub scaling: Option<Scaling>,
}

impl Observation {
    /// Whether a module has made what is not finite from what is, so that its operators matter.
    pub fn may_be_origin(&self) -> bool {
        matches!(self.moment, Moment::Output | Moment::PassedGradient)
            && self.tensors.iter().any(ObservedTensor::is_non_finite)
            && !self.inputs.iter().any(|it| origin::is_broken(it, self.moment))
    }

    fn class(&self) -> &str {
        self.entry.rsplit('.').nth(2).unwrap_or_default()
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Form {
    is_float: bool,
    requires_grad: bool,
    dimensions: usize,
}

impl Form {
    /// That of a tensor whose type has the name `dtype`.
    pub fn new(dtype: &str, requires_grad: bool, dimensions: usize) -> Self {
        let is_float = Dtype::from_name(dtype).is_none_or(Dtype::is_float);
        Self { is_float, requires_grad, dimensions }
    }
}

/// A tensor, with as much of it as was needed or could be had.
#[derive(Debug, Clone, Default)]
pub struct ObservedTensor {
    /// Such as `blocks.0.up.output.0`.
    pub name: String,
    pub form: Form,
    /// Unless its values cannot be read.
    pub stats: Option<Stats>,
    pub values: Option<Tensor>,
    /// Its values before the step.
    pub previous: Option<Tensor>,
}

impl ObservedTensor {
    /// Whether it is known to hold a NaN or an infinity.
    pub fn is_non_finite(&self) -> bool {
        self.stats.is_some_and(|it| it.nan_count + it.inf_count() > 0)
    }

    /// Whether, as a buffer, it holds one that it cannot have been meant to.
    pub fn is_broken_buffer(&self) -> bool {
        let stats = self.stats.unwrap_or_default();
        let is_unmeant = |count, infinity| count > 0 && !may_buffer_hold(&self.name, infinity);
        stats.nan_count > 0
            || is_unmeant(stats.pos_inf_count, f64::INFINITY)
            || is_unmeant(stats.neg_inf_count, f64::NEG_INFINITY)
    }
}

/// A condition with its parameters, which have been checked and filled in.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Written", into = "Written")]
pub struct Condition {
    kind: &'static Kind,
    /// The parameter that is its threshold, unless it has none.
    comparison: Option<Key>,
    params: BTreeMap<String, f64>,
}

/// Under another name, serde does not try to borrow it from its input.
type Key = &'static str;

#[derive(Serialize, Deserialize)]
struct Written {
    condition: String,
    params: BTreeMap<String, f64>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Evaluation {
    Clear,
    Hit {
        /// What was measured.
        actual: f64,
        /// The same in words, with the threshold.
        detail: String,
    },
    /// It could not be told, and why.
    Unjudged(&'static str),
}

impl Condition {
    /// Checks `params` against the condition `name`. The error names the remedy.
    pub fn new(name: &str, mut params: BTreeMap<String, f64>) -> Result<Self, String> {
        let kind = catalogue::find(name)?;
        let comparison = kind.complete(&mut params)?;
        Ok(Self { kind, comparison, params })
    }

    pub fn name(&self) -> &'static str {
        self.kind.name
    }

    /// Its parameters, with their defaults.
    pub fn params(&self) -> &BTreeMap<String, f64> {
        &self.params
    }

    /// The moment whose tensors it is about.
    pub fn moment(&self) -> Moment {
        self.kind.moment
    }

    /// Whether it looks for NaN and infinity, which spread, so that only the first is a hit.
    pub fn is_overflow(&self) -> bool {
        self.figure() == Figure::NonFinite
    }

    /// Whether it holds in step 0 alone.
    pub fn is_initial(&self) -> bool {
        self.name() == "weight_initialization"
    }

    /// Whether statistics are not enough for it.
    pub fn needs_values(&self) -> bool {
        self.figure().needs_values()
    }

    /// What it compares with. Without a comparison, that is a count of 0 elements.
    pub fn threshold(&self) -> f64 {
        self.comparison.map_or(0.0, |key| self.param(key))
    }

    /// Judges `tensor`, whose values have been multiplied by `scale`, as it would be without that.
    pub fn judge(&self, tensor: &ObservedTensor, scale: f64) -> Evaluation {
        let (figure, threshold) = (self.figure(), self.threshold());
        let actual = match figure.of(tensor, scale, |key| self.param(key)) {
            Ok(Some(actual)) => actual,
            Ok(None) => return Evaluation::Clear,
            Err(why) => return Evaluation::Unjudged(why),
        };
        let (holds, relation) = match self.comparison.and_then(|key| key.rsplit('_').next()) {
            Some("gt") => (actual > threshold, "above"),
            Some("ge") => (actual >= threshold, "at least"),
            Some(_) => (actual < threshold, "below"),
            None => ((actual > 0.0) == self.is_overflow(), ""),
        };
        let detail = match (holds, figure, tensor.stats) {
            (false, ..) => return Evaluation::Clear,
            (_, Figure::NonFinite, Some(stats)) => {
                let (nan, inf, count) = (stats.nan_count, stats.inf_count(), stats.count);
                format!("{nan} NaN and {inf} Inf among {count} values")
            }
            (_, Figure::Changed, _) => "no element changed".to_owned(),
            _ => format!("{} is {}, {relation} {threshold:?}", figure.name(), rounded(actual)),
        };
        Evaluation::Hit { actual, detail }
    }

    fn figure(&self) -> Figure {
        match self.comparison {
            Some(key) => Figure::compared_by(key),
            None if self.moment() == Moment::Update => Figure::Changed,
            None => Figure::NonFinite,
        }
    }

    fn param(&self, key: &str) -> f64 {
        self.params.get(key).copied().unwrap_or_default()
    }
}

/// To four digits.
fn rounded(number: f64) -> String {
    format!("{:?}", format!("{number:.3e}").parse().unwrap_or(number))
}

impl TryFrom<Written> for Condition {
    type Error = String;

    fn try_from(written: Written) -> Result<Self, String> {
        Self::new(&written.condition, written.params)
    }
}

impl From<Condition> for Written {
    fn from(condition: Condition) -> Self {
        Self { condition: condition.name().to_owned(), params: condition.params }
    }
}
