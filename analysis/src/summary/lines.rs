//! What the samples say: the job's functions and lines by time, and what `other` was.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;

use super::checked::Trace;
use super::model::{Function, Line, Spike, pattern};
use super::module_names::name_of;
use super::owners::Owner;
use super::parts::Parts;
use super::role::{Role, Source};
use super::segments::Segments;
use super::steps::PerStep;
use super::timeline::{LabelId, Span};
use super::{largest, micros};
use crate::finding::Frame;
use crate::work::Work;

/// Less than a few samples' worth is chance.
const MIN_SPIKE_NS: f64 = 5e6;
const MAX_DEPTH: usize = 64;

/// A line, while it was the job's innermost. Times are nanoseconds.
#[derive(Default)]
struct Innermost {
    total: i64,
    data: i64,
    /// Its own share of `other`.
    other: i64,
    /// What it did itself. Running code counts only outside operators.
    work: BTreeMap<Work, i64>,
    callers: BTreeMap<LabelId, i64>,
    modules: BTreeMap<LabelId, i64>,
}

/// A line, wherever it was on the stack.
#[derive(Default)]
struct OnStack {
    /// Less what it waited for collectives.
    time: PerStep,
    /// It and its callers, as it was first seen.
    stack: Vec<LabelId>,
}

#[derive(Default)]
struct InFunction {
    total: i64,
    own: i64,
    callers: usize,
    other: PerStep,
    outside: PerStep,
}

#[derive(Default)]
pub struct Samples {
    frames: HashMap<LabelId, Frame>,
    lines: BTreeMap<LabelId, Innermost>,
    on_stack: BTreeMap<LabelId, OnStack>,
    /// By file and name.
    functions: BTreeMap<(String, String), InFunction>,
    /// Each module's lines, as far as they do work of their own.
    in_modules: HashMap<LabelId, BTreeMap<LabelId, i64>>,
    work: BTreeMap<Work, PerStep>,
    other: BTreeMap<Work, i64>,
    innermost: Vec<(Range<i64>, LabelId)>,
}

impl Samples {
    pub fn of(trace: &Trace, parts: &Parts, owners: &[Segments<Owner>]) -> Self {
        let frames = trace.labels.iter().zip(0..).filter(|(it, _)| it.source == Source::Sample);
        let frames = frames.filter_map(|(it, id)| Some((id, Frame::from_event_name(&it.name)?)));
        let mut samples = Self { frames: frames.collect(), ..Self::default() };
        if !trace.has(|it| it.source == Source::Sample) {
            return samples;
        }
        // The thread that steps is the one that calls the model.
        let calls = |track| trace.spans_on(track).filter(|it| it.0.role == Role::Module).count();
        let owners = trace.tracks.iter().zip(owners).max_by_key(|it| calls(it.0)).map(|it| it.1);

        let mut open = Vec::<&Span>::new();
        for (label, span) in trace.spans().filter(|(it, _)| it.source == Source::Sample) {
            open.retain(|it| it.range().contains(&span.start));
            match label.role {
                Role::Work(work) => {
                    let stack = Vec::from_iter(open.iter().rev().map(|it| it.label));
                    for (step, range) in trace.steps.split(span.range()) {
                        samples.add(trace, parts, owners, (step, &range), &stack, work);
                        let inside = owners.into_iter().flat_map(|it| it.within(range.clone()));
                        samples.add_to_modules(inside, &stack, work);
                    }
                }
                _ if samples.frames.contains_key(&span.label) && open.len() < MAX_DEPTH => {
                    open.push(span);
                }
                _ => {}
            }
        }
        samples
    }

