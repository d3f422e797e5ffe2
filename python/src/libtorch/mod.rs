//! Finishes a recording of torch's profiler without the GIL.
//!
//! Torch's Python bindings keep the GIL while they finalize, save and free a recording, which takes
//! longer than the recorded steps did. The C++ functions behind them need none. Their signatures are
//! those of `profiler_kineto.h` and `observer.h`, and only a release that was tested gets here.

mod allocations;
mod counter;
mod gate;
mod library;

use std::ffi::CString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::ptr::null_mut;

use dyn_prof::Error;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

pub use self::allocations::{Allocations, ThreadAllocations};
use self::counter::Counter;
pub use self::library::protect_from_exit;
use self::library::{Function, Library, Pointer};
use crate::capture::PyCapture;

const STATE: &str = "_ZN5torch8profiler4impl17ProfilerStateBase";
const RESULT: &str = "_ZN5torch8autograd8profiler14ProfilerResult";
const STRING: &str = "NSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEE";

#[pyclass(frozen)]
#[derive(Clone)]
pub struct Libtorch {
    pop_state: Function,
    push_state: Function,
    remove_callback: Function,
    disable_profiler: Function,
    save_result: Function,
    destroy_result: Function,
    delete: Function,
    make_string: Function,
    destroy_string: Function,
    add_global_callback: Function,
    remove_global_callback: Function,
}

/// Tells a capture's limits how large its recording can be, until it is closed.
#[pyclass]
pub struct OperatorCounter(Option<Counter>);

#[pymethods]
impl OperatorCounter {
    fn close(&mut self) {
        self.0 = None;
    }
}

/// A recording that has stopped. Only one thread at a time may use it.
#[pyclass]
pub struct TorchRecording {
    torch: Libtorch,
    stage: Stage,
}

enum Stage {
    /// With the `shared_ptr` to the profiler's state, unless torch has kept that itself.
    Stopped(Option<[usize; 2]>),
    /// With the `ProfilerResult`, which is ours.
    Finalized(usize),
    Gone,
}

#[pymethods]
impl Libtorch {
    /// `path` is that of `libtorch_cpu.so`. Older releases have the older ABI of `std::string`.
    #[new]
    fn new(path: PathBuf, has_new_strings: bool) -> PyResult<Self> {
        Self::find(&path, has_new_strings).map_err(raised)
    }

    /// Bounds the recording of `capture` by `fixed_bytes`, and `bytes_each` for each operator.
    fn count_operators(
        &self,
        capture: &PyCapture,
        fixed_bytes: u64,
        bytes_each: u64,
    ) -> OperatorCounter {
        // SAFETY: `find` has looked up those two.
        let counter =
            unsafe { Counter::start(self.add_global_callback, self.remove_global_callback) };
        capture.0.bound_recording(move || fixed_bytes + Counter::operators() * bytes_each);
        OperatorCounter(Some(counter))
    }

    /// Stops this thread's profiler, and takes its state away from the thread.
    fn take_recording(&self) -> PyResult<TorchRecording> {
        let state = self.pop()?;
        // SAFETY: it is a method of the state, which the `shared_ptr` keeps alive.
        unsafe { self.remove_callback.call(&[state[0] as Pointer]) }.map_err(raised)?;
        Ok(TorchRecording { torch: self.clone(), stage: Stage::Stopped(Some(state)) })
    }

    /// The address of this thread's profiler, for [`take_over`](Self::take_over).
    fn locate_profiler(&self) -> PyResult<usize> {
        let mut state = self.pop()?;
        let address = state[0];
        // SAFETY: `push` moves from the `shared_ptr`, which is ours and is not used again.
        unsafe { self.push_state.call(&[place_of(&mut state)]) }.map_err(raised)?;
        Ok(address)
    }

    /// Freezes the main thread of a dying process, and makes its running profiler this thread's.
    fn take_over(&self, address: usize) -> PyResult<()> {
        // This thread has the GIL, so the other is not frozen with it.
        if !dyn_prof::embed::freeze_main_thread() {
            return Err(raised("its thread could not be stopped".into()));
        }
        // SAFETY: a `shared_ptr` with no control block owns nothing. The state stays alive through
        // the main thread's own, which that thread will never drop or use again.
        unsafe { self.push_state.call(&[place_of(&mut [address, 0])]) }.map_err(raised)
    }

    /// The recording that `_stop_collection` has just stopped.
    fn stopped_recording(&self) -> TorchRecording {
        TorchRecording { torch: self.clone(), stage: Stage::Stopped(None) }
    }
}

