//! What `_memory.py` records a capture of memory with.

use dyn_prof::embed;
use dyn_prof_analysis::memory::{Event, Kind, Log, Place, Reachable, Reserved, Site, Use};
use dyn_prof_analysis::ownership::own_frames;
use dyn_prof_protocol::receipt::Outcome;
use dyn_prof_stacks::Reader;
use pyo3::exceptions::{PyMemoryError, PyRuntimeError, PyValueError};
use pyo3::prelude::*;

use crate::allocators::{self, tracker};
use crate::capture::PyCapture;
use crate::frames::Frames;
use crate::stacks;

/// A block of a device's segment: its address, its size, what was asked for, and whether it is in use.
type DeviceBlock = (u64, u64, u64, bool);

/// It records from when it is made. What is added once it has stopped is a device's.
#[pyclass]
pub struct MemoryRecorder {
    capture: dyn_prof::Capture,
    /// There is one once it has stopped.
    log: Option<Log>,
    #[pyo3(get)]
    sees_tensors: bool,
}

#[pymethods]
impl MemoryRecorder {
    #[new]
    fn new(py: Python<'_>, capture: &PyCapture) -> PyResult<Self> {
        let capture = capture.0.clone();
        let reader = Reader::of_own(stacks::interpreter(py));
        let reader = reader.inspect_err(|it| capture.warn(format!("no line is named: {it}"))).ok();
        if !tracker::start(reader, embed::memory::room(&capture)) {
            return Err(PyRuntimeError::new_err("another capture of memory is running"));
        }
        capture.bound_recording(tracker::bytes);
        Ok(Self { capture, log: None, sees_tensors: allocators::track(py) })
    }

    fn begin_step(&self, py: Python<'_>, step: u64) {
        self.check(py);
        let resident = embed::resident_bytes().unwrap_or(0);
        tracker::add(|log| {
            log.end_step(resident);
            Event::Step(step)
        });
    }

    fn set_module(&self, name: Option<&str>) {
        tracker::add(|log| Event::Module(name.map(|it| log.add_module(it))));
    }

    fn set_backward(&self, is_running: bool) {
        tracker::add(|_| Event::Backward(is_running));
    }

    /// Says what a storage is for. That is its address, its size, and whether it is on the device.
    fn label(
        &self,
        storage: (u64, u64, bool),
        used_as: &str,
        module: Option<&str>,
    ) -> PyResult<()> {
        let used_as = used_as.parse().map_err(|_| PyValueError::new_err(used_as.to_owned()))?;
        let (address, bytes, is_on_device) = storage;
        let place = Place { address, is_on_device };
        tracker::add(|log| Event::Labelled {
            place,
            bytes,
            used_as,
            module: module.map(|it| log.add_module(it)),
        });
        Ok(())
    }

    fn stop(&mut self, py: Python<'_>) {
        if self.log.is_none() {
            self.check(py);
            allocators::untrack(py);
            let log = self.log.insert(tracker::stop().unwrap_or_default());
            log.end_step(embed::resident_bytes().unwrap_or(0));
        }
    }

    fn set_reachable(&mut self, has_old_graph: bool, more_shared: (usize, u64)) {
        self.log.get_or_insert_default().reachable = Reachable { has_old_graph, more_shared };
    }

    /// Makes room for that many events of a device, or raises.
    fn reserve(&mut self, events: usize) -> PyResult<()> {
        let reserved = self.log.get_or_insert_default().events.try_reserve_exact(events);
        reserved.map_err(|error| PyMemoryError::new_err(error.to_string()))
    }

    fn add_device_allocation(&mut self, at_us: u64, address: u64, bytes: u64, frames: Frames<'_>) {
        let frames = own_frames(&Vec::from(frames)).into_iter();
        let log = self.log.get_or_insert_default();
        let site = Site::of(frames.map(|it| (log.add_line(it.clone()), Site::is_forward(&it))));
        log.events.push((
            at_us.saturating_mul(1000),
            Event::Allocated { place: on_device(address), bytes, site },
        ));
    }

    fn add_device_free(&mut self, at_us: u64, address: u64, bytes: u64) {
        let event = Event::Freed { place: on_device(address), bytes };
        self.log.get_or_insert_default().events.push((at_us.saturating_mul(1000), event));
    }

    /// What the device `name` has at the end.
    fn set_device(&mut self, name: String, segments: Vec<Vec<DeviceBlock>>) {
        let (log, mut reserved) = (self.log.get_or_insert_default(), Reserved::default());
        for blocks in segments {
            reserved
                .add(&Vec::from_iter(blocks.iter().map(|&(_, size, _, is_used)| (size, is_used))));
            log.events.extend(blocks.into_iter().filter(|it| it.3).map(
                |(address, _, bytes, _)| {
                    (
                        u64::MAX,
                        Event::Labelled {
                            place: on_device(address),
                            bytes,
                            used_as: Use::Other,
                            module: None,
                        },
                    )
                },
            ));
        }
        log.device = Some((name, reserved));
    }

    /// Hands over what it has, to be judged and written.
    fn deliver(&mut self) {
        embed::memory::deliver(&self.capture, self.log.replace(Log::default()).unwrap_or_default());
    }
}

impl MemoryRecorder {
    fn check(&self, py: Python<'_>) {
        if allocators::restore_tracking(py) {
            tracker::forget(Kind::PythonObjects);
            self.capture
                .warn("Python's objects were not seen throughout, as the job stopped tracemalloc");
        }
        if tracker::is_full() {
            let reason = "more allocations would pass limits.max_memory_mb, or the memory that is \
                          free; raise that, or ask for fewer steps";
            self.capture.end_early(Outcome::Truncated, reason);
        }
    }
}

fn on_device(address: u64) -> Place {
    Place { address, is_on_device: true }
}
