//! What a capture of memory records.

use std::collections::{BTreeMap, HashMap};

use indexmap::IndexSet;
use strum::EnumString;

use super::{Kind, Object, Reserved};
use crate::finding::Frame;

/// An index into [`Log::lines`].
pub type LineId = u32;
/// An index into [`Log::modules`].
pub type ModuleId = u32;
/// The bytes that each line has allocated, of each kind, and that are still there.
pub type Levels = BTreeMap<(Option<LineId>, Kind), u64>;

#[derive(Debug, Default)]
pub struct Log {
    /// Each with its Unix time.
    pub events: Vec<(u64, Event)>,
    /// What was allocated, is no tensor, and is still there, by its address.
    pub objects: HashMap<usize, Object>,
    /// Those of `objects` as the first step began, and as each ended.
    pub object_levels: Vec<Levels>,
    /// What the process had in RAM at those moments, but for this log.
    pub resident_levels: Vec<u64>,
    pub reachable: Reachable,
    pub lines: IndexSet<Frame>,
    pub modules: IndexSet<String>,
    /// The device's name, such as `cuda:0`, and its allocator at the end.
    pub device: Option<(String, Reserved)>,
}

/// What the job's tensors show at the end, and no allocator does.
#[derive(Debug, Clone, Copy, Default)]
pub struct Reachable {
    /// Whether one still leads to an autograd node of the first steps.
    pub has_old_graph: bool,
    /// How many more storages are in shared memory than at the start, and how many more bytes.
    pub more_shared: (usize, u64),
}

/// Where in the job's code something was allocated.
#[derive(Debug, Clone, Copy, Default)]
pub struct Site {
    pub line: Option<LineId>,
    /// If that is within a model, the line that called the model, which may be what keeps the result.
    pub caller: Option<LineId>,
}

impl Site {
    /// `lines` are innermost first, each with whether it is in a `forward`.
    pub fn of(mut lines: impl Iterator<Item = (LineId, bool)>) -> Self {
        let Some((line, mut is_in_model)) = lines.next() else { return Self::default() };
        let mut caller = None;
        for (outer, is_forward) in lines {
            caller = if is_forward { None } else { caller.or(is_in_model.then_some(outer)) };
            is_in_model |= is_forward;
        }
        Self { line: Some(line), caller }
    }

    pub fn is_forward(frame: &Frame) -> bool {
        frame.function.rsplit('.').next() == Some("forward")
    }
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
        site: Site,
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
    /// Notes the levels between two steps.
    pub fn end_step(&mut self, resident_bytes: u64) {
        let own =
            size_of_val(&self.events[..]) + self.objects.capacity() * size_of::<(usize, Object)>();
        self.resident_levels.push(resident_bytes.saturating_sub(own as u64));
        let mut levels = Levels::new();
        // The sum of samples is too rough to show a rise.
        for object in self.objects.values().filter(|it| !it.is_sample) {
            *levels.entry((object.site.line, object.kind)).or_default() += object.bytes;
        }
        self.object_levels.push(levels);
    }

    /// A device's events are added afterwards. A stable sort would take memory, so events of one
    /// moment are first moved apart.
    pub(super) fn sort(&mut self) {
        for same in self.events.chunk_by_mut(|a, b| a.0 == b.0) {
            (0..).zip(same).for_each(|(place, it)| it.0 = it.0.saturating_add(place));
        }
        self.events.sort_unstable_by_key(|&(at_ns, _)| at_ns);
    }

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
