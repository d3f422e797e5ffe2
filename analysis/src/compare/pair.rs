//! An entry beside its counterpart, and what the verdicts on their values come to.

use super::Mode;
use super::blame::{Fault, Kind};
use super::entry::{Entry, Item, Role};
use super::gap::Agreement;
use super::name::Phase;
use super::read::Dump;
use super::scaling::Scales;

/// Statistics of unlike inputs can agree by chance, but hardly this much better than the outputs'.
const CLEAR_MARGIN: f64 = 100.0;

pub struct Pair<'a> {
    /// In each dump.
    pub indices: [usize; 2],
    /// How many entries come before it.
    pub position: usize,
    pub entries: [Entry<'a>; 2],
    /// A's in their order, and then those that only B has.
    pub values: Vec<Judged>,
    pub fault: Option<Fault>,
}

/// One place in two entries.
pub struct Judged {
    /// The index of its item on each side.
    places: [Option<usize>; 2],
    pub verdict: Agreement,
}

impl Judged {
    pub fn items<'a, 'b>(&self, entries: &'a [Entry<'b>; 2]) -> [Option<&'a Item<'b>>; 2] {
        [0, 1].map(|side| self.places[side].map(|at| &entries[side].items[at]))
    }
}

impl<'a> Pair<'a> {
    /// With no verdicts yet.
    pub fn new(dumps: [&'a Dump<'a>; 2], indices: [usize; 2], position: usize) -> Self {
        let entries = [0, 1].map(|side| dumps[side].records[indices[side]].entry());
        let unjudged = |places| Judged { places, verdict: Agreement::default() };
        let values = counterparts(&entries).into_iter().map(unjudged).collect();
        Self { indices, position, entries, values, fault: None }
    }

    pub fn unscale(&mut self, scales: Scales) {
        let [a, b] = &mut self.entries;
        for (x, y) in self.values.iter().filter_map(|it| it.places[0].zip(it.places[1])) {
            if let Some(tensors) = a.items[x].tensor_mut().zip(b.items[y].tensor_mut()) {
                scales.remove(a.name, tensors.into());
            }
        }
    }

