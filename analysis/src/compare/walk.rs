//! Two dumps of a step, side by side.
//!
//! Where the runs take different ways, an operator of one may be paired with a mere look-alike of the
//! other. So operators that differ are held back until it is known whether the runs meet again.

use std::collections::HashMap;
use std::mem;

use super::align::{Alignment, Excuse, Met};
use super::blame::{Fault, Kind};
use super::entry::{Entry, Role};
use super::judge::Judge;
use super::name::Phase;
use super::noise::Noise;
use super::non_finite::handled_overflow;
use super::pair::Pair;
use super::read::Dump;
use super::report::ReportBuilder;
use super::scaling::Scales;
use super::table::Row;
use super::{Error, Options};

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
    builder: &mut ReportBuilder<'_>,
) -> Result<Vec<Fault>, Error> {
    let scales = Scales::of(dumps);
    let alignment = Alignment::of(dumps, scales);
    // At one scale, an overflow that only one run has is a difference.
    let overflow =
        scales.map(Scales::larger).and_then(|it| Some((it, handled_overflow(dumps[it])?)));
    if let Some((side, index)) = overflow {
        builder.overflow(&format!("{} in {}", dumps[side].records[index].name, SIDES[side]));
    }
    let has_overflowed = |met: &Met| {
        overflow.is_some_and(|(side, first)| {
            met.index(side).is_some_and(|at| at >= first && !dumps[side].records[at].name.is_call())
        })
    };
    let mut walk = Walk {
        dumps,
        alignment: &alignment,
        scales,
        judge: Judge::new(dumps, options, noise, alignment.is_alike),
        builder,
        faults: Vec::new(),
        stretch: Stretch::default(),
        makers: HashMap::new(),
    };
    for (position, met) in alignment.in_order().enumerate().filter(|it| !has_overflowed(&it.1)) {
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
    scales: Option<Scales>,
    judge: Judge<'a>,
    builder: &'a mut ReportBuilder<'b>,
    faults: Vec<Fault>,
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
            _ if record.name.is_loss_scale() => {}
            Some(Excuse::NotRecorded) => self.builder.left_out.entries += 1,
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
                self.builder.unpaired(record.name.as_str(), SIDES[side])?;
                if excuse == Excuse::OtherWay {
                    (self.stretch.lone[side], self.stretch.run) = (Some(lone), 0);
                    self.note_maker(lone, &entry);
                }
            }
        }
        Ok(())
    }

    fn both(&mut self, indices: [usize; 2], position: usize) -> Result<(), Error> {
        let mut pair = Pair::new(self.dumps, indices, position);
        if let Some(scales) = self.scales {
            pair.unscale(scales);
        }
        self.judge.pair(&mut pair);
        pair.conclude(self.dumps);
        if pair.fault.is_none() {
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
            && pair.fault.as_ref().is_some_and(|it| it.kind == Kind::Input)
    }

    /// Takes `pair` for two look-alikes.
    fn dismiss(&mut self, pair: &Pair<'a>) -> Result<(), Error> {
        let mut names = pair.entries.iter().map(|it| it.name.as_str()).zip(SIDES);
        names.try_for_each(|(name, side)| self.builder.unpaired(name, side))
    }

    /// Notes that the outputs of `entry` come of `lone`. That matters only for the first difference.
    fn note_maker(&mut self, lone: Lone, entry: &Entry<'_>) {
        let made = entry.tensors_of(Role::Output).filter(|_| self.faults.is_empty());
        self.makers.extend(made.map(|it| ((lone.side, it.undivided_fingerprint()), lone)));
    }

    fn finish(mut self) -> Result<Vec<Fault>, Error> {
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
        if let Some(lone) = in_b.or(in_a).filter(|_| ends_otherwise && self.faults.is_empty()) {
            self.lacking(lone, Kind::Missing, ", and the runs end with other values")?;
        }
        self.faults.sort_by_key(|it| it.position);
        Ok(self.faults)
    }

    /// Takes the pairs that were held back for real differences.
    fn release(&mut self) -> Result<(), Error> {
        for (pair, lone_before) in mem::take(&mut self.stretch.held) {
            if let Some(lone) = self.source(&pair, lone_before).filter(|_| self.faults.is_empty()) {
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
        pair.fault.as_ref().filter(|it| it.kind == Kind::Input)?;
        let maker = |side: usize| {
            let differing = pair.values.iter().filter(|it| it.verdict.difference().is_some());
            let mut tensors = differing.filter_map(|it| it.items(&pair.entries)[side]?.tensor());
            tensors.find_map(|it| self.makers.get(&(side, it.undivided_fingerprint())).copied())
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
        self.builder.row(&Row::lacking(self.dumps[side].records[index].name.as_str(), &reason))?;
        let indices = [0, 1].map(|it| (it == side).then_some(index));
        self.faults.push(Fault {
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
        self.builder.entries += 1;
        for judged in &pair.values {
            self.builder.value(
                pair.entries[0].name.as_str(),
                judged.items(&pair.entries),
                &judged.verdict,
            )?;
        }
        self.faults.extend(pair.fault);
        Ok(())
    }
}
