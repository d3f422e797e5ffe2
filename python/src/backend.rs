//! Python objects as backends and probes. `dyn_prof/backend.py` describes them.

use std::sync::Arc;
use std::time::Duration;

use dyn_prof::embed::{
    CollectiveCounts, InspectRequest, Native, Runtime, StackReader, ThreadReader, WatchPhase,
    Watchpoints,
};
use dyn_prof::{Backend, Error, Placement, Probe, ProbeTraits};
use dyn_prof_analysis::history::{Group, Worker};
use dyn_prof_monitor::store::{Store, TcpStore};
use dyn_prof_protocol::stacks::Thread;
use dyn_prof_stacks::{Interpreter, Reader, workers};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;

use crate::capture::PyCapture;
use crate::detours::Detour;
use crate::watchpoints::Observer;
use crate::{inspect, interrupt, pause};

pub struct PyBackend(pub Py<PyAny>, pub Interpreter);

impl PyBackend {
    /// The probe that `method` makes, if it makes one.
    fn make_probe(
        &self,
        method: &str,
        capture: &dyn_prof::Capture,
    ) -> Result<Option<Box<dyn Probe>>, Error> {
        attached(|py| {
            let probe = self.0.bind(py).call_method1(method, (PyCapture(capture.clone()),))?;
            if probe.is_none() {
                return Ok(None);
            }
            let traits = traits_of(&probe)?;
            let is_atomic = flag_of(&probe, "_is_atomic")?;
            Ok(Some(
                Box::new(PyProbe { traits, is_atomic, probe: probe.unbind(), closed: false }) as _
            ))
        })
    }
}

impl Backend for PyBackend {
    fn probe(&self, capture: &dyn_prof::Capture) -> Result<Box<dyn Probe>, Error> {
        self.make_probe("probe", capture)?.map_or_else(|| Native.probe(capture), Ok)
    }

    fn placement(&self) -> Option<Placement> {
        let placement =
            attached(|py| self.0.call_method0(py, "placement")?.extract::<Option<(u32, u32)>>(py));
        placement.ok()?.map(|(rank, world_size)| Placement::new(rank, world_size))
    }

    fn collective_timeout(&self) -> Option<Duration> {
        let seconds =
            attached(|py| self.0.call_method0(py, "collective_timeout")?.extract::<Option<_>>(py));
        Duration::try_from_secs_f64(seconds.ok()??).ok()
    }
}

impl Runtime for PyBackend {
    fn tensor_probe(&self, capture: &dyn_prof::Capture) -> Result<Box<dyn Probe>, Error> {
        let absent = "this task looks at PyTorch's tensors, and the job has not imported torch";
        self.make_probe("tensor_probe", capture)?.ok_or_else(|| absent.into())
    }

    fn needs_scratch(&self) -> bool {
        attached(|py| self.0.call_method0(py, "needs_scratch")?.extract(py)).unwrap_or(false)
    }

    fn store(&self) -> Result<Option<Box<dyn Store>>, Error> {
        let address: Option<(String, u16)> =
            attached(|py| self.0.call_method0(py, "store_address")?.extract(py))?;
        let Some((host, port)) = address else { return Ok(None) };
        Ok(Some(Box::new(TcpStore::connect(&host, port)?)))
    }

    fn watch(&self, watchpoints: &Arc<Watchpoints>, phase: WatchPhase) -> Result<(), Error> {
        let arguments = (<&str>::from(phase), Observer::new(watchpoints.clone()));
        attached(|py| self.0.call_method1(py, "watch", arguments).map(drop))
    }

    fn inspect(&self, request: &InspectRequest) -> inspect::Found {
        inspect::inspect(&self.0, request)
    }

    fn threads(&self) -> Result<Vec<Thread>, Error> {
        Ok(Reader::of_own(self.1)?.threads()?)
    }

    fn workers(&self) -> Vec<Worker> {
        workers::of(std::process::id())
    }

    fn stack_reader(&self) -> Result<Option<StackReader>, Error> {
        let reader = Reader::of_own(self.1)?;
        // One sample that could not be read is no reason to end them all.
        Ok(Some(Box::new(move || reader.threads().ok())))
    }

    fn thread_reader(&self) -> Result<Option<Box<dyn ThreadReader>>, Error> {
        Ok(Some(Box::new(Reader::of_own(self.1)?)))
    }

    fn ask_for_report(&self) {
        Detour::Report.want();
    }

    fn defer(&self) -> Option<String> {
        attached(|py| self.0.call_method0(py, "defer")?.extract::<Option<_>>(py)).ok()?
    }

    fn interrupt(&self, thread: i32) {
        let _ = attached(|py| self.0.call_method1(py, "interrupt", (thread,)).map(drop));
    }