    /// `stack` has the innermost first.
    fn add(
        &mut self,
        trace: &Trace,
        parts: &Parts,
        owners: Option<&Segments<Owner>>,
        (step, range): (usize, &Range<i64>),
        stack: &[LabelId],
        work: Work,
    ) {
        let length = range.end - range.start;
        let unblocked = length - parts.communication().length_within(range);
        let launches = |gap| if trace.has_device { parts.on_host.length_within(gap) } else { 0 };
        let gaps = Vec::from_iter(parts.any.gaps_in(range.clone()));
        let other: i64 = gaps.iter().map(|gap| gap.end - gap.start - launches(gap)).sum();
        let computing = |range: &Range<i64>| parts.compute().length_within(range);
        let in_no_module = owners.filter(|_| !trace.has_device).map_or(0, |owners| {
            computing(range) - owners.within(range.clone()).map(|it| computing(&it.0)).sum::<i64>()
        });
        *self.other.entry(work).or_default() += other;
        self.work.entry(work).or_default().add(step, unblocked);

        let (mut seen_lines, mut seen_functions) = (BTreeSet::new(), BTreeSet::new());
        for (depth, id) in stack.iter().enumerate().filter(|(_, id)| seen_lines.insert(*id)) {
            let new = || OnStack { stack: stack[depth..].to_vec(), ..OnStack::default() };
            self.on_stack.entry(*id).or_insert_with(new).time.add(step, unblocked);
            let Frame { file, function, .. } = &self.frames[id];
            if !seen_functions.insert((file, function)) {
                continue;
            }
            let function = self.functions.entry((file.clone(), function.clone())).or_default();
            (function.total, function.callers) = (function.total + length, stack.len() - depth);
            if work.is_lines_own() {
                function.outside.add(step, other + in_no_module);
            }
            if depth == 0 {
                let line = self.lines.entry(*id).or_default();
                (function.own, line.total) = (function.own + length, line.total + length);
                line.data += parts.data().length_within(range);
                stack.get(1).inspect(|&&it| *line.callers.entry(it).or_default() += length);
                if work.is_lines_own() {
                    let is_running = matches!(work, Work::Python | Work::Library);
                    *line.work.entry(work).or_default() +=
                        if is_running { other } else { unblocked };
                    line.other += other;
                    function.other.add(step, other);
                }
                self.innermost.push((range.clone(), *id));
            }
        }
    }

    fn add_to_modules(
        &mut self,
        owners: impl Iterator<Item = (Range<i64>, Owner)>,
        stack: &[LabelId],
        work: Work,
    ) {
        let Some(&line) = stack.first().filter(|_| work.is_lines_own()) else { return };
        for (range, module) in owners.filter_map(|(range, it)| Some((range, it.module?))) {
            let length = range.end - range.start;
            *self.lines.entry(line).or_default().modules.entry(module).or_default() += length;
            *self.in_modules.entry(module).or_default().entry(line).or_default() += length;
        }
    }

    /// The job's line at `moment`.
    pub fn line_at(&self, moment: i64) -> Option<Frame> {
        let after = self.innermost.partition_point(|(range, _)| range.end <= moment);
        let (_, line) = self.innermost.get(after).filter(|(range, _)| range.start <= moment)?;
        self.frames.get(line).cloned()
    }

    /// The costliest line of the function that takes half of a module's own `nanos`, if one does.
    pub fn main_line_in(&self, module: LabelId, nanos: f64) -> Option<Frame> {
        let lines = self.in_modules.get(&module)?;
        let top = &self.frames[&largest(lines)?];
        let in_function = lines.iter().filter(|(id, _)| self.frames[*id].is_in_function_of(top));
        (in_function.map(|(_, &it)| it as f64).sum::<f64>() >= nanos / 2.0).then(|| top.clone())
    }

    pub fn lines(&self, trace: &Trace) -> Vec<Line> {
        let mut lines = Vec::from_iter(self.lines.iter().map(|(id, line)| Line {
            frame: self.frames[id].clone(),
            total_us: micros(line.total),
            other_us: micros(line.other),
            data_us: micros(line.data),
            doing: largest(&line.work).filter(|it| line.work[it] > line.total / 2),
            caller: largest(&line.callers).map(|it| self.frames[&it].clone()),
            module: module_of(line, trace),
        }));
        lines.sort_by(|a, b| b.total_us.total_cmp(&a.total_us));
        lines
    }

