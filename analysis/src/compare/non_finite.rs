//! The NaNs and infinities of one dump.
//!
//! Attention masks are made of -Inf on purpose, so that counts only once it becomes something worse.

use super::Error;
use super::blame::{Finding, Kind};
use super::described::Described;
use super::entry::{Entry, Item, Phase, Role, Value};
use super::judge::{Gap, Verdict};
use super::ledger::Ledger;
use super::read::Dump;

/// The entries that hold NaN or +Inf, or made the -Inf that led to it, in order of completion.
pub fn findings<'a>(dump: &'a Dump, ledger: &mut Ledger<'_>) -> Result<Vec<Finding<'a>>, Error> {
    let shows_inputs = dump.has(Role::Input);
    let mut findings = Vec::new();
    for (position, entry) in dump.entries.iter().enumerate() {
        ledger.entries += 1;
        for (item, tensor) in entry.tensors() {
            let is_seen = tensor.figures.max.is_some() || tensor.counts.is_some();
            let gap = trouble(tensor).map(Gap::total).or(is_seen.then(Gap::default));
            ledger.value(
                &entry.name,
                item,
                [Some(item), None],
                &Verdict { gap, ..Verdict::default() },
            )?;
        }
        findings.extend(finding(entry, position, shows_inputs));
    }
    match findings.first() {
        Some(first) => {
            let source = source_of_negative_infinity(dump, first);
            findings.splice(..0, source);
        }
        None if ledger.first_mask.is_none() => {
            let masked = |entry: &&Entry| entry.tensors().any(|(_, it)| it.non_finite()[2]);
            ledger.first_mask = dump.entries.iter().find(masked).map(|entry| entry.name.clone());
        }
        None => {}
    }
    Ok(findings)
}

fn finding(entry: &Entry, position: usize, shows_inputs: bool) -> Option<Finding<'_>> {
    let (item, trouble) = entry.tensors().find_map(|(item, it)| Some((item, trouble(it)?)))?;
    let has_unseen = entry.items.iter().any(|it| it.role != Role::Output && it.is_unseen());
    let is_traced = shows_inputs
        && entry.phase != Phase::Gradients
        && !entry.communicates()
        && !has_unseen
        && !entry.is_loss();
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
    let reason = format!("{preface}{} {trouble}", item.path);
    Some(Finding { entry, position, kind, value: Some(&item.path), reason, is_clear: true })
}

/// Where the -Inf that `victim` took in was computed, as by a logarithm, unless it was asked for.
fn source_of_negative_infinity<'a>(dump: &'a Dump, victim: &Finding<'_>) -> Option<Finding<'a>> {
    negative_infinity(victim.entry, Role::Input).filter(|_| victim.kind == Kind::Output)?;
    let earlier = dump.entries[..victim.position].iter().enumerate().rev();
    let sources = earlier.filter(|(_, entry)| negative_infinity(entry, Role::Input).is_none());
    let mut sources = sources
        .filter_map(|(at, entry)| Some((at, entry, negative_infinity(entry, Role::Output)?)));
    let (position, entry, item) = sources.next()?;
    let is_asked_for = |it: &Item| matches!(it.value, Value::Float(f64::NEG_INFINITY));
    if entry.items.iter().any(is_asked_for) {
        return None;
    }
    let reason = format!(
        "its inputs are finite, but {} has -Inf, which becomes NaN or +Inf in {}",
        item.path, victim.entry.name
    );
    let value = Some(item.path.as_str());
    Some(Finding { entry, position, kind: Kind::Output, value, reason, is_clear: true })
}

fn negative_infinity(entry: &Entry, role: Role) -> Option<&Item> {
    let mut tensors = entry.tensors();
    tensors.find(|(item, it)| item.role == role && it.non_finite()[2]).map(|(item, _)| item)
}

/// Such as "has NaN in 3 of 128 values".
fn trouble(tensor: &Described) -> Option<String> {
    let (at, name) =
        ["NaN", "+Inf"].into_iter().enumerate().find(|it| tensor.non_finite()[it.0])?;
    Some(match tensor.counts {
        Some(counts) => format!("has {name} in {} of {} values", counts[at], tensor.len()),
        None => format!("has {name}"),
    })
}