    fn collective_counts(&self) -> CollectiveCounts {
        let counts = attached(|py| self.0.call_method0(py, "collective_counts")?.extract(py));
        counts.map(|(any, full)| CollectiveCounts { any, full }).unwrap_or_default()
    }

    fn process_groups(&self, with_pending: bool) -> Result<Vec<Group>, Error> {
        type Described = (Vec<(String, Vec<u32>, u64)>, Vec<PyBackedBytes>);
        let (groups, dumps): Described =
            attached(|py| self.0.call_method1(py, "process_groups", (with_pending,))?.extract(py))?;
        let mut groups = Vec::from_iter(groups.into_iter().map(|it| Group::new(it.0, &it.1, it.2)));
        // Without what is pending, the counts still say who is behind.
        dumps.iter().for_each(|dump| drop(Group::add_pending(&mut groups, dump)));
        Ok(groups)
    }

    fn wait(&self, turn: &mut (dyn FnMut() -> bool + Send)) -> Result<(), Error> {
        pause::wait(turn)
    }

    fn follow_modules(&self, is_wanted: bool) -> Result<(), Error> {
        attached(|py| self.0.call_method1(py, "follow_modules", (is_wanted,)).map(drop))
    }

    fn guard_updates(&self, is_wanted: bool) -> Result<(), Error> {
        attached(|py| self.0.call_method1(py, "guard_updates", (is_wanted,)).map(drop))
    }
}

/// Runs Python code with Dynamo off. A step may end inside a compiled function, where it is on.
pub fn attached<T>(call: impl FnOnce(Python<'_>) -> PyResult<T>) -> Result<T, Error> {
    interrupt::attached(|py| {
        let modules = py.import(intern!(py, "sys"))?.getattr(intern!(py, "modules"))?;
        let Ok(set_eval_frame) = modules
            .get_item(intern!(py, "torch._C"))
            .and_then(|it| it.getattr("_dynamo")?.getattr("eval_frame")?.getattr("set_eval_frame"))
        else {
            return call(py);
        };
        let compiler = set_eval_frame.call1((py.None(),))?;
        let result = call(py);
        set_eval_frame.call1((compiler,))?;
        result
    })
}

fn flag_of(probe: &Bound<'_, PyAny>, name: &str) -> PyResult<bool> {
    probe.getattr_opt(name)?.map_or(Ok(false), |value| value.is_truthy())
}

fn traits_of(probe: &Bound<'_, PyAny>) -> PyResult<ProbeTraits> {
    let flag = |name| flag_of(probe, name);
    let mut traits = ProbeTraits::default();
    traits.thread_bound = flag("thread_bound")?;
    traits.labels_steps = flag("labels_steps")?;
    traits.expects_kernels = flag("expects_kernels")?;
    traits.is_shared = flag("_is_shared")?;
    traits.can_be_taken_over = flag("_can_be_taken_over")?;
    if let Some(name) = probe.getattr_opt("name")? {
        traits.name = name.extract()?;
    }
    if let Some(factor) = probe.getattr_opt("memory_factor")? {
        traits.memory_factor = factor.extract()?;
    }
    Ok(traits)
}

struct PyProbe {
    probe: Py<PyAny>,
    traits: ProbeTraits,
    /// Whether the job's signal handlers must wait for its calls.
    is_atomic: bool,
    closed: bool,
}

impl PyProbe {
    /// Calls the method `name`, if the probe has one.
    fn call(&self, name: &str, step: Option<u64>) -> Result<(), Error> {
        attached(|py| {
            let call = || match (self.probe.bind(py).getattr_opt(name)?, step) {
                (Some(method), Some(step)) => method.call1((step,)).map(drop),
                (Some(method), None) => method.call0().map(drop),
                (None, _) => Ok(()),
            };
            if self.is_atomic { interrupt::postponing_handlers(py, call) } else { call() }
        })
    }
}

impl Probe for PyProbe {
    fn traits(&self) -> ProbeTraits {
        self.traits.clone()
    }

    fn prepare(&mut self) -> Result<(), Error> {
        self.call("prepare", None)
    }

    fn start(&mut self, step: u64) -> Result<(), Error> {
        self.call("start", Some(step))
    }

    fn step(&mut self, step: u64) -> Result<(), Error> {
        self.call("step", Some(step))
    }

    fn stop(&mut self) -> Result<(), Error> {
        self.call("stop", None)
    }

    fn finish(&mut self) -> Result<(), Error> {
        self.call("finish", None)
    }

    fn close(&mut self) -> Result<(), Error> {
        if std::mem::replace(&mut self.closed, true) { Ok(()) } else { self.call("close", None) }
    }
}

impl Drop for PyProbe {
    fn drop(&mut self) {
        let _ = self.close();
        // Let go of it here, or the job's own thread would be the one to free it.
        let _ = attached(|py| {
            std::mem::replace(&mut self.probe, py.None()).drop_ref(py);
            Ok(())
        });
    }
}
