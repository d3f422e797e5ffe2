//! Lets a profiler of all threads record allocations.
//!
//! Torch's allocators report to the profiler's state only on threads that have it among their
//! `ThreadLocalDebugInfo`, where torch puts that of a profiler of one thread.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::ThreadId;

use dyn_prof::Error;
use pyo3::prelude::*;

use super::library::{Function, Library, Pointer};
use super::{STATE, place_of, raised};

const GUARD: &str = "_ZN3c1014DebugInfoGuard";
/// The place of `memoryProfilingEnabled` in the state's virtual table.
const IS_ENABLED: usize = 4;

/// The functions of a torch that has a profiler of all threads.
#[pyclass(frozen)]
pub struct Allocations {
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
    /// The profiler's state, which the guard keeps alive.
    state: usize,
}

#[pymethods]
impl Allocations {
    #[new]
    fn new(path: std::path::PathBuf) -> PyResult<Self> {
        Self::find(&path).map_err(raised)
    }

    /// Has this thread report to the profiler that is running.
    fn follow_thread(&self) -> PyResult<ThreadAllocations> {
        let (mut shared, mut guard) = ([0usize; 2], [0usize; 3]);
        // SAFETY: it takes nothing, and returns a `shared_ptr`, which is two words.
        unsafe { self.global_state.call(&[place_of(&mut shared)]) }.map_err(raised)?;
        let state = shared[0];
        if state == 0 {
            return Err(raised("no profiler of all threads is running".into()));
        }
        let arguments = [place_of(&mut guard), self.kind as Pointer, place_of(&mut shared)];
        // SAFETY: the constructor moves from the `shared_ptr`, whose base class is its first.
        unsafe { self.make_guard.call(&arguments) }.map_err(raised)?;
        let (destroy_guard, thread) = (self.destroy_guard, std::thread::current().id());
        Ok(ThreadAllocations { guard: Some(guard), destroy_guard, thread, state })
    }
}

impl Allocations {
    fn find(path: &std::path::Path) -> Result<Self, Error> {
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
}

#[pymethods]
impl ThreadAllocations {
    /// Starts or stops the reports of all threads. Raises if this torch's could not be stopped.
    ///
    /// A thread that is idle cannot close its guard, and must not report into a recording that is
    /// being finished. Torch has no call for this, so the flag is found from the code that reads it.
    fn switch_all(&self, is_on: bool) -> PyResult<()> {
        if self.guard.is_none() {
            return Err(raised("it is closed".into()));
        }
        // SAFETY: the guard keeps the state alive, whose first word is its virtual table. Code can be
        // read, and a function is followed by more.
        let code = unsafe { **(*(self.state as *const *const *const [u8; 12])).add(IS_ENABLED) };
        let offset = flag_offset(&code).ok_or_else(|| raised("its build is not known".into()))?;
        // SAFETY: torch reads a `bool` there.
        unsafe { AtomicBool::from_ptr((self.state + offset) as *mut bool) }.store(is_on, SeqCst);
        Ok(())
    }

    /// Does nothing on another thread, whose own state it would replace.
    fn close(&mut self) -> PyResult<()> {
        let is_own = self.thread == std::thread::current().id();
        let Some(mut guard) = self.guard.take_if(|_| is_own) else { return Ok(()) };
        // SAFETY: it is the destructor, called once and on the thread of the constructor.
        unsafe { self.destroy_guard.call(&[place_of(&mut guard)]) }.map_err(raised)
    }
}

/// The offset of the member, if `code` is `movzbl offset(%rdi), %eax; ret`.
fn flag_offset(code: &[u8]) -> Option<usize> {
    const ENDBR64: [u8; 4] = [0xf3, 0x0f, 0x1e, 0xfa];
    match *code.strip_prefix(&ENDBR64).unwrap_or(code) {
        [0x0f, 0xb6, 0x87, low, high, 0, 0, 0xc3, ..] => {
            Some(u16::from_le_bytes([low, high]).into())
        }
        [0x0f, 0xb6, 0x47, offset @ ..0x80, 0xc3, ..] => Some(offset.into()),
        _ => None,
    }
}
