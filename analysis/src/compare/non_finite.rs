//! The NaNs and infinities of one dump.
//!
//! Masks are made of -Inf on purpose, so where one can be, that counts only once it becomes something
//! worse. Loss scaling makes gradients overflow on purpose, and then skips the update.

use super::Error;
use super::blame::{Finding, Kind};
use super::described::{Described, is_fill};
use super::entry::{Entry, Item, Role, Value};
use super::gap::{Gap, Verdict};
use super::ledger::Ledger;
use super::name::Phase;
use super::read::Dump;
use crate::conditions::{is_arithmetic, may_buffer_hold};

/// A scaled gradient that is this large is about to overflow float32 or bfloat16.
const NEAR_OVERFLOW: f64 = 1e30;

/// The entries that are not finite, or made the -Inf that led to that, in order of completion.
pub fn findings(dump: &Dump<'_>, ledger: &mut Ledger<'_>) -> Result<Vec<Finding>, Error> {
    let can_overflow = |entry: Entry<'_>| {
        let size = |it: &Described<'_>| it.finite.unwrap_or(it.figures).magnitude();
        let mut tensors = entry.tensors().filter(|it| !it.1.is_masked() || entry.name.is_module());
        entry.phase != Phase::Forward
            && tensors.any(|(_, it)| it.dtype == "float16" || size(it) > NEAR_OVERFLOW)
    };
    let may_overflow = can_scale_down(dump) && dump.entries().any(can_overflow);
    let (mut findings, mut first_mask, mut has_overflowed) = (Vec::new(), None, false);
    for (position, entry) in dump.entries().enumerate() {
        ledger.entries += 1;
        let found = finding(dump, &entry, position);
        // Operators outside the backward pass unscale and clip what has overflowed.
        let is_scaled = |found: &Finding| {
            entry.phase != Phase::Forward
                || has_overflowed && !entry.name.is_firm() && found.kind != Kind::Output
        };
        let is_handled =
            may_overflow && findings.is_empty() && found.as_ref().is_some_and(is_scaled);
        for (item, tensor) in entry.tensors() {
            let trouble = trouble(&entry, item, tensor).filter(|_| !is_handled);
            let gap = trouble.map(Gap::total).or((!item.is_unseen()).then(Gap::default));
            let verdict = Verdict { gap: gap.filter(|_| tensor.len() > 0.0), ..Verdict::default() };
            ledger.value(entry.name.as_str(), [Some(item), None], &verdict)?;
        }
        if is_handled && !has_overflowed {
            has_overflowed = true;
            ledger.overflow(entry.name.as_str());
        } else if !is_handled {
            findings.extend(found);
        }
        if first_mask.is_none() && !is_handled && entry.tensors().any(|it| it.1.non_finite()[2]) {
            first_mask = Some(entry.name.to_string());
        }
    }
    match findings.first() {
        Some(first) => {
            let source = source_of_negative_infinity(dump, first);
            findings.splice(..0, source);
        }
        None => ledger.first_mask = ledger.first_mask.take().or(first_mask),
    }
    Ok(findings)
}

/// Whether the job scaled its loss in this step, and can answer an overflow with a smaller scale.
fn can_scale_down(dump: &Dump<'_>) -> bool {
    let Some(record) = dump.records.iter().find(|it| it.name.is_loss_scale()) else {
        // In an older dump, only the operators of `GradScaler` tell.
        return dump.records.iter().any(|it| it.name.class().starts_with("_amp_"));
    };
    let entry = record.entry();
    match entry.items.iter().map(|it| &it.value).collect::<Vec<_>>()[..] {
        [Value::Float(scale), Value::Float(least)] => *scale > least.max(1.0),
        _ => false,
    }
}

