//! The NaNs and infinities of one dump.
//!
//! Masks are made of -Inf on purpose, so where one can be, that counts only once it becomes something
//! worse. Loss scaling makes gradients overflow on purpose, and then skips the update.

use super::Error;
use super::blame::{Fault, Kind};
use super::described::{Described, is_fill};
use super::entry::{Entry, Item, Role, Value};
use super::gap::{Agreement, Gap};
use super::name::Phase;
use super::read::Dump;
use super::report::ReportBuilder;
use super::scaling::LossScale;
use crate::conditions::{GraphNode, may_buffer_hold, may_make_mask};

/// A scaled gradient that is this large is about to overflow float32 or bfloat16.
const NEAR_OVERFLOW: f64 = 1e30;

/// The entries that are not finite, or made the -Inf that led to that, in order of completion.
pub fn faults(dump: &Dump<'_>, builder: &mut ReportBuilder<'_>) -> Result<Vec<Fault>, Error> {
    let overflow = handled_overflow(dump);
    if let Some(at) = overflow {
        builder.overflow(dump.records[at].name.as_str());
    }
    let (mut faults, mut first_mask) = (Vec::new(), None);
    for (position, entry) in dump.entries().enumerate() {
        builder.entries += 1;
        let found = fault(dump, &entry, position);
        // Operators outside the backward pass unscale and clip what has overflowed.
        let is_scaled = |found: &Fault| {
            entry.phase != Phase::Forward || !entry.name.is_firm() && found.kind != Kind::Output
        };
        let is_handled =
            overflow.is_some() && faults.is_empty() && found.as_ref().is_some_and(is_scaled);
        for (item, tensor) in entry.tensors() {
            let trouble = trouble(&entry, item, tensor).filter(|_| !is_handled);
            let gap = trouble.map(Gap::total).or((!item.is_unseen()).then(Gap::default));
            let verdict =
                Agreement { gap: gap.filter(|_| tensor.len() > 0.0), ..Agreement::default() };
            builder.value(entry.name.as_str(), [Some(item), None], &verdict)?;
        }
        faults.extend(found.filter(|_| !is_handled));
        if first_mask.is_none() && !is_handled && entry.tensors().any(|it| it.1.non_finite()[2]) {
            first_mask = Some(entry.name.to_string());
        }
    }
    match faults.first() {
        Some(first) => {
            let source = source_of_negative_infinity(dump, first);
            faults.splice(..0, source);
        }
        None => builder.first_mask = builder.first_mask.take().or(first_mask),
    }
    Ok(faults)
}

/// The index of the first entry that is not finite, if a smaller loss scale may be all it needs.
pub fn handled_overflow(dump: &Dump<'_>) -> Option<usize> {
    // In an older dump, only the operators of `GradScaler` tell.
    let has_scaler = || dump.records.iter().any(|it| it.name.class().starts_with("_amp_"));
    if !LossScale::of(dump).map_or_else(has_scaler, |it| it.can_fall()) {
        return None;
    }
    let can_overflow = |entry: Entry<'_>| {
        let size = |it: &Described<'_>| it.finite.unwrap_or(it.figures).magnitude();
        let mut tensors = entry.tensors().filter(|it| !it.1.is_masked() || entry.name.is_module());
        entry.phase != Phase::Forward
            && tensors.any(|(_, it)| it.dtype == "float16" || size(it) > NEAR_OVERFLOW)
    };
    let is_broken = |entry: Entry<'_>| {
        entry.tensors().any(|(item, tensor)| trouble(&entry, item, tensor).is_some())
    };
    let first = dump.entries().position(is_broken)?;
    let is_gradient = dump.records[first].name.phase() != Phase::Forward;
    (is_gradient && dump.entries().any(can_overflow)).then_some(first)
}

fn fault(dump: &Dump<'_>, entry: &Entry<'_>, position: usize) -> Option<Fault> {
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

fn found_at(position: usize, kind: Kind, item: &Item<'_>, reason: String) -> Fault {
    let (indices, value) = ([Some(position), None], Some(item.path.as_str().into()));
    Fault { indices, position, kind, value, reason: reason.into(), is_clear: true }
}

/// Where the -Inf that `victim` took in was computed, as by a logarithm, unless it was asked for.
fn source_of_negative_infinity(dump: &Dump<'_>, victim: &Fault) -> Option<Fault> {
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
    let name = entry.name;
    if item.role != Role::Output {
        // The operators of a backward pass read the masks of the forward pass.
        return !name.is_firm() || name.is_call() && item.role == Role::Input;
    }
    let leaves_something = tensor.figures.max != Some(f64::NEG_INFINITY);
    let takes_mask = entry.tensors_of(Role::Input).any(Described::is_masked);
    if name.is_firm() {
        return name.is_call() && leaves_something && may_make_mask(name.class(), &[], takes_mask);
    }
    // Arithmetic on constants that gives only 0 and -Inf makes a mask, as `keep.log()` does.
    let is_constant = entry.tensors_of(Role::Input).all(|it| it.requires_grad != Some(true));
    let is_bare = is_constant && tensor.finite.is_some_and(|it| it.magnitude() == 0.0);
    let operator =
        GraphNode { node: name.class().trim_end_matches('_').into(), ..GraphNode::default() };
    is_given_fill(entry)
        || leaves_something
            && (entry.phase == Phase::Forward || takes_mask)
            && (is_bare || may_make_mask("", &[operator], takes_mask))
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
