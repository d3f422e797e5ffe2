//! What a capture of memory records.

use indexmap::IndexSet;
use strum::EnumString;

use super::{Object, Reserved};
use crate::finding::Frame;

/// An index into [`Log::lines`].
pub type LineId = u32;
/// An index into [`Log::modules`].
pub type ModuleId = u32;

#[derive(Debug, Default)]
pub struct Log {
    /// Each with its Unix time.
    pub events: Vec<(u64, Event)>,
    /// What was allocated, is no tensor, and is still there at the end.
    pub objects: Vec<Object>,
    pub lines: IndexSet<Frame>,
    pub modules: IndexSet<String>,
    /// The device's name, such as `cuda:0`, and its allocator at the end.
    pub device: Option<(String, Reserved)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Place {
    pub address: u64,
    pub is_on_device: bool,
}

/// A place that is freed or labelled with no allocation before was taken before the log began.
#[derive(Debug, Clone, Copy)]
pub enum Event {
    /// This step begins.
    Step(u64),
    /// This is now the innermost module that runs.
    Module(Option<ModuleId>),
    /// A backward pass begins, or ends.
    Backward(bool),
    Allocated {
        place: Place,
        bytes: u64,
        line: Option<LineId>,
    },
    /// `bytes` is 0 where the allocator does not say.
    Freed {
        place: Place,
        bytes: u64,
    },
    /// The job's objects show what a tensor is for.
    Labelled {
        place: Place,
        bytes: u64,
        used_as: Use,
        module: Option<ModuleId>,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum Use {
    Parameter,
    Gradient,
    OptimizerState,
    /// It was still there as a backward pass began, or a checkpoint made it again.
    Activation,
    Temporary,
    /// Buffers, data, and whatever is left from earlier steps.
    Other,
}

impl Use {
    pub(super) fn is_models_own(self) -> bool {
        matches!(self, Self::Parameter | Self::Gradient | Self::OptimizerState)
    }
}

impl Log {
    pub fn add_line(&mut self, frame: Frame) -> LineId {
        self.lines.insert_full(frame).0 as LineId
    }

    pub fn add_module(&mut self, name: &str) -> ModuleId {
        let known = self.modules.get_index_of(name);
        known.unwrap_or_else(|| self.modules.insert_full(name.to_owned()).0) as ModuleId
    }

    /// Threads that run no Python have no line.
    pub(super) fn frame(&self, line: Option<LineId>) -> Frame {
        let native = || Frame { function: "<native code>".into(), file: String::new(), line: None };
        line.and_then(|it| self.lines.get_index(it as usize)).cloned().unwrap_or_else(native)
    }

    pub(super) fn module(&self, module: Option<ModuleId>) -> Option<String> {
        self.modules.get_index(module? as usize).cloned()
    }
}
