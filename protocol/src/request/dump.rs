//! The section `dump` of a request.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use strum::VariantArray;

use super::meaning::values::{Checked, as_integer, flag, list, pattern, refuse, variant};
use super::meaning::{Section, fold};
use super::{MAX_STEP, RequestError, Start};
use crate::pattern::Pattern;

/// What a dump records.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct DumpOptions {
    /// Modules (L0), operators (L1), or both (mix).
    pub level: Level,
    /// The job's steps to record, such as [3, "10-12"]. Empty is all in the window.
    pub steps: Vec<Span>,
    /// Record each step from the first of these entries to the second.
    pub scope: Vec<Pattern>,
    /// Record only these entries.
    pub list: Vec<Pattern>,
    /// The directions and sides to record. Empty is all.
    pub data_mode: Vec<DataMode>,
    /// md5 adds a checksum of each tensor.
    pub summary_mode: SummaryMode,
    /// Save the values of all recorded tensors.
    pub tensors: bool,
    /// Save the values of these entries' tensors.
    pub tensor_list: Vec<Pattern>,
    /// How values are saved.
    pub tensor_format: TensorFormat,
    /// Run compiled code eagerly, to see inside it. This can change the job's numbers.
    pub force_eager: bool,
}

impl DumpOptions {
    /// Whether the job's step `step` is recorded, if it is in the window.
    pub fn picks(&self, step: u64) -> bool {
        self.steps.is_empty() || self.steps.iter().any(|span| span.0.contains(&step))
    }

    /// From the first step that it names to the last.
    pub fn named_steps(&self) -> Option<RangeInclusive<u64>> {
        let first = self.steps.iter().map(|span| *span.0.start()).min()?;
        Some(first..=self.steps.iter().map(|span| *span.0.end()).max()?)
    }

    /// Where a window begins if nobody says: at the first named step, or else at once.
    pub fn natural_start(&self) -> Start {
        let first = self.named_steps().map(|steps| *steps.start());
        first.filter(|&step| step > 0).map_or(Start::Soon, Start::At)
    }
}

/// What has entries in a dump.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, VariantArray)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub enum Level {
    /// Modules: forward, backward, parameters and their gradients.
    #[default]
    L0,
    /// Operators.
    L1,
    /// Both.
    #[serde(rename = "mix")]
    Mix,
}

/// A part of what a dump could record.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, VariantArray)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum DataMode {
    /// Everything.
    All,
    /// Inputs and parameters.
    Input,
    /// Outputs and the gradients of parameters.
    Output,
    /// The forward pass, and the optimizer.
    Forward,
    /// The backward pass.
    Backward,
}

/// What is said of each tensor.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, VariantArray)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum SummaryMode {
    /// Its statistics.
    #[default]
    Statistics,
    /// Also the CRC-32 of its bytes, which msprobe calls md5.
    Md5,
}

/// The kind of file that holds a tensor.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, VariantArray)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum TensorFormat {
    /// For `safetensors.torch.load_file`.
    #[default]
    Safetensors,
    /// For `torch.load`.
    Pt,
}

/// A number, or a range of them such as "10-12".
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(
    feature = "schema",
    derive(schemars::JsonSchema),
    schemars(with = "Value", extend("type" = ["integer", "string"]))
)]
#[serde(try_from = "Value", into = "Value")]
pub struct Span(pub RangeInclusive<u64>);

impl TryFrom<Value> for Span {
    type Error = String;

    fn try_from(value: Value) -> Checked<Self> {
        let number =
            |value: &Value| as_integer(value)?.try_into().ok().filter(|it| *it <= MAX_STEP);
        let span = match value.as_str() {
            Some(text) => crate::text::range(text, |end| number(&end.into())),
            None => number(&value).map(|only| only..=only),
        };
        span.map(Self).ok_or_else(|| refuse(&value, r#"numbers or rising ranges: [3, "10-12"]"#))
    }
}

impl From<Span> for Value {
    fn from(Span(span): Span) -> Self {
        let (first, last) = span.into_inner();
        if first == last { first.into() } else { format!("{first}-{last}").into() }
    }
}

pub(super) fn read(section: &mut Section) -> Result<DumpOptions, RequestError> {
    let mut options = DumpOptions::default();
    section.fill("level", &mut options.level, level)?;
    section.fill("steps", &mut options.steps, list(Span::try_from))?;
    section.fill("tensors", &mut options.tensors, flag)?;
    section.fill("tensor_format", &mut options.tensor_format, variant)?;
    section.fill("force_eager", &mut options.force_eager, flag)?;
    read_filters(section, &mut options)?;
    Ok(options)
}

/// The keys that msprobe's own sections have too.
pub(super) fn read_filters(
    section: &mut Section,
    options: &mut DumpOptions,
) -> Result<(), RequestError> {
    section.fill("scope", &mut options.scope, scope)?;
    section.fill("list", &mut options.list, list(pattern))?;
    section.fill("tensor_list", &mut options.tensor_list, list(pattern))?;
    section.fill("data_mode", &mut options.data_mode, list(variant))?;
    section.fill("summary_mode", &mut options.summary_mode, variant)
}

pub(super) fn level(value: Value) -> Checked<Level> {
    if value.as_str().map(fold).as_deref() == Some("l2") {
        return Err("L2 dumps Ascend kernels, which only msprobe can; write L0, L1 or mix".into());
    }
    variant(value)
}

fn scope(value: Value) -> Checked<Vec<Pattern>> {
    match list(pattern)(value)? {
        ends if ends.len() <= 2 => Ok(ends),
        more => {
            Err(format!("has {} entries; write the first and the last, or use list", more.len()))
        }
    }
}