    /// Sums up the verdicts in `fault`.
    pub fn conclude(&mut self, dumps: [&Dump<'_>; 2]) {
        self.forgive_formalities();
        self.fault = self.first_difference(dumps);
    }

    fn first_difference(&self, dumps: [&Dump<'_>; 2]) -> Option<Fault> {
        let differing = || self.verdicts().filter(|(_, it)| it.difference().is_some());
        // Other arguments explain other results. One that only one run passes, or passes in
        // another kind of type, is how two implementations differ, and explains nothing.
        let is_incomparable =
            |item: &Item<'_>, it: &Agreement| it.is_formal && !self.is_comparable(&item.path);
        let (item, verdict) =
            differing().min_by_key(|(item, it)| (is_incomparable(item, it), item.role))?;
        let inputs = self.verdicts().filter(|(item, it)| item.role == Role::Input && !it.is_formal);
        let input_error =
            inputs.filter_map(|(_, it)| Some(it.gap.as_ref()?.error)).fold(0.0, f64::max);
        let is_vague = self.verdicts().any(|(item, verdict)| is_vague_input(item, verdict));
        let shows_inputs = [0, 1].into_iter().all(|side| {
            dumps[side].shows_inputs_of(self.indices[side])
                && !self.entries[side]
                    .items
                    .iter()
                    .any(|it| it.role == Role::Input && it.is_unseen())
        });
        let communicates = (0..2).any(|side| dumps[side].records[self.indices[side]].communicates);
        let set_aside = differing().find(|(other, it)| other.role < item.role && it.is_formal);

        let (kind, preface) = match (item.role, set_aside) {
            (Role::Input, _) => (Kind::Input, String::new()),
            (Role::Parameter, _) if !shows_inputs => (Kind::Parameter, String::new()),
            (Role::Parameter, _) => (Kind::Parameter, "its inputs agree, but ".into()),
            _ if !shows_inputs || communicates => (Kind::Untraced, String::new()),
            (_, Some((other, it))) => {
                let why = it.difference().unwrap_or_default();
                (Kind::Output, format!("its inputs agree, apart from {} ({why}), but ", other.path))
            }
            _ if is_vague => {
                let preface =
                    "its inputs agree, though only the range of the integers is known, but ";
                (Kind::Output, preface.into())
            }
            _ => (Kind::Output, "its inputs agree, but ".into()),
        };
        Some(Fault {
            indices: self.indices.map(Some),
            position: self.position,
            kind,
            value: Some(item.path.as_str().into()),
            reason: format!("{preface}{} differs: {}", item.path, verdict.difference()?).into(),
            is_clear: !is_vague && input_error * CLEAR_MARGIN <= verdict.gap.as_ref()?.error,
        })
    }

    fn verdicts(&self) -> impl Iterator<Item = (&Item<'a>, &Agreement)> {
        self.values.iter().filter_map(|it| {
            let [a, b] = it.items(&self.entries);
            Some((a.or(b)?, &it.verdict))
        })
    }

    /// How a call was made does not matter, if its results can be compared and agree.
    fn forgive_formalities(&mut self) {
        let outputs = || self.verdicts().filter(|(item, _)| item.role == Role::Output);
        let results = || outputs().filter(|(_, it)| !it.is_formal);
        let shows_results = results().any(|(_, it)| it.gap.is_some() || it.is_undecided);
        let agree = shows_results && results().all(|(_, it)| it.difference().is_none());
        let has_outputs = outputs().next().is_some();
        for judged in self.values.iter_mut().filter(|it| it.verdict.is_formal) {
            // In a dump of inputs alone, nothing shows what an argument more does.
            if agree || !has_outputs && judged.places.contains(&None) {
                judged.verdict.gap.take_if(|gap| gap.difference.is_some());
            }
        }
    }

    /// Whether both have a value at `path`, and of one kind.
    fn is_comparable(&self, path: &str) -> bool {
        let kind = |entry: &Entry<'_>| {
            let item = entry.items.iter().find(|it| it.path == path)?;
            Some(item.tensor().map(|it| it.is_exact()))
        };
        kind(&self.entries[0]) == kind(&self.entries[1])
    }

    /// Whether an output has the same shape in both, and other values.
    pub fn has_other_result(&self) -> bool {
        let mut outputs = self.verdicts().filter(|(item, _)| item.role == Role::Output);
        outputs.any(|(_, it)| it.mode.is_some() && it.difference().is_some())
    }
}

/// msprobe has only the extremes of integers, and any two batches of tokens may share those.
fn is_vague_input(item: &Item<'_>, verdict: &Agreement) -> bool {
    let is_range = item.tensor().is_some_and(|it| {
        it.is_exact() && it.figures.mean.is_none() && it.figures.max != it.figures.min
    });
    item.role == Role::Input && verdict.mode == Some(Mode::Statistics) && is_range
}

/// The index on each side of each value: A's in their order, and then those that only B has.
fn counterparts([a, b]: &[Entry<'_>; 2]) -> Vec<[Option<usize>; 2]> {
    let by_path = b.places();
    let mut is_free = vec![true; b.items.len()];
    let mut places: Vec<_> =
        a.items.iter().map(|it| by_path.get(it.path.as_str()).copied()).collect();
    // Gradients are numbered by the tensors of the call, so a mask more shifts those after it.
    let form = |it: &Item<'_>| (it.role, it.tensor().map(|it| it.shape.clone()));
    let may_be_shifted = a.name.is_module() && a.phase == Phase::Backward && places.contains(&None);
    if may_be_shifted && a.items.iter().map(form).eq(b.items.iter().map(form)) {
        places = (0..a.items.len()).map(Some).collect();
    }
    places.iter().flatten().for_each(|&at| is_free[at] = false);
    let extras = (0..b.items.len()).filter(|&at| is_free[at]).map(|at| [None, Some(at)]);
    places.into_iter().enumerate().map(|(at, other)| [Some(at), other]).chain(extras).collect()
}
