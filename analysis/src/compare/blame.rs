//! Of all that is wrong in a step, which is the cause and which only follows from it.

use serde::Serialize;

use super::name::{Name, Phase};
use super::read::Dump;

/// Where in an entry something is wrong.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// In a parameter, while the inputs are fine.
    Parameter,
    /// In an output, while the inputs and parameters are fine.
    Output,
    /// Only one run made the entry.
    Missing,
    /// In an input, so it began earlier.
    Input,
    /// In an output that comes of something the dump does not show.
    Untraced,
    /// One side has no record of the step or rank, or of that part of the step.
    Unrecorded,
}

/// An entry in which something is wrong.
#[derive(Debug)]
pub struct Fault {
    /// Its index in each dump that has it.
    pub indices: [Option<usize>; 2],
    /// How many entries come before it.
    pub position: usize,
    pub kind: Kind,
    /// The path of the value that shows it.
    pub value: Option<Box<str>>,
    pub reason: Box<str>,
    /// Whether the inputs are so much closer than the outputs that it cannot be chance.
    pub is_clear: bool,
}

impl Kind {
    /// Whether the trouble begins in the entry itself.
    pub fn is_cause(self) -> bool {
        matches!(self, Self::Parameter | Self::Output | Self::Missing)
    }

    /// Keeps the reader from blaming an entry that only shows the trouble.
    pub(super) fn caveat(self) -> &'static str {
        match self {
            Self::Input => {
                "; no entry is the cause, so look at the data and at what was not dumped"
            }
            Self::Untraced => "; the dump does not show all that it is computed from",
            _ => "",
        }
    }
}

impl Fault {
    /// Its dumps, each with its index there.
    pub fn places<'a>(
        &self,
        dumps: &[&'a Dump<'a>],
    ) -> impl DoubleEndedIterator<Item = (&'a Dump<'a>, usize)> {
        dumps.iter().zip(self.indices).filter_map(|(dump, index)| Some((*dump, index?)))
    }

    /// Whether it is in a parameter or a buffer that the step itself may have changed before.
    pub fn may_be_updated(&self, dumps: &[&Dump<'_>]) -> bool {
        self.kind == Kind::Parameter
            && self.places(dumps).any(|(dump, index)| {
                let own = dump.records[index].name.label();
                let mut earlier = dump.records[..index].iter().map(|it| &it.name);
                earlier.any(|it| it.is_module() && it.label() == own)
            })
    }

    /// B is the run in doubt, so its name is the one to look for.
    pub fn name<'a>(&self, dumps: &[&'a Dump<'a>]) -> Option<&'a Name<'a>> {
        self.places(dumps).next_back().map(|(dump, index)| &dump.records[index].name)
    }
}

/// The one to name among the `faults` of a rank's step, which are in order of completion.
pub fn culprit<'a>(faults: &'a [Fault], dumps: &[&Dump<'_>]) -> Option<&'a Fault> {
    let mut recorded = faults.iter().filter(|it| it.kind != Kind::Unrecorded);
    let Some(first) = recorded.next() else { return faults.first() };
    let ran_first = |it: &Fault| {
        (0..dumps.len()).any(|side| {
            let indices = first.indices[side].zip(it.indices[side]);
            indices.is_some_and(|(inner, outer)| dumps[side].ancestors(inner).any(|it| it == outer))
        })
    };
    let is_forward = |it: &Fault| it.name(dumps).is_some_and(|it| it.phase() == Phase::Forward);
    let later = match first.kind {
        // The cause is a module that is still running, or has nothing to do with this entry.
        Kind::Input => recorded.find(|it| match it.kind {
            Kind::Parameter => !it.may_be_updated(dumps),
            // A backward pass also reads what the forward pass kept, which is not among its inputs.
            Kind::Output if !is_forward(it) && is_forward(first) => false,
            Kind::Output => it.is_clear || ran_first(it),
            _ => false,
        }),
        // Any of the operators that only one run has may be at fault, and their module surely is.
        Kind::Missing if first.name(dumps).is_some_and(|it| !it.is_module()) => {
            // Of modules whose backward passes begin together, the outermost is taken for the parent.
            let mut modules = recorded.filter(|it| it.name(dumps).is_some_and(Name::is_module));
            let innermost = modules.clone().next().filter(|it| it.kind == Kind::Output);
            modules
                .find(|it| ran_first(it))
                .filter(|it| it.kind.is_cause())
                .map(|it| innermost.unwrap_or(it))
        }
        _ => None,
    };
    later.or(Some(first))
}
