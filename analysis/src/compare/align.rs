//! Two dumps of a step, side by side.

use std::collections::{HashMap, HashSet};

use super::blame::{Finding, Kind};
use super::entry::{Entry, Item, Phase, Role};
use super::judge::{Gap, Judge, Verdict};
use super::ledger::Ledger;
use super::read::Dump;
use super::table::Row;
use super::{Error, Mode, Options};

/// Statistics of unlike inputs can agree by chance, but hardly this much better than the outputs'.
const CLEAR_MARGIN: f64 = 100.0;
const SIDES: [&str; 2] = ["A", "B"];

/// The entries that differ, in order of completion.
pub fn differences<'a>(
    dumps: [&'a Dump; 2],
    options: &'a Options,
    ledger: &mut Ledger<'_>,
) -> Result<Vec<Finding<'a>>, Error> {
    let roles = [Role::Input, Role::Parameter, Role::Output].into_iter();
    let mut walk = Walk {
        dumps,
        roles: roles.filter(|&role| dumps.iter().all(|dump| dump.has(role))).collect(),
        judge: Judge::new(dumps, options),
        ledger,
    };
    let mut findings = Vec::new();
    for (position, entries) in merged(&dumps[0].entries, &dumps[1].entries).into_iter().enumerate()
    {
        findings.extend(match entries {
            Met::Both(a, b) => walk.both([a, b], position)?,
            Met::Only(side, entry) => walk.only(side, entry, position)?,
        });
    }
    Ok(findings)
}

enum Met<'a> {
    Both(&'a Entry, &'a Entry),
    /// The index of the side that has it.
    Only(usize, &'a Entry),
}

/// A's entries in their order, with those of B alone before whatever follows them in B.
fn merged<'a>(a: &'a [Entry], b: &'a [Entry]) -> Vec<Met<'a>> {
    let in_a: HashSet<_> = a.iter().map(|entry| &entry.name).collect();
    let in_b: HashMap<_, _> = b.iter().enumerate().map(|(at, entry)| (&entry.name, at)).collect();
    let mut extras = b.iter().enumerate().filter(|(_, it)| !in_a.contains(&it.name)).peekable();
    let mut merged = Vec::with_capacity(a.len());
    for entry in a {
        let Some(&at) = in_b.get(&entry.name) else {
            merged.push(Met::Only(0, entry));
            continue;
        };
        while let Some((_, extra)) = extras.next_if(|(place, _)| *place < at) {
            merged.push(Met::Only(1, extra));
        }
        merged.push(Met::Both(entry, &b[at]));
    }
    merged.extend(extras.map(|(_, extra)| Met::Only(1, extra)));
    merged
}

struct Walk<'a, 'b, 'c> {
    dumps: [&'a Dump; 2],
    /// Those that both dumps recorded.
    roles: Vec<Role>,
    judge: Judge<'a>,
    ledger: &'b mut Ledger<'c>,
}

