//! A saved dump, as watchpoints would have seen its steps.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::described::Described;
use super::entry::{Entry, Item, Role};
use super::find::Side;
use super::name::Phase;
use super::read::{Dump, Files, Record};
use super::scaling::LossScale;
use super::{Error, Options};
use crate::conditions::{Form, Moment, Observation, ObservedTensor, Scaling};
use crate::tensor::{Stats, file};

/// Shows `visit` each step of each rank under `path`, in order. Returns warnings.
pub fn replay(
    path: &Path,
    mut visit: impl FnMut(u64, u32, &mut dyn Iterator<Item = Observation>),
) -> Result<Vec<String>, Error> {
    let mut warnings = Vec::new();
    // By rank and name: the last step in which a weight was seen, and its file.
    let mut weights: HashMap<(u32, String), (u64, Option<PathBuf>)> = HashMap::new();
    for (place, file) in Side::find(path, &Options::default())?.dumps {
        let (step, rank) = (place.step.unwrap_or(0), place.rank.unwrap_or(0));
        let [files] = &Files::read([&file])?;
        let dump = Dump::new(files)?;
        warnings.extend(dump.warnings.iter().cloned());
        if dump.is_msprobes {
            warnings.push("msprobe counts no zeros, so conditions on them need its tensors".into());
        }
        let modules = || dump.entries().filter(|entry| entry.name.is_module());
        if modules().next().is_none() {
            warnings.push("a dump has no modules, which are what is watched; use level L0".into());
        }

        // A step's update shows in the weights of the next.
        let mut updates = modules().filter_map(|entry| {
            let entry = &entry;
            let changed = entry.tensors().filter(|it| it.0.role == Role::Parameter).filter_map(
                |(item, it)| {
                    let path = it.file.as_deref().and_then(|file| dump.tensor_path(file));
                    let (then, before) =
                        weights.insert((rank, name_of(entry, item)), (step, path))?;
                    let previous = before.and_then(|path| file::read(path).ok());
                    (then + 1 == step && it.requires_grad != Some(false))
                        .then(|| ObservedTensor { previous, ..observed(&dump, entry, item, it) })
                },
            );
            let tensors: Vec<_> = changed.collect();
            (!tensors.is_empty())
                .then(|| Observation { tensors, ..bare(&dump, entry, Moment::Update) })
        });
        visit(step.saturating_sub(1), rank, &mut updates);

        let mut used = HashSet::new();
        let watched = dump.entries().filter(|entry| entry.name.is_firm());
        let scaling = scaling(&dump);
        let mut seen = watched
            .flat_map(|entry| observations(&dump, &entry, &mut used))
            .map(|it| Observation { scaling: scaling.filter(|_| it.moment.is_backward()), ..it });
        visit(step, rank, &mut seen);
    }
    warnings.dedup();
    Ok(warnings)
}

/// A dump does not say whether the scale is fixed, and few are.
fn scaling(dump: &Dump<'_>) -> Option<Scaling> {
    let LossScale { factor: scale, least: min_scale } = LossScale::of(dump)?;
    let mut losses = dump.records.iter().filter(|it| it.name.is_loss()).map(Record::entry);
    let is_loss_finite = losses.all(|it| it.tensors().all(|it| it.1.non_finite() == [false; 3]));
    Some(Scaling { scale, min_scale, is_dynamic: true, is_loss_finite })
}

fn observations(
    dump: &Dump<'_>,
    entry: &Entry<'_>,
    used: &mut HashSet<String>,
) -> Vec<Observation> {
    let of = |role| {
        let items = entry.tensors().filter(|(item, _)| item.role == role && !item.is_buffer());
        items.map(|(item, tensor)| observed(dump, entry, item, tensor)).collect::<Vec<_>>()
    };
    let moment = match entry.phase {
        _ if entry.name.is_loss() => Moment::Loss,
        Phase::Forward => Moment::Output,
        Phase::Backward => Moment::PassedGradient,
        Phase::Gradients => Moment::Gradient,
    };
    let buffers = entry.tensors().filter(|(item, _)| item.is_buffer());
    let buffers = buffers.map(|(item, tensor)| observed(dump, entry, item, tensor)).collect();
    let weights = of(Role::Parameter);
    let fresh = weights.iter().filter(|it| used.insert(it.name.clone())).cloned().collect();
    vec![
        Observation { tensors: fresh, ..bare(dump, entry, Moment::Weight) },
        Observation {
            tensors: of(Role::Output),
            inputs: of(Role::Input),
            weights,
            ..bare(dump, entry, moment)
        },
        Observation { tensors: buffers, ..bare(dump, entry, Moment::Buffer) },
    ]
}

fn bare(dump: &Dump<'_>, entry: &Entry<'_>, moment: Moment) -> Observation {
    let stack = dump.find(entry.name.as_str()).and_then(|at| dump.records[at].stack());
    let frames = stack.iter().flatten();
    Observation {
        moment,
        module: entry.name.path().to_owned(),
        entry: entry.name.to_string(),
        stack: frames.map(|it| it.split(", \n").next().unwrap_or(it).to_owned()).collect(),
        ..Observation::default()
    }
}

fn name_of(entry: &Entry<'_>, item: &Item<'_>) -> String {
    let own = match entry.phase {
        _ if entry.name.is_loss() => "loss".to_owned(),
        _ if item.is_buffer() => item.path.replacen("buffers.", "", 1),
        Phase::Forward => item.path.trim_start_matches("parameters.").to_owned(),
        Phase::Backward => item.path.replacen("output", "grad_input", 1),
        Phase::Gradients => format!("{}.grad", item.path.trim_end_matches(".0")),
    };
    format!("{}.{own}", entry.name.path()).trim_start_matches('.').to_owned()
}

fn observed(
    dump: &Dump<'_>,
    entry: &Entry<'_>,
    item: &Item<'_>,
    tensor: &Described<'_>,
) -> ObservedTensor {
    let path = tensor.file.as_deref().and_then(|file| dump.tensor_path(file));
    let values = path.and_then(|path| file::read(path).ok());
    let stats = values.as_ref().map(|it| it.view().stats()).or_else(|| stats_of(tensor));
    let form = Form::new(&tensor.dtype, tensor.requires_grad.unwrap_or(true), tensor.shape.len());
    ObservedTensor { name: name_of(entry, item), form, stats, values, previous: None }
}

fn stats_of(tensor: &Described<'_>) -> Option<Stats> {
    let figures = tensor.finite.unwrap_or(tensor.figures);
    let [nan_count, pos_inf_count, neg_inf_count] =
        tensor.counts.or(tensor.figures.max.map(|_| tensor.non_finite().map(u64::from)))?;
    Some(Stats {
        count: tensor.len() as u64,
        nan_count,
        pos_inf_count,
        neg_inf_count,
        zero_count: tensor.zeros.unwrap_or(0),
        min: figures.min,
        max: figures.max,
        mean: figures.mean,
        abs_mean: tensor.abs_mean,
        norm: figures.norm,
    })
}
