//! Lets a profiler of all threads record allocations.
//!
//! Torch's allocators report to the profiler's state only on threads that have it among their
//! `ThreadLocalDebugInfo`, where torch puts that of a profiler of one thread.

use std::path::{Path, PathBuf};
use std::thread::ThreadId;

use dyn_prof::Error;
use pyo3::prelude::*;

use super::gate::{Gate, State};
use super::library::{Function, Library, Pointer};
use super::{STATE, place_of, raised};

const GUARD: &str = "_ZN3c1014DebugInfoGuard";

/// Takes reports for the profiler of all threads that is running, until it is stopped.
#[pyclass(frozen)]
pub struct Allocations {
    functions: Functions,
    gate: &'static Gate,
}

struct Functions {
    global_state: Function,
    make_guard: Function,
    destroy_guard: Function,
    /// The value of `DebugInfoKind::PROFILER_STATE`, which is one word.
    kind: usize,
}

/// One thread's allocations are reported until that thread closes this.
#[pyclass]
pub struct ThreadAllocations {
    /// A `DebugInfoGuard`, which is a flag and a `shared_ptr`, and may be moved.
    guard: Option<[usize; 3]>,
    destroy_guard: Function,
    thread: ThreadId,
}

#[pymethods]
impl Allocations {
    /// `path` is that of `libtorch_cpu.so`.
    #[new]
    fn new(path: PathBuf) -> PyResult<Self> {
        let functions = Functions::find(&path).map_err(raised)?;
        let (mut own, state) = functions.follow_thread().map_err(raised)?;
        // SAFETY: the guard keeps the state alive, and no other thread has one yet.
        let gate = unsafe { Gate::install(state) };
        own.close()?;
        Ok(Self { functions, gate })
    }

    /// Has this thread report, unless it is too late: the profiler may be another's by now.
    fn follow_thread(&self) -> PyResult<Option<ThreadAllocations>> {
        // The GIL keeps `stop` from coming in between.
        let followed = self.gate.is_open().then(|| self.functions.follow_thread());
        Ok(followed.transpose().map_err(raised)?.map(|(thread, _)| thread))
    }

    /// After this no thread touches the recording, even if it never closes its guard.
    fn stop(&self) {
        self.gate.close();
    }
}

impl Functions {
    fn find(path: &Path) -> Result<Self, Error> {
        let library = Library::loaded(path)?;
        let kind = library.address("_ZN3c1013DebugInfoKind14PROFILER_STATEE")?;
        let made = format!("{GUARD}C1ENS_13DebugInfoKindESt10shared_ptrINS_13DebugInfoBaseEE");
        Ok(Self {
            global_state: library.function(&format!("{STATE}9getGlobalEv"))?,
            make_guard: library.function(&made)?,
            destroy_guard: library.function(&format!("{GUARD}D1Ev"))?,
            // SAFETY: that constant is one pointer.
            kind: unsafe { *(kind as *const usize) },
        })
    }

    fn follow_thread(&self) -> Result<(ThreadAllocations, State), Error> {
        let (mut shared, mut guard) = ([0usize; 2], [0usize; 3]);
        // SAFETY: it takes nothing, and returns a `shared_ptr`, which is two words.
        unsafe { self.global_state.call(&[place_of(&mut shared)]) }?;
        let state = shared[0] as State;
        if state.is_null() {
            return Err("no profiler of all threads is running".into());
        }
        let arguments = [place_of(&mut guard), self.kind as Pointer, place_of(&mut shared)];
        // SAFETY: the constructor moves from the `shared_ptr`, whose base class is its first.
        unsafe { self.make_guard.call(&arguments) }?;
        let (destroy_guard, thread) = (self.destroy_guard, std::thread::current().id());
        Ok((ThreadAllocations { guard: Some(guard), destroy_guard, thread }, state))
    }
}

#[pymethods]
impl ThreadAllocations {
    /// Does nothing on another thread, whose own state it would replace.
    fn close(&mut self) -> PyResult<()> {
        let is_own = self.thread == std::thread::current().id();
        let Some(mut guard) = self.guard.take_if(|_| is_own) else { return Ok(()) };
        // SAFETY: it is the destructor, called once and on the thread of the constructor.
        unsafe { self.destroy_guard.call(&[place_of(&mut guard)]) }.map_err(raised)
    }
}
