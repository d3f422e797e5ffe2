//! Measures what the watchpoints want of the job's tensors, and no more.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, TryLockError};

use dyn_prof::embed::Watchpoints;
use dyn_prof_analysis::conditions::{Form, Moment, Observation, ObservedTensor, Scaling};
use dyn_prof_analysis::tensor::Tensor;
use dyn_prof_protocol::watchpoint::{Action, Hit, Need};
use pyo3::prelude::*;
use pyo3::sync::MutexExt;
use pyo3::types::PyDict;

use super::graph_nodes;
use crate::callers::FormattedStacks;
use crate::interrupt;
use crate::nested::{self, Node};
use crate::tensor::{Batch, Measure, TensorHandle};

/// For the copies of a step's weights, for one tensor's values, and for a hit's tensors.
const MAX_COPIED_BYTES: usize = 1 << 30;
/// A step need not end, so what it gathers has bounds: distinct stacks, and observations that wait to be checked.
const MAX_STACKS: usize = 1 << 14;
const MAX_HELD: usize = 1 << 12;
/// Python names a moment by its place among the variants.
const MOMENTS: &[Moment] = <Moment as strum::VariantArray>::VARIANTS;

/// Why a rank must pause, and at which module.
type Pause = Option<(String, String)>;
type Named<'py> = Vec<(String, TensorHandle<'py>)>;

#[pyclass(frozen)]
pub struct Observer {
    watchpoints: Arc<Watchpoints>,
    /// Autograd has a thread for each device.
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    stacks: FormattedStacks,
    /// The numbers that Python knows those by. Lower ones have been forgotten.
    stack_numbers: Range<usize>,
    batch: Batch,
    /// What waits for a device, in order, with the ticket of each tensor and source.
    held: Vec<(Observation, Vec<Option<usize>>)>,
    is_waiting: bool,
    previous: HashMap<String, Tensor>,
    previous_bytes: usize,
    /// That of the backward pass which is running.
    scaling: Option<Scaling>,
}

/// One call of a module, as Python describes it.
#[derive(FromPyObject)]
struct Call(String, String, Option<usize>);

/// What a call made its tensors from: `_Sources` of `watcher.py`.
#[derive(FromPyObject)]
struct Sources<'py> {
    inputs: Bound<'py, PyDict>,
    weights: Bound<'py, PyDict>,
    buffers: Bound<'py, PyDict>,
    end: Option<u64>,
    is_local: bool,
}

impl Observer {
    pub fn new(watchpoints: Arc<Watchpoints>) -> Self {
        Self { watchpoints, state: Mutex::default() }
    }

    fn state(&self, py: Python<'_>) -> MutexGuard<'_, State> {
        self.state.lock_py_attached(py).unwrap_or_else(PoisonError::into_inner)
    }

    /// Judges all that is held. The last may still be at hand, for `examine` to add to.
    fn release(
        &self,
        py: Python<'_>,
        state: &mut State,
        examine: impl Fn(&mut Observation),
    ) -> Vec<Hit> {
        let count = state.held.len();
        let is_waiting = std::mem::take(&mut state.is_waiting);
        let fetched = if is_waiting { state.batch.fetch(py) } else { Vec::new() };
        let judge =
            |(index, (mut observation, tickets)): (usize, (Observation, Vec<Option<usize>>))| {
                let Observation { tensors, inputs, weights, buffers, .. } = &mut observation;
                let all = [tensors, inputs, weights, buffers].into_iter().flatten();
                for (tensor, ticket) in all.zip(tickets) {
                    tensor.stats = tensor.stats.or_else(|| *fetched.get(ticket?)?);
                }
                if index + 1 == count {
                    examine(&mut observation);
                }
                self.watchpoints.check(Some(&observation))
            };
        state.held.drain(..).enumerate().flat_map(judge).collect()
    }
}

#[pymethods]
impl Observer {
    fn concerns(&self, moment: usize) -> bool {
        MOMENTS.get(moment).is_some_and(|moment| self.watchpoints.judge().concerns(*moment))
    }

    fn may_stop_job(&self) -> bool {
        self.watchpoints.judge().may_stop_job()
    }

    fn skip_update(&self) {
        self.watchpoints.judge().skip_update();
    }

    fn warn(&self, text: &str) {
        self.watchpoints.judge().warn(text);
    }

    /// Takes a `Scaling` of `hooks/scaling.py`, for the gradients that are seen from now on.
    fn set_scaling(&self, py: Python<'_>, scaling: Option<(f64, f64, bool, bool)>) {
        self.state(py).scaling = scaling.map(|(scale, min_scale, is_dynamic, is_loss_finite)| {
            Scaling { scale, min_scale, is_dynamic, is_loss_finite }
        });
    }