    pub fn functions(&self, trace: &Trace) -> Vec<Function> {
        let functions = self.functions.iter().map(|((file, function), it)| Function {
            function: function.clone(),
            file: file.clone(),
            total_us: micros(it.total),
            self_us: micros(it.own),
            typical_outside_us: it.outside.typical(&trace.steps) / 1e3,
            typical_other_us: it.other.typical(&trace.steps) / 1e3,
        });
        let mut functions = Vec::from_iter(functions);
        // Of two that are on the stack equally long, the caller comes first.
        let depth = |it: &Function| self.functions[&(it.file.clone(), it.function.clone())].callers;
        functions.sort_by(|a, b| {
            b.total_us.total_cmp(&a.total_us).then_with(|| depth(a).cmp(&depth(b)))
        });
        functions
    }

    /// The microseconds of `other`, by what they were. They add up to it.
    pub fn other(&self, trace: &Trace, parts: &Parts) -> BTreeMap<Work, f64> {
        let gaps = || trace.steps.all().iter().flat_map(|(_, it)| parts.any.gaps_in(it.clone()));
        let mut other = self.other.clone();
        if trace.has_device {
            other.insert(Work::Launches, gaps().map(|it| parts.on_host.length_within(&it)).sum());
        }
        let unseen = gaps().map(|it| it.end - it.start).sum::<i64>() - other.values().sum::<i64>();
        *other.entry(Work::Unseen).or_default() += unseen;
        other.into_iter().filter(|it| it.1 > 0).map(|(work, nanos)| (work, micros(nanos))).collect()
    }

    /// For each step that did far more of something than the median one, what and where.
    pub fn spikes(&self, trace: &Trace) -> Vec<Spike> {
        fn by_step<'a, K: Copy>(
            all: impl Iterator<Item = (K, &'a PerStep)>,
            trace: &Trace,
        ) -> BTreeMap<usize, Vec<(K, f64)>> {
            let mut extras = BTreeMap::<_, Vec<_>>::new();
            for (key, time) in all {
                let typical = time.typical(&trace.steps);
                for (step, nanos) in time.iter().filter(|it| it.1 - typical >= MIN_SPIKE_NS) {
                    extras.entry(step).or_default().push((key, nanos - typical));
                }
            }
            extras
        }
        let lines = by_step(self.on_stack.values().map(|it| (&it.stack, &it.time)), trace);
        let work = by_step(self.work.iter().map(|(&work, time)| (work, time)), trace);
        let spikes = work.into_iter().filter_map(|(step, work)| {
            let (doing, most) = work.iter().copied().max_by(|a, b| a.1.total_cmp(&b.1))?;
            let extra = work.iter().map(|it| it.1).sum::<f64>();
            // The deepest call that has most of it. The collector runs wherever it is set off.
            let lines = lines.get(&step).into_iter().flatten().filter(|_| doing != Work::Gc);
            let stack = lines.filter(|it| it.1 > extra / 2.0).max_by_key(|it| it.0.len());
            let frames = stack.into_iter().flat_map(|it| it.0).map(|id| self.frames[id].clone());
            Some(Spike {
                step: trace.steps.all().get(step)?.0,
                extra_ms: extra / 1e6,
                doing: Some(doing).filter(|_| most > extra / 2.0),
                frames: frames.collect(),
            })
        });
        let mut spikes = Vec::from_iter(spikes);
        spikes.sort_by_key(|it| it.step);
        spikes
    }
}

/// The module that has most of a line's time, or else the pattern of those that have.
fn module_of(line: &Innermost, trace: &Trace) -> Option<String> {
    let namings: [fn(&str) -> String; 2] = [str::to_owned, pattern];
    namings.into_iter().find_map(|naming| {
        let mut times = BTreeMap::<_, i64>::new();
        for (&id, &nanos) in &line.modules {
            *times.entry(naming(name_of(&trace.labels[id as usize]))).or_default() += nanos;
        }
        times.into_iter().find(|(_, nanos)| *nanos > line.total / 3 * 2).map(|(name, _)| name)
    })
}
