//! Of the ranks that have something wrong in a step, the one where it began.

use std::collections::HashSet;

use super::Difference;
use super::blame::{Fault, Kind};
use super::described::digest;
use super::entry::Role;
use super::read::Dump;

/// How many of a rank's findings are kept, to be held against those of the others.
const KEPT: usize = 1024;

/// What one rank would name.
pub struct Candidate {
    pub difference: Difference,
    /// Whether its culprit may have begun the trouble, and need not have got it from anywhere.
    is_cause: bool,
    /// The position at which the rank first went wrong.
    onset: usize,
    /// The fingerprints of what its first finding was given, and of what its findings gave.
    given: Option<u64>,
    gave: HashSet<u64>,
    /// Its culprit's name with the outputs, and the same of the entries that only passed trouble on.
    result: Option<u64>,
    passed_on: HashSet<u64>,
}

impl Candidate {
    /// For a dump that one side lacks.
    pub fn bare(difference: Difference) -> Self {
        let (gave, passed_on) = Default::default();
        Self { difference, is_cause: false, onset: 0, given: None, gave, result: None, passed_on }
    }

    pub fn new(
        difference: Difference,
        culprit: &Fault,
        faults: &[Fault],
        dumps: &[&Dump<'_>],
    ) -> Self {
        // B is the run in doubt.
        let side = dumps.len() - 1;
        let dump = dumps[side];
        let entry = |fault: &Fault| Some(dump.records[fault.indices[side]?].entry());
        let outputs = |fault: &Fault| -> Vec<u64> {
            let entry = entry(fault);
            entry
                .iter()
                .flat_map(|it| it.tensors_of(Role::Output))
                .map(|it| it.fingerprint())
                .collect()
        };
        let result =
            |it: &Fault| Some(digest((dump.records[it.indices[side]?].name.as_str(), outputs(it))));
        let given = faults.first().filter(|it| it.kind == Kind::Input).and_then(|first| {
            let entry = entry(first)?;
            let mut tensors = entry.tensors();
            tensors
                .find(|(item, _)| Some(&*item.path) == first.value.as_deref())
                .map(|it| it.1.fingerprint())
        });
        let kept = || faults.iter().take(KEPT);
        Self {
            // An update is made of the gradients of all ranks.
            is_cause: culprit.kind.is_cause() && !culprit.may_be_updated(dumps),
            onset: faults.first().map_or(0, |it| it.position),
            given,
            gave: kept().flat_map(outputs).collect(),
            result: result(culprit).filter(|_| culprit.kind == Kind::Output),
            passed_on: kept().filter(|it| it.kind == Kind::Input).filter_map(result).collect(),
            difference,
        }
    }

    /// Whether its first bad value is one that `other` gave, as the next stage of a pipeline's is.
    fn is_fed_by(&self, other: &Self) -> bool {
        self.given.is_some_and(|it| other.gave.contains(&it))
    }

    /// Whether its culprit gave just what the same entry of `other` made of bad inputs. Then there
    /// is a collective within it, which a dump of modules does not show.
    fn shares_result_of(&self, other: &Self) -> bool {
        self.result.is_some_and(|it| other.passed_on.contains(&it)) && !other.is_fed_by(self)
    }
}

/// The one to name among the `candidates` of one step, and the other ranks that are as likely.
pub fn origin(candidates: &[Candidate]) -> Option<(&Difference, Vec<u32>)> {
    let standing = |it: &Candidate| {
        let kind = it.difference.kind;
        let has_received = candidates.iter().any(|other| it.shares_result_of(other));
        (kind == Kind::Unrecorded, has_received, !it.is_cause, it.onset, kind)
    };
    let standings: Vec<_> = candidates.iter().map(standing).collect();
    let best = standings.iter().min()?;
    let mut tied =
        candidates.iter().zip(&standings).filter(|it| it.1 == best).map(|it| &it.0.difference);
    let first = tied.next()?;
    let peers = tied.filter(|it| it.entry.is_some() && it.entry == first.entry);
    Some((first, peers.filter_map(|it| it.rank).collect()))
}