    /// The number of the present stack, if there is room for more.
    fn stack(&self, py: Python<'_>) -> PyResult<Option<usize>> {
        let mut state = self.state(py);
        if state.stack_numbers.len() >= MAX_STACKS {
            return Ok(None);
        }
        let number = state.stack_numbers.start + state.stacks.identify(py)?;
        state.stack_numbers.end = state.stack_numbers.end.max(number + 1);
        Ok(Some(number))
    }

    /// Whether there is no need to [`see`](Self::see) `value`. For the usual one, which is finite,
    /// this takes a third of the time.
    #[pyo3(signature = (moment, value, /))]
    fn can_skip(&self, moment: usize, value: &Bound<'_, PyAny>) -> bool {
        let is_finite = |it: &Bound<'_, PyAny>| it.is_none() || nested::is_plainly_finite(it);
        MOMENTS.get(moment).is_some_and(|moment| self.watchpoints.judge().ignores_finite(*moment))
            // What waits for a device may change what the judge ignores.
            && !self.is_waiting(value.py())
            && match nested::plain_items(value) {
                Some(items) => items.iter().all(is_finite),
                None => is_finite(value),
            }
    }

    /// Shows the watchpoints `tensors`, which were made from `sources`.
    fn see(
        &self,
        moment: usize,
        call: Call,
        tensors: &Bound<'_, PyDict>,
        sources: Sources<'_>,
    ) -> PyResult<Pause> {
        let (values, Sources { inputs, weights, buffers, end, is_local }) = (tensors, sources);
        let (py, Call(module, entry, stack)) = (tensors.py(), call);
        let Some(&moment) = MOMENTS.get(moment) else { return Ok(None) };
        // To read a tensor that is still on its way waits for it, and so comes back here.
        if moment.is_exchange() && matches!(self.state.try_lock(), Err(TryLockError::WouldBlock)) {
            return Ok(None);
        }
        let search = if moment == Moment::Output { Node::with_attributes } else { Node::of };
        let needed = |(name, handle): (String, _)| {
            Some((self.watchpoints.judge().need(moment, &entry, &name)?, (name, handle)))
        };
        let (needs, tensors): (Vec<Need>, Named<'_>) =
            named(&module, search(tensors)).into_iter().filter_map(needed).unzip();
        if tensors.is_empty() {
            return Ok(None);
        }

        let (mut state, mut tickets) = (self.state(py), Vec::new());
        let mut observed = state.measure(&tensors, &mut tickets);
        for ((tensor, (_, handle)), _) in
            observed.iter_mut().zip(&tensors).zip(&needs).filter(|it| it.1.values)
        {
            tensor.values = copy(handle, MAX_COPIED_BYTES);
            tensor.previous =
                (moment == Moment::Update).then(|| state.previous.remove(&tensor.name)).flatten();
        }
        // On a device it is too early to know whether they will matter.
        let may_be_broken =
            |it: &ObservedTensor| it.stats.is_none_or(|it| it.nan_count + it.inf_count() > 0);
        let is_traced = needs.iter().any(|it| it.origin) && observed.iter().any(may_be_broken);
        let sources = || {
            [search(&inputs), Node::of(&weights), Node::of(&buffers)].map(|it| named(&module, it))
        };
        let [made_from, own_weights, own_buffers] = match is_traced {
            true => sources().map(|it| state.measure(&it, &mut tickets)),
            false => Default::default(),
        };

        let stack = stack.and_then(|it| it.checked_sub(state.stack_numbers.start));
        let stack = stack.map(|it| state.stacks.get(it)).unwrap_or_default();
        let observation = Observation {
            moment,
            module: module.clone(),
            entry,
            stack,
            tensors: observed,
            inputs: made_from,
            weights: own_weights,
            buffers: own_buffers,
            is_local,
            graph_nodes: Vec::new(),
            scaling: state.scaling.filter(|_| moment.is_backward()),
        };
        state.held.push((observation, tickets));
        // A copy of values is large, and to make it was to wait for the device.
        let may_wait =
            state.held.len() < MAX_HELD && !needs.iter().any(|it| it.at_once || it.values);
        if state.is_waiting && may_wait {
            return interrupt::after(None);
        }
        let hits = self.release(py, &mut state, |observation| {
            if is_traced && observation.may_be_origin() {
                observation.graph_nodes = graph_nodes::find(moment, values, &inputs, end);
            }
        });
        drop(state);
        for hit in hits.iter().filter(|hit| hit.action == Action::Dump && hit.module == module) {
            self.watchpoints
                .save_tensors(hit, copies(tensors.iter().chain(sources().iter().flatten())));
        }
        interrupt::after(pause_for(&hits))
    }

    /// Copies those of a module's `weights` whose change is watched.
    fn remember(&self, call: Call, weights: &Bound<'_, PyDict>) -> PyResult<()> {
        let mut state = self.state(weights.py());
        for (name, handle) in named(&call.0, Node::of(weights)) {
            if self.watchpoints.judge().need(Moment::Update, &call.1, &name).is_none() {
                continue;
            }
            match copy(&handle, MAX_COPIED_BYTES - state.previous_bytes.min(MAX_COPIED_BYTES)) {
                Some(copy) => {
                    state.previous_bytes += copy.bytes.len();
                    state.previous.insert(name, copy);
                }
                // Its update will be reported as not judged.
                None if !handle.has_values() => {}
                None => self
                    .watchpoints
                    .judge()
                    .warn("not all weights could be copied within 1 GiB; narrow its match"),
            }
        }
        interrupt::after(())
    }

    /// A forward or a backward pass has ended.
    fn end_pass(&self, py: Python<'_>) -> PyResult<Pause> {
        let mut hits = self.release(py, &mut self.state(py), |_| {});
        hits.extend(self.watchpoints.check(None));
        interrupt::after(pause_for(&hits))
    }

    /// Whether anything is unjudged because its statistics are still on a device.
    fn is_waiting(&self, py: Python<'_>) -> bool {
        self.state(py).is_waiting
    }

    /// Forgets the copies of weights, and the stacks if there is no room for more.
    fn end_step(&self, py: Python<'_>) {
        let mut state = self.state(py);
        (state.previous, state.previous_bytes) = Default::default();
        if state.stack_numbers.len() >= MAX_STACKS {
            state.stacks = FormattedStacks::default();
            state.stack_numbers.start = state.stack_numbers.end;
        }
    }
}

impl State {
    fn measure(
        &mut self,
        tensors: &Named<'_>,
        tickets: &mut Vec<Option<usize>>,
    ) -> Vec<ObservedTensor> {
        let measure = |(name, handle): &(String, TensorHandle<'_>)| {
            let (stats, ticket) = match handle.measure(&mut self.batch) {
                Measure::Now(stats) => (Some(stats), None),
                Measure::Later(ticket) => (None, Some(ticket)),
                Measure::Unseen => (None, None),
            };
            self.is_waiting |= ticket.is_some();
            tickets.push(ticket);
            let facts = &handle.facts;
            let form = Form::new(&facts.dtype, facts.requires_grad, facts.shape.len());
            ObservedTensor { name: name.clone(), form, stats, ..ObservedTensor::default() }
        };
        tensors.iter().map(measure).collect()
    }
}

/// The tensors anywhere in `values`, with their names under `module`.
fn named<'py>(module: &str, values: Node<'py>) -> Named<'py> {
    fn collect<'py>(name: String, node: Node<'py>, found: &mut Named<'py>) {
        match node {
            Node::Tensor(tensor) => found.extend(TensorHandle::of(&tensor).map(|it| (name, it))),
            Node::Unseen(value, why) => {
                found.extend(TensorHandle::unseen(value.py(), why).map(|it| (name, it)));
            }
            Node::Group(group) => {
                let dot = if name.is_empty() { "" } else { "." };
                for (key, member) in group.members {
                    collect(format!("{name}{dot}{key}"), member, found);
                }
            }
            Node::Other(_) => {}
        }
    }
    let mut found = Vec::new();
    collect(module.to_owned(), values, &mut found);
    found
}

fn copy(handle: &TensorHandle<'_>, max_bytes: usize) -> Option<Tensor> {
    (handle.facts.dense_bytes() <= max_bytes).then(|| handle.to_tensor())?
}

fn copies<'a, 'py: 'a>(
    tensors: impl Iterator<Item = &'a (String, TensorHandle<'py>)>,
) -> Vec<(String, Tensor)> {
    let mut room = MAX_COPIED_BYTES;
    let fitting = tensors.filter_map(|(name, handle)| {
        let copy = copy(handle, room)?;
        room = room.saturating_sub(copy.bytes.len());
        Some((name.clone(), copy))
    });
    fitting.collect()
}

fn pause_for(hits: &[Hit]) -> Pause {
    let hit = hits.iter().find(|hit| hit.action == Action::Pause)?;
    Some((hit.to_string(), hit.module.clone()))
}
