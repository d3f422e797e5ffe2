//! Two dumps of a step, side by side.
//!
//! Where the runs take different ways, an operator of one may be paired with a mere look-alike of the
//! other. So operators that differ are held back until it is known whether the runs meet again.

use std::collections::HashMap;
use std::mem;

use super::align::{Alignment, Excuse, Met};
use super::blame::{Finding, Kind};
use super::entry::{Entry, Item, Role};
use super::gap::Verdict;
use super::judge::{Judge, Judged};
use super::ledger::Ledger;
use super::name::Phase;
use super::noise::Noise;
use super::read::Dump;
use super::table::Row;
use super::{Error, Mode, Options};

/// Statistics of unlike inputs can agree by chance, but hardly this much better than the outputs'.
const CLEAR_MARGIN: f64 = 100.0;
/// So many operators that differ are no look-alikes, if they are in a row.
const CONVINCING_RUN: usize = 4;
/// Nor are so many, with nothing between them that agrees.
const CONVINCING_COUNT: usize = 16;
const SIDES: [&str; 2] = ["A", "B"];

/// The entries that differ, in order of completion.
pub fn differences(
    dumps: [&Dump<'_>; 2],
    options: &Options,
    noise: &mut Noise,
    ledger: &mut Ledger<'_>,
) -> Result<Vec<Finding>, Error> {
    let alignment = Alignment::of(dumps);
    let mut walk = Walk {
        dumps,
        alignment: &alignment,
        judge: Judge::new(dumps, options, noise, alignment.is_alike),
        ledger,
        findings: Vec::new(),
        stretch: Stretch::default(),
        makers: HashMap::new(),
    };
    for (position, met) in alignment.in_order().enumerate() {
        match met {
            Met::Both(indices) => walk.both(indices, position)?,
            Met::Only { side, index } => walk.only(Lone { side, index, position })?,
        }
    }
    walk.finish()
}

struct Walk<'a, 'b> {
    dumps: [&'a Dump<'a>; 2],
    alignment: &'a Alignment,
    judge: Judge<'a>,
    ledger: &'a mut Ledger<'b>,
    findings: Vec<Finding>,
    stretch: Stretch<'a>,
    /// The lone entry that made each tensor, by its side and fingerprint.
    makers: HashMap<(usize, u64), Lone>,
}

/// An entry that only one run made.
#[derive(Clone, Copy)]
struct Lone {
    side: usize,
    index: usize,
    position: usize,
}

struct Pair<'a> {
    indices: [usize; 2],
    position: usize,
    entries: [Entry<'a>; 2],
    values: Vec<Judged>,
    finding: Option<Finding>,
}

/// What has come since the last pair that agreed.
#[derive(Default)]
struct Stretch<'a> {
    /// Whether the runs are known to differ in it.
    is_real: bool,
    /// The last lone entry of each side.
    lone: [Option<Lone>; 2],
    /// The pairs that differ and are held back, each with the last lone entry before it.
    held: Vec<(Pair<'a>, Option<Lone>)>,
    /// How many of them come after the last lone entry.
    run: usize,
}

impl<'a> Walk<'a, '_> {
    fn only(&mut self, lone: Lone) -> Result<(), Error> {
        let Lone { side, index, .. } = lone;
        let record = &self.dumps[side].records[index];
        match self.alignment.excuses[side][index] {
            Some(Excuse::NotRecorded) => self.ledger.left_out.entries += 1,
            _ if self.dumps[1 - side].is_cut_short => {
                self.lacking(lone, Kind::Unrecorded, ", whose dump was cut short")?;
            }
            None => {
                self.release()?;
                self.lacking(lone, Kind::Missing, "")?;
            }
            Some(excuse) => {
                let entry = record.entry();
                self.judge.see(&entry);
                self.ledger.unpaired(record.name.as_str(), SIDES[side])?;
                if excuse == Excuse::OtherWay {
                    (self.stretch.lone[side], self.stretch.run) = (Some(lone), 0);
                    self.note_maker(lone, &entry);
                }
            }
        }
        Ok(())
    }

    fn both(&mut self, indices: [usize; 2], position: usize) -> Result<(), Error> {
        let entries = [0, 1].map(|side| self.dumps[side].records[indices[side]].entry());
        let values = self.judge.entries(&entries);
        let mut pair = Pair { indices, position, entries, values, finding: None };
        pair.forgive_formalities();
        pair.finding = self.finding(&pair);
        if pair.finding.is_none() {
            // What passes values on, or has none to show, does not say that the runs have met.
            let passes_on = self.alignment.excuses[0][indices[0]] == Some(Excuse::PassesOn);
            if !passes_on && pair.values.iter().any(|it| it.verdict.mode.is_some()) {
                self.end_stretch()?;
            }
            return self.record(pair);
        }
        if self.may_be_reordered_sum(&pair) {
            if let Some(lone) = self.source(&pair, None) {
                self.note_maker(lone, &pair.entries[lone.side]);
            }
            return self.dismiss(&pair);
        }
        let Stretch { lone: [in_a, in_b], held, run, is_real } = &mut self.stretch;
        *run += 1;
        *is_real |= pair.entries[0].name.is_firm()
            || *run >= CONVINCING_RUN
            || held.len() >= CONVINCING_COUNT;
        held.push((pair, in_b.or(*in_a)));
        if self.stretch.is_real { self.release() } else { Ok(()) }
    }

    /// The runs agree again.
    fn end_stretch(&mut self) -> Result<(), Error> {
        let Stretch { lone, held, run, .. } = &self.stretch;
        let last_run = &held[held.len().saturating_sub(*run)..];
        if lone.iter().all(Option::is_none) || last_run.iter().any(|(it, _)| it.has_other_result())
        {
            self.release()?;
        }
        mem::take(&mut self.stretch).held.iter().try_for_each(|(pair, _)| self.dismiss(pair))
    }

    /// Autograd adds up a tensor's gradients in an order that a cast more or less can change.
    fn may_be_reordered_sum(&self, pair: &Pair<'a>) -> bool {
        let Entry { name, phase, .. } = pair.entries[0];
        !self.alignment.is_alike
            && !self.stretch.is_real
            && phase == Phase::Backward
            && matches!(name.class(), "add" | "add_")
            && pair.finding.as_ref().is_some_and(|it| it.kind == Kind::Input)
    }

    /// Takes `pair` for two look-alikes.
    fn dismiss(&mut self, pair: &Pair<'a>) -> Result<(), Error> {
        let mut names = pair.entries.iter().map(|it| it.name.as_str()).zip(SIDES);
        names.try_for_each(|(name, side)| self.ledger.unpaired(name, side))
    }

    /// Notes that the outputs of `entry` come of `lone`. That matters only for the first difference.
    fn note_maker(&mut self, lone: Lone, entry: &Entry<'_>) {
        let made = entry.tensors_of(Role::Output).filter(|_| self.findings.is_empty());
        self.makers.extend(made.map(|it| ((lone.side, it.fingerprint()), lone)));
    }

    fn finish(mut self) -> Result<Vec<Finding>, Error> {
        self.release()?;
        // Nothing follows the last entries that could show what they did.
        let last = self.stretch.lone.map(|it| Some((it?, self.entry(it?))));
        let results = last.each_ref().map(|it| {
            let (_, entry) = it.as_ref()?;
            Some((entry, entry.tensors().find(|(item, _)| item.role == Role::Output)?))
        });
        let ends_otherwise = match results {
            [Some((entry, (item, a))), Some((_, (_, b)))] if a.shape == b.shape => {
                self.judge.differ(entry, item, [a, b])
            }
            _ => last.iter().flatten().any(|(_, entry)| entry.name.is_call()),
        };
        let [in_a, in_b] = self.stretch.lone;
        if let Some(lone) = in_b.or(in_a).filter(|_| ends_otherwise && self.findings.is_empty()) {
            self.lacking(lone, Kind::Missing, ", and the runs end with other values")?;
        }
        self.findings.sort_by_key(|it| it.position);
        Ok(self.findings)
    }

    /// Takes the pairs that were held back for real differences.
    fn release(&mut self) -> Result<(), Error> {
        for (pair, lone_before) in mem::take(&mut self.stretch.held) {
            if let Some(lone) = self.source(&pair, lone_before).filter(|_| self.findings.is_empty())
            {
                let after =
                    format!(", and the values differ after it, in {}", pair.entries[1].name);
                self.lacking(lone, Kind::Missing, &after)?;
            }
            self.record(pair)?;
        }
        Ok(())
    }

    /// The lone entry from which the inputs of `pair` that differ came.
    fn source(&self, pair: &Pair<'a>, lone_before: Option<Lone>) -> Option<Lone> {
        pair.finding.as_ref().filter(|it| it.kind == Kind::Input)?;
        let maker = |side: usize| {
            let differing = pair.values.iter().filter(|it| it.verdict.difference().is_some());
            let mut tensors = differing.filter_map(|it| it.items(&pair.entries)[side]?.tensor());
            tensors.find_map(|it| self.makers.get(&(side, it.fingerprint())).copied())
        };
        // Between modules runs code that was not dumped, which is as likely to be the cause.
        let operator_before = lone_before.filter(|&it| !self.entry(it).name.is_module());
        maker(1).or_else(|| maker(0)).or(operator_before)
    }

    fn entry(&self, Lone { side, index, .. }: Lone) -> Entry<'a> {
        self.dumps[side].records[index].entry()
    }

    fn lacking(&mut self, lone: Lone, kind: Kind, more: &str) -> Result<(), Error> {
        let Lone { side, index, position } = lone;
        let reason = format!("it is missing from {}{more}", SIDES[1 - side]);
        self.ledger.row(&Row::lacking(self.dumps[side].records[index].name.as_str(), &reason))?;
        let indices = [0, 1].map(|it| (it == side).then_some(index));
        self.findings.push(Finding {
            indices,
            position,
            kind,
            value: None,
            reason: reason.into(),
            is_clear: true,
        });
        Ok(())
    }

    fn record(&mut self, pair: Pair<'a>) -> Result<(), Error> {
        self.ledger.entries += 1;
        for judged in &pair.values {
            self.ledger.value(
                pair.entries[0].name.as_str(),
                judged.items(&pair.entries),
                &judged.verdict,
            )?;
        }
        self.findings.extend(pair.finding);
        Ok(())
    }

    fn finding(&self, pair: &Pair<'a>) -> Option<Finding> {
        let differing = || pair.verdicts().filter(|(_, it)| it.difference().is_some());
        // Other arguments explain other results. One that only one run passes, or passes in
        // another kind of type, is how two implementations differ, and explains nothing.
        let is_incomparable = |item: &Item<'_>, verdict: &Verdict| {
            verdict.is_formal && !pair.is_comparable(&item.path)
        };
        let (item, verdict) =
            differing().min_by_key(|(item, it)| (is_incomparable(item, it), item.role))?;
        let inputs = pair.verdicts().filter(|(item, it)| item.role == Role::Input && !it.is_formal);
        let input_error =
            inputs.filter_map(|(_, it)| Some(it.gap.as_ref()?.error)).fold(0.0, f64::max);
        let is_vague = pair.verdicts().any(|(item, verdict)| is_vague_input(item, verdict));
        let has_unseen = pair
            .entries
            .iter()
            .flat_map(|it| &it.items)
            .any(|it| it.role == Role::Input && it.is_unseen());
        let shows_inputs = !has_unseen
            && [0, 1].iter().all(|&side| self.dumps[side].shows_inputs_of(pair.indices[side]));
        let communicates =
            [0, 1].iter().any(|&side| self.dumps[side].records[pair.indices[side]].communicates);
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
        Some(Finding {
            indices: pair.indices.map(Some),
            position: pair.position,
            kind,
            value: Some(item.path.as_str().into()),
            reason: format!("{preface}{} differs: {}", item.path, verdict.difference()?).into(),
            is_clear: !is_vague && input_error * CLEAR_MARGIN <= verdict.gap.as_ref()?.error,
        })
    }
}

impl<'a> Pair<'a> {
    fn verdicts(&self) -> impl Iterator<Item = (&Item<'a>, &Verdict)> {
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
    fn has_other_result(&self) -> bool {
        let mut outputs = self.verdicts().filter(|(item, _)| item.role == Role::Output);
        outputs.any(|(_, it)| it.mode.is_some() && it.difference().is_some())
    }
}

/// msprobe has only the extremes of integers, and any two batches of tokens may share those.
fn is_vague_input(item: &Item<'_>, verdict: &Verdict) -> bool {
    let is_range = item.tensor().is_some_and(|it| {
        it.is_exact() && it.figures.mean.is_none() && it.figures.max != it.figures.min
    });
    item.role == Role::Input && verdict.mode == Some(Mode::Statistics) && is_range
}
