//! The time of each module, as a tree.

use std::collections::{BTreeMap, HashSet};

use indexmap::IndexMap;

use super::checked::Trace;
use super::flop_rates::counted;
use super::launches::launched;
use super::lines::Samples;
use super::model::Module;
use super::module_names::{name_of, parse};
use super::owners::Owner;
use super::parts::Parts;
use super::role::Role;
use super::segments::Segments;
use super::steps::PerStep;
use super::timeline::LabelId;

/// What a module does itself, without those in it. Times are nanoseconds.
#[derive(Default)]
struct Own {
    /// In the forward and the backward pass.
    time: [PerStep; 2],
    host: f64,
    operators: f64,
    communication: f64,
    flops: f64,
    calls: u64,
}

/// The modules, each before those in it, and the time of the operators that are in none.
pub fn measure(
    trace: &Trace,
    parts: &Parts,
    owners: &[Segments<Owner>],
    samples: &Samples,
) -> (Vec<Module>, f64) {
    if owners.is_empty() {
        return Default::default();
    }
    let own = own_times(trace, parts, owners);
    let all: i64 = parts.computing.iter().map(|it| it.length()).sum();
    let outside_us = (all as f64 - own.values().map(|it| it.operators).sum::<f64>()) / 1e3;

    let (mut tree, in_model) = (Tree::default(), called_by_model(trace));
    for (&id, own) in &own {
        let (name, class, parameters) = parse(&trace.labels[id as usize]);
        let index = tree.place(name, &in_model);
        let module = &mut tree.0[index];
        // A module that is made on the spot has its maker's name.
        if module.class.is_empty() {
            (module.class, module.parameters, module.calls) =
                (class.to_owned(), parameters, own.calls);
        }
        let [forward, backward] = own.time.each_ref().map(|it| it.total() / 1e3);
        module.self_us += forward + backward;
        module.typical_forward_us += own.time[0].typical(&trace.steps) / 1e3;
        module.typical_backward_us += own.time[1].typical(&trace.steps) / 1e3;
        if let Some(line) = samples.main_line_in(id, own.host) {
            module.line = Some(line);
        }
        tree.update_with_ancestors(index, |it| {
            it.forward_us += forward;
            it.backward_us += backward;
            it.host_us += own.host / 1e3;
            it.operator_us += own.operators / 1e3;
            it.communication_us += own.communication / 1e3;
            it.flops += own.flops;
        });
    }
    (tree.into_list(), outside_us)
}

/// In the order of their first calls.
fn own_times(trace: &Trace, parts: &Parts, owners: &[Segments<Owner>]) -> IndexMap<LabelId, Own> {
    let mut all = IndexMap::<LabelId, Own>::new();
    for ((track, owners), computing) in trace.tracks.iter().zip(owners).zip(&parts.computing) {
        for (label, span) in trace.spans_on(track) {
            let owns = || owners.at(span.start).is_some_and(|it| it.module == Some(span.label));
            if label.role == Role::Module || label.role == Role::Compiled && owns() {
                all.entry(span.label).or_default().calls += 1;
            }
        }
        for (range, Owner { module, is_backward }) in owners.iter() {
            let Some(own) = module.map(|it| all.entry(it).or_default()) else { continue };
            own.operators += computing.length_within(&range) as f64;
            for (step, part) in trace.steps.split(range) {
                let mut time = part.end - part.start;
                if !trace.has_device {
                    let waited = parts.communication().length_within(&part);
                    time -= waited;
                    own.communication += waited as f64;
                    own.time[usize::from(is_backward)].add(step, time);
                }
                own.host += time as f64;
            }
        }
        for span in counted(trace, track) {
            if let Some(module) = owners.at(span.start).and_then(|it| it.module) {
                all.entry(module).or_default().flops += span.flops();
            }
        }
    }
    for work in launched(trace) {
        let Some(Owner { module: Some(module), is_backward }) = owners[work.track].at(work.at)
        else {
            continue;
        };
        let own = all.entry(module).or_default();
        if work.label.role == Role::Collective {
            own.communication += work.span.length() as f64;
        } else if let Some(step) = trace.steps.at(work.at) {
            own.time[usize::from(is_backward)].add(step, work.span.length());
        }
    }
    all
}

/// The outermost names that are parts of the model whose name is empty. The rest are other models.
fn called_by_model(trace: &Trace) -> HashSet<&str> {
    let mut names = HashSet::new();
    for track in &trace.tracks {
        let mut model_end = i64::MIN;
        for (label, span) in trace.spans_on(track).filter(|(it, _)| it.role == Role::Module) {
            match name_of(label) {
                "" => model_end = model_end.max(span.end),
                name if span.start < model_end => names.extend(name.split('.').next()),
                _ => {}
            }
        }
    }
    names
}

/// Each module comes after its parent.
#[derive(Default)]
struct Tree(IndexMap<String, Module>);

impl Tree {
    /// Adds the module `name`, and those above it: a list of blocks is never called itself.
    fn place(&mut self, name: &str, in_model: &HashSet<&str>) -> usize {
        const MAX_DEPTH: usize = 64;
        let dots = name.match_indices('.').take(MAX_DEPTH).map(|(at, _)| &name[..at]);
        let model = in_model.contains(name.split('.').next().unwrap_or_default()).then_some("");
        let (mut parent, mut index) = (None, 0);
        for name in model.into_iter().chain(dots).chain([name]) {
            let entry = self.0.entry(name.to_owned());
            index = entry.index();
            entry.or_insert_with(|| Module { name: name.into(), parent, ..Module::default() });
            parent = Some(name.to_owned());
        }
        index
    }

    fn update_with_ancestors(&mut self, index: usize, update: impl Fn(&mut Module)) {
        let mut next = Some(index);
        while let Some(index) = next {
            update(&mut self.0[index]);
            next = self.0[index].parent.as_ref().and_then(|it| self.0.get_index_of(it));
        }
    }

    fn into_list(self) -> Vec<Module> {
        let mut children = BTreeMap::<_, Vec<_>>::new();
        for module in self.0.into_values().rev() {
            children.entry(module.parent.clone()).or_default().push(module);
        }
        let (mut list, mut ahead) = (Vec::new(), children.remove(&None).unwrap_or_default());
        while let Some(module) = ahead.pop() {
            ahead.extend(children.remove(&Some(module.name.clone())).unwrap_or_default());
            list.push(module);
        }
        list
    }
}
