//! The choices that a request's keys offer.

use serde::{Deserialize, Serialize};
use strum::VariantArray;

/// What a capture produces.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, VariantArray)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum TaskKind {
    /// A trace of where the time goes.
    Profile,
    /// The statistics or values of the tensors that modules and operators take and give.
    Dump,
    /// A verdict on each operator's result, from a rerun in a wider type.
    Crosscheck,
    /// What fills the memory at its peak, and which lines leave some behind.
    Memory,
}

/// When a capture starts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(from = "WrittenStart", into = "WrittenStart")]
pub enum Start {
    /// Never: the file asks for nothing.
    Off,
    /// As soon as all ranks can start the same step.
    Soon,
    /// At this step, which is at least 1.
    At(u64),
    /// At the step with which the job begins: 0, or that of its checkpoint.
    First,
}

/// A [`Start`] as a file has it.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
enum WrittenStart {
    First,
    #[serde(untagged)]
    Number(i64),
}

impl From<WrittenStart> for Start {
    fn from(written: WrittenStart) -> Self {
        match written {
            WrittenStart::First => Self::First,
            WrittenStart::Number(number) => number.into(),
        }
    }
}

impl From<i64> for Start {
    fn from(number: i64) -> Self {
        match u64::try_from(number) {
            Ok(0) => Self::Off,
            Ok(step) => Self::At(step),
            Err(_) => Self::Soon,
        }
    }
}

impl From<Start> for WrittenStart {
    fn from(start: Start) -> Self {
        match start {
            Start::Off => Self::Number(0),
            Start::Soon => Self::Number(-1),
            Start::At(step) => Self::Number(step.try_into().unwrap_or(i64::MAX)),
            Start::First => Self::First,
        }
    }
}

/// A kind of device whose work is recorded.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, VariantArray)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "UPPERCASE")]
pub enum Activity {
    /// The host.
    Cpu,
    /// NVIDIA and AMD GPUs.
    Cuda,
    /// Ascend devices.
    Npu,
    /// Intel GPUs.
    Xpu,
}

/// How a trace is compressed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, VariantArray)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Compression {
    /// Plain JSON.
    None,
    /// `.json.gz`, which trace viewers open directly.
    Gzip,
    /// `.json.zst`, which is smaller and faster.
    Zstd,
}

/// Where the profiler is stopped and its trace exported.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, VariantArray)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Export {
    /// Off the training thread, as far as the framework allows.
    Background,
    /// On the training thread, through the framework's public calls alone.
    Plain,
}