fn finding(dump: &Dump<'_>, entry: &Entry<'_>, position: usize) -> Option<Finding> {
    let (item, trouble) =
        entry.tensors().find_map(|(item, it)| Some((item, trouble(entry, item, it)?)))?;
    let has_unseen = entry.items.iter().any(|it| it.role != Role::Output && it.is_unseen());
    let is_traced =
        dump.shows_inputs_of(position) && !dump.records[position].communicates && !has_unseen;
    let kind = match item.role {
        Role::Input => Kind::Input,
        Role::Parameter => Kind::Parameter,
        Role::Output if is_traced => Kind::Output,
        Role::Output => Kind::Untraced,
    };
    let preface = match negative_infinity(entry, Role::Input) {
        _ if kind != Kind::Output => String::new(),
        Some(mask) => format!("{} has -Inf, and ", mask.path),
        None => "its inputs are finite, but ".into(),
    };
    Some(found_at(position, kind, item, format!("{preface}{} {trouble}", item.path)))
}

fn found_at(position: usize, kind: Kind, item: &Item<'_>, reason: String) -> Finding {
    let (indices, value) = ([Some(position), None], Some(item.path.as_str().into()));
    Finding { indices, position, kind, value, reason: reason.into(), is_clear: true }
}

/// Where the -Inf that `victim` took in was computed, as by a logarithm, unless it was asked for.
fn source_of_negative_infinity(dump: &Dump<'_>, victim: &Finding) -> Option<Finding> {
    let harmed = dump.records[victim.position].entry();
    let takes_it = victim.kind == Kind::Output && negative_infinity(&harmed, Role::Input).is_some();
    if !takes_it {
        return None;
    }
    let earlier = dump.records[..victim.position].iter().map(|it| it.entry()).enumerate().rev();
    let mut sources = earlier.filter(|(_, entry)| negative_infinity(entry, Role::Input).is_none());
    let (position, entry) =
        sources.find(|(_, it)| negative_infinity(it, Role::Output).is_some())?;
    let item = negative_infinity(&entry, Role::Output).filter(|_| !is_given_fill(&entry))?;
    let reason = format!(
        "its inputs are finite, but {} has -Inf, which does harm in {}",
        item.path, harmed.name
    );
    Some(found_at(position, Kind::Output, item, reason))
}

fn negative_infinity<'a, 'b>(entry: &'a Entry<'b>, role: Role) -> Option<&'a Item<'b>> {
    let mut tensors = entry.tensors();
    tensors.find(|(item, it)| item.role == role && it.non_finite()[2]).map(|(item, _)| item)
}

/// Whether an argument is what masks are filled with, as that of `masked_fill` is.
fn is_given_fill(entry: &Entry<'_>) -> bool {
    entry.items.iter().filter(|it| it.role == Role::Input).any(|item| match &item.value {
        Value::Float(number) => is_fill(*number),
        Value::Tensor(tensor) => tensor.figures.max.is_some_and(is_fill),
        _ => false,
    })
}

/// Whether the -Inf in `item` may be there on purpose.
fn can_be_mask(entry: &Entry<'_>, item: &Item<'_>, tensor: &Described<'_>) -> bool {
    let leaves_something = tensor.figures.max != Some(f64::NEG_INFINITY);
    if entry.name.is_firm() {
        let is_weight = item.role == Role::Parameter;
        let is_computed = item.role == Role::Output && is_arithmetic(entry.name.class());
        return entry.name.is_call()
            && !is_computed
            && !is_weight
            && (leaves_something || item.role != Role::Output);
    }
    // Operators build masks, and those of a backward pass read them and recompute them.
    let takes_mask = entry.tensors_of(Role::Input).any(Described::is_masked);
    item.role != Role::Output
        || is_given_fill(entry)
        || leaves_something && (entry.phase == Phase::Forward || takes_mask)
}

/// Such as "has NaN in 3 of 128 values".
fn trouble(entry: &Entry<'_>, item: &Item<'_>, tensor: &Described<'_>) -> Option<String> {
    let is_excused = |value: f64| match value {
        _ if value.is_nan() => false,
        _ if item.is_buffer() => may_buffer_hold(&item.path, value),
        _ => value < 0.0 && can_be_mask(entry, item, tensor),
    };
    let values = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY];
    let at = (0..values.len()).find(|&at| tensor.non_finite()[at] && !is_excused(values[at]))?;
    let name = ["NaN", "+Inf", "-Inf"][at];
    Some(match tensor.counts {
        Some(counts) => format!("has {name} in {} of {} values", counts[at], tensor.len()),
        None => format!("has {name}"),
    })
}
