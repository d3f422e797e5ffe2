//! From a trace to its figures.

use super::checked::Trace;
use super::lines::Samples;
use super::model::{Op, Rank, Total};
use super::nesting::{self, Tally};
use super::parts::{Parts, is_collective};
use super::role::{Role, Source};
use super::timeline::{Label, LabelId};
use super::{device, flop_rates, memory, micros, modules, owners};
use crate::statistics::median;

pub fn measure(trace: &Trace) -> Rank {
    let (tallies, parts, owners) = (Tallies::of(trace), Parts::of(trace), owners::owners(trace));
    let samples = Samples::of(trace, &parts, &owners);
    let (modules, outside_modules_us) = modules::measure(trace, &parts, &owners, &samples);
    let mut steps = Vec::from_iter(trace.steps.all().iter().map(|(it, at)| parts.step(*it, at)));
    steps.sort_by_key(|it| it.step);
    let is_step = |number: u64| steps.binary_search_by_key(&number, |it| it.step).is_ok();
    let losses = trace.has_device.then(|| device::losses(trace, &parts, &samples));

    let ops = tallies.ops();
    let mut warnings = trace.warnings.clone();
    let was_asked = |option| trace.header.options.contains(option);
    if was_asked("with_flops") && ops.iter().all(|it| it.flops.is_none()) {
        warnings.push("it has no FLOPs, as no product, convolution or attention ran".into());
    }
    if was_asked("with_modules") && modules.is_empty() {
        warnings.push("it has no modules: none was called, or another profiler made it".into());
    }
    Rank {
        rank: trace.header.rank,
        world_size: trace.header.world_size,
        options: trace.header.options.clone(),
        ops,
        kernels: tallies.totals(|it| it.source == Source::Kernel),
        collectives: tallies.totals(is_collective(trace)),
        ranges: tallies.totals(|it| is_users_range(it, is_step)),
        steps,
        modules,
        outside_modules_us,
        functions: samples.functions(trace),
        lines: samples.lines(trace),
        other_us: samples.other(trace, &parts),
        spikes: samples.spikes(trace),
        memory: memory::measure(trace, &owners, &samples),
        device: trace.has_device.then(|| device::measure(trace, &parts)),
        device_losses: losses.unwrap_or_default(),
        collective_us: micros(parts.collective.length()),
        data_loader_us: micros(parts.loader.length()),
        optimizer_us: micros(parts.optimizer.length()),
        warnings,
        file: String::new(),
    }
}

fn is_users_range(label: &Label, is_step: impl Fn(u64) -> bool) -> bool {
    match label.source {
        Source::Annotation => label.role == Role::Plain,
        // We add one of these for each recorded step.
        Source::Marker => {
            !label.name.strip_prefix("step ").and_then(|it| it.parse().ok()).is_some_and(is_step)
        }
        _ => false,
    }
}

struct Tallies<'a> {
    trace: &'a Trace,
    /// One for each label.
    tallies: Vec<Tally>,
}

impl<'a> Tallies<'a> {
    fn of(trace: &'a Trace) -> Self {
        let mut tallies = vec![Tally::default(); trace.labels.len()];
        for track in &trace.tracks {
            nesting::tally(&track.spans, &trace.labels, &mut tallies);
        }
        Self { trace, tallies }
    }

    fn matching(
        &self,
        wanted: impl Fn(&Label) -> bool,
    ) -> impl Iterator<Item = (LabelId, (&Label, &Tally))> {
        let all = (0..).zip(self.trace.labels.iter().zip(&self.tallies));
        all.filter(move |(_, (label, tally))| tally.count > 0 && wanted(label))
    }

    fn ops(&self) -> Vec<Op> {
        let arithmetic = flop_rates::by_operator(self.trace);
        let op = |(id, (label, tally)): (LabelId, (&Label, &Tally))| Op {
            name: label.name.clone(),
            count: tally.count,
            calls: tally.count - tally.echoes,
            total_us: micros(tally.sum - tally.echo_sum),
            self_us: micros(tally.own.max(0)),
            median_us: median(tally.sample.iter().map(|&it| micros(it))).unwrap_or(0.0),
            flops: arithmetic.get(&id).map(|&(flops, _)| flops),
            flops_per_second: (arithmetic.get(&id).filter(|(_, nanos)| *nanos > 0.0))
                .map(|(flops, nanos)| flops / nanos * 1e9),
        };
        let is_op =
            |it: &Label| it.source == self.trace.operators && !matches!(it.role, Role::Step(_));
        let mut ops = Vec::from_iter(self.matching(is_op).map(op));
        ops.sort_by(|a, b| b.self_us.total_cmp(&a.self_us));
        ops
    }

    fn totals(&self, wanted: impl Fn(&Label) -> bool) -> Vec<Total> {
        let mut totals = Vec::from_iter(self.matching(wanted).map(|(_, (label, tally))| Total {
            name: label.name.clone(),
            count: tally.count,
            total_us: micros(tally.sum),
        }));
        totals.sort_by(|a, b| b.total_us.total_cmp(&a.total_us));
        totals
    }
}