impl Libtorch {
    /// Takes the `shared_ptr` to this thread's profiler away from the thread.
    fn pop(&self) -> PyResult<[usize; 2]> {
        let (mut state, is_global) = ([0; 2], null_mut());
        // SAFETY: `pop(bool)` returns a `shared_ptr`, which is two words.
        unsafe { self.pop_state.call(&[place_of(&mut state), is_global]) }.map_err(raised)?;
        if state[0] == 0 {
            return Err(raised("this thread has no profiler".into()));
        }
        Ok(state)
    }

    fn find(path: &Path, has_new_strings: bool) -> Result<Self, Error> {
        let library = Library::loaded(path)?;
        let [save, make_string, destroy_string] = match has_new_strings {
            true => [format!("{STRING}E"), format!("{STRING}C1EPKcRKS3_"), format!("{STRING}D1Ev")],
            false => ["Ss", "NSsC1EPKcRKSaIcE", "NSsD1Ev"].map(String::from),
        };
        Ok(Self {
            pop_state: library.function(&format!("{STATE}3popEb"))?,
            push_state: library.function(&format!("{STATE}4pushEOSt10shared_ptrIS2_E"))?,
            remove_callback: library.function(&format!("{STATE}14removeCallbackEv"))?,
            disable_profiler: library.function("_ZN5torch8autograd8profiler15disableProfilerEv")?,
            save_result: library.function(&format!("{RESULT}4saveERK{save}"))?,
            destroy_result: library.function(&format!("{RESULT}D1Ev"))?,
            delete: library.function("_ZdlPv")?,
            make_string: library.function(&format!("_Z{make_string}"))?,
            destroy_string: library.function(&format!("_Z{destroy_string}"))?,
            add_global_callback: library
                .function("_ZN2at17addGlobalCallbackENS_22RecordFunctionCallbackE")?,
            remove_global_callback: library.function("_ZN2at14removeCallbackEm")?,
        })
    }
}

#[pymethods]
impl TorchRecording {
    /// Turns it into a trace, after which torch's profiler is free.
    fn finalize(&mut self, py: Python<'_>) -> PyResult<()> {
        py.detach(|| self.disable_profiler()).map_err(raised)
    }

    fn save(&mut self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
        py.detach(|| self.save_result(&path)).map_err(raised)
    }

    /// One that was never finalized is leaked, since torch has no call that drops it.
    fn free(&mut self, py: Python<'_>) -> PyResult<()> {
        let Stage::Finalized(result) = std::mem::replace(&mut self.stage, Stage::Gone) else {
            return Ok(());
        };
        let Libtorch { destroy_result, delete, .. } = &self.torch;
        // SAFETY: this is what the `unique_ptr` that it came in would do, and it is done once.
        py.detach(|| unsafe {
            destroy_result.call(&[result as Pointer])?;
            delete.call(&[result as Pointer])
        })
        .map_err(raised)
    }
}

impl TorchRecording {
    fn disable_profiler(&mut self) -> Result<(), Error> {
        let Stage::Stopped(state) = self.stage else { return Ok(()) };
        self.stage = Stage::Gone;
        if let Some(mut state) = state {
            // SAFETY: `push` moves from the `shared_ptr`, which is ours and is not used again.
            unsafe { self.torch.push_state.call(&[place_of(&mut state)]) }?;
        }
        let mut result = 0;
        // SAFETY: it takes nothing, and returns a `unique_ptr`, which is one word.
        unsafe { self.torch.disable_profiler.call(&[place_of(&mut result)]) }?;
        if result != 0 {
            self.stage = Stage::Finalized(result);
        }
        Ok(())
    }

    fn save_result(&self, path: &Path) -> Result<(), Error> {
        let Stage::Finalized(result) = self.stage else { return Err("torch has no trace".into()) };
        let Libtorch { make_string, save_result, destroy_string, .. } = &self.torch;
        let characters = CString::new(path.as_os_str().as_bytes())?;
        let (mut string, mut allocator) = ([0usize; 4], 0u8);
        let string = place_of(&mut string);
        // SAFETY: a `std::string` of either ABI fits in four words, and does not move until it is
        // destroyed. Its allocator is empty. `save` is a method of the result, and takes a string.
        unsafe {
            make_string.call(&[
                string,
                characters.as_ptr() as Pointer,
                place_of(&mut allocator),
            ])?;
            let saved = save_result.call(&[result as Pointer, string]);
            destroy_string.call(&[string]).and(saved)
        }
    }
}

fn place_of<T>(value: &mut T) -> Pointer {
    std::ptr::from_mut(value).cast()
}

fn raised(error: Error) -> PyErr {
    PyRuntimeError::new_err(error.to_string())
}
