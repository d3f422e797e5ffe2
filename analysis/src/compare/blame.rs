//! Of all that is wrong in a step, which is the cause and which only follows from it.

use serde::Serialize;

use super::entry::{Entry, Phase};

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
pub struct Finding<'a> {
    pub entry: &'a Entry,
    /// How many entries come before it.
    pub position: usize,
    pub kind: Kind,
    /// The path of the value that shows it.
    pub value: Option<&'a str>,
    pub reason: String,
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

    /// Kinds with a lower number say more about where to look.
    pub(super) fn precedence(self) -> u8 {
        u8::from(!self.is_cause()) + u8::from(self == Self::Unrecorded)
    }
}

/// The one to name among the `findings` of a rank's step, which are in order of completion.
///
/// `encloses` says whether its first entry ran its second.
pub fn culprit<'a, 'b>(
    findings: &'b [Finding<'a>],
    encloses: impl Fn(&str, &str) -> bool,
) -> Option<&'b Finding<'a>> {
    let mut recorded = findings.iter().filter(|it| it.kind != Kind::Unrecorded);
    let Some(first) = recorded.next() else { return findings.first() };
    let ran_first = |it: &Finding<'_>| encloses(&it.entry.name, &first.entry.name);
    let later = match first.kind {
        // The cause is a module that is still running, or has nothing to do with this entry.
        Kind::Input => recorded.find(|it| match it.kind {
            Kind::Parameter => true,
            // A backward pass also reads what the forward pass kept, which is not among its inputs.
            Kind::Output
                if it.entry.phase != Phase::Forward && first.entry.phase == Phase::Forward =>
            {
                false
            }
            Kind::Output => it.is_clear || ran_first(it),
            _ => false,
        }),
        // An extra call was harmless, if the values first part somewhere else.
        Kind::Missing => recorded
            .find(|it| it.kind != Kind::Missing)
            .filter(|it| it.kind == Kind::Parameter || (it.kind == Kind::Output && !ran_first(it))),
        _ => None,
    };
    later.or(Some(first))
}