impl<'a> Walk<'a, '_, '_> {
    fn only(
        &mut self,
        side: usize,
        entry: &'a Entry,
        position: usize,
    ) -> Result<Option<Finding<'a>>, Error> {
        let other = self.dumps[1 - side];
        let blind_level = if entry.is_module() { "L1" } else { "L0" };
        let lacks_losses = || !other.entries.iter().any(Entry::is_loss);
        let is_blind = other.level.as_deref() == Some(blind_level) && !entry.is_loss()
            || entry.is_loss() && lacks_losses()
            // A model has an entry only if it computes something itself.
            || entry.is_root() && other.entries.iter().all(|it| !it.is_root());
        if is_blind || !self.both_would_record(entry) {
            self.ledger.left_out.entries += 1;
            return Ok(None);
        }
        let lacking = SIDES[1 - side];
        let (kind, reason) = if other.is_cut_short {
            (Kind::Unrecorded, format!("it is missing from {lacking}, whose dump was cut short"))
        } else {
            (Kind::Missing, format!("it is missing from {lacking}"))
        };
        self.ledger.row(&Row::lacking(&entry.name, &reason))?;
        Ok(Some(Finding { entry, position, kind, value: None, reason, is_clear: true }))
    }

    fn both(
        &mut self,
        [a, b]: [&'a Entry; 2],
        position: usize,
    ) -> Result<Option<Finding<'a>>, Error> {
        self.ledger.entries += 1;
        let (in_a, in_b) = (a.items_by_path(), b.items_by_path());
        let extras = b.items.iter().filter(|item| !in_a.contains_key(&item.path));
        let of_a = a.items.iter().map(|item| (item, [Some(item), in_b.get(&item.path).copied()]));
        let mut verdicts = Vec::new();
        for (item, items) in of_a.chain(extras.map(|item| (item, [None, Some(item)]))) {
            let verdict = match items {
                [Some(x), Some(y)] => self.judge.items(a, x, y),
                [own, _]
                    if item.is_buffer() || [a, b][usize::from(own.is_some())].may_hide(item) =>
                {
                    Verdict::default()
                }
                _ if self.roles.contains(&item.role) && self.both_would_record(a) => {
                    let lacking = SIDES[usize::from(items[1].is_none())];
                    Gap::total(format!("it is missing from {lacking}")).into()
                }
                _ => Verdict::default(),
            };
            self.ledger.value(&a.name, item, items, &verdict)?;
            verdicts.push((item, verdict));
        }
        Ok(self.finding(a, position, &verdicts))
    }

    fn finding(
        &self,
        entry: &'a Entry,
        position: usize,
        verdicts: &[(&'a Item, Verdict)],
    ) -> Option<Finding<'a>> {
        let gaps = verdicts.iter().filter_map(|(item, it)| Some((*item, it.gap.as_ref()?)));
        let differing =
            gaps.clone().filter_map(|(item, it)| Some((item, it, it.difference.as_ref()?)));
        let (item, gap, difference) = differing.min_by_key(|(item, ..)| item.role)?;
        let inputs = gaps.filter(|(item, _)| item.role == Role::Input);
        let input_error = inputs.map(|(_, gap)| gap.error).fold(0.0, f64::max);
        let is_vague = verdicts.iter().any(|(item, verdict)| is_vague_input(item, verdict));
        let shows_inputs = self.roles.contains(&Role::Input) && entry.phase != Phase::Gradients;

        let has_unseen = verdicts.iter().any(|(it, verdict)| {
            it.role == Role::Input
                && it.tensor().is_some_and(|it| it.len() > 0.0)
                && verdict.gap.is_none()
        });
        let shows_inputs = shows_inputs && !has_unseen && !entry.is_loss();

        let (kind, preface) = match item.role {
            Role::Input => (Kind::Input, ""),
            Role::Parameter if !shows_inputs => (Kind::Parameter, ""),
            Role::Parameter => (Kind::Parameter, "its inputs agree, but "),
            Role::Output if !shows_inputs || entry.communicates() => (Kind::Untraced, ""),
            Role::Output if is_vague => (
                Kind::Output,
                "its inputs agree, though only the range of the integers is known, but ",
            ),
            Role::Output => (Kind::Output, "its inputs agree, but "),
        };
        let reason = format!("{preface}{} differs: {difference}", item.path);
        let is_clear = !is_vague && input_error * CLEAR_MARGIN <= gap.error;
        Some(Finding { entry, position, kind, value: Some(&item.path), reason, is_clear })
    }

    /// msprobe names operators otherwise, loses backward entries, and has none for the whole model.
    fn both_would_record(&self, entry: &Entry) -> bool {
        self.dumps[0].is_msprobes == self.dumps[1].is_msprobes
            || (entry.is_module() && entry.phase == Phase::Forward && !entry.is_root())
    }
}

/// msprobe has only the extremes of integers, and any two batches of tokens may share those.
fn is_vague_input(item: &Item, verdict: &Verdict) -> bool {
    let is_range = item.tensor().is_some_and(|it| {
        it.is_exact() && it.figures.mean.is_none() && it.figures.max != it.figures.min
    });
    item.role == Role::Input && verdict.mode == Some(Mode::Statistics) && is_range
}
