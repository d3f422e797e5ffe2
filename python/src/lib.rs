//! `dyn_prof._native`: the crate's calls, with the GIL released wherever they may wait.

mod allocators;
mod backend;
mod block;
mod callers;
mod capture;
mod collectives;
mod collector;
mod counting;
mod crosscheck;
mod detours;
mod dump;
mod exiting;
mod frames;
mod handlers;
mod handles;
mod inspect;
mod interrupt;
mod libtorch;
mod life;
mod markers;
mod memory;
mod nested;
mod numbers;
mod objects;
mod parking;
mod pause;
mod polling;
mod preemption;
mod recorder;
mod results;
mod signals;
mod spawn;
mod stacks;
mod step;
mod tensor;
mod throttle;
mod updates;
mod watchpoints;

use std::ffi::OsString;
use std::path::PathBuf;

use dyn_prof::Options;
use dyn_prof::embed::{self, Level, Process};
use pyo3::prelude::*;

use crate::backend::PyBackend;

#[pyfunction]
fn init(
    py: Python<'_>,
    path: PathBuf,
    config: Option<PathBuf>,
    backend: Py<PyAny>,
) -> PyResult<bool> {
    join(py, config, backend, |options| Process::current().init(&path, options))
}

/// Gives `join` the options of a Python job. It says whether it has joined.
fn join(
    py: Python<'_>,
    config: Option<PathBuf>,
    backend: Py<PyAny>,
    join: impl FnOnce(Options) -> bool + Send,
) -> PyResult<bool> {
    preemption::prepare(py)?;
    let options = Options::with_runtime(config, PyBackend(backend, stacks::interpreter(py)).into());
    let has_joined = interrupt::released(py, || join(options))?;
    if has_joined && let Err(error) = collector::follow(py) {
        Process::with_journal(|it, _| it.add_unseen(&format!("garbage collections: {error}")));
    }
    Ok(has_joined)
}

#[pyfunction]
fn start(py: Python<'_>, config: Option<PathBuf>) -> PyResult<()> {
    interrupt::released(py, || dyn_prof::start(config.as_deref()))
}

#[pyfunction]
fn set_step(py: Python<'_>, step: u64) -> PyResult<()> {
    interrupt::released(py, || dyn_prof::set_step(step))
}

#[pyfunction]
fn status_json() -> PyResult<String> {
    interrupt::after(serde_json::to_string(&dyn_prof::status()).unwrap_or_else(|_| "{}".to_owned()))
}

#[pyfunction]
fn log_error(text: &Bound<'_, PyAny>) {
    Process::current().log(Level::Error, &markers::text_of(text));
}

#[pyfunction]
fn log_warning(text: &Bound<'_, PyAny>) {
    Process::current().log(Level::Warning, &markers::text_of(text));
}

#[pyfunction]
fn is_dying() -> bool {
    embed::is_dying()
}

#[pyfunction]
fn stderr_is_usable() -> bool {
    embed::stderr_is_usable()
}

#[pyfunction]
fn run_command(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
    py.detach(|| dyn_prof_tools::run_with(arguments, Some(&crosscheck::TorchEngine)))
}

#[pymodule]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use super::{
        allocators::follow_failures,
        block::{Block, begin_block},
        capture::PyCapture,
        collectives::{wrap_group_call, wrap_handle_call},
        counting::{end_request, intercept_step, is_own_thread, is_step_asked_for, warn_of_step},
        crosscheck::{CheckRecorder, OpenCall},
        dump::{DumpEntry, DumpRecorder},
        exiting::{exit_finally_with, interrupt_main, reserve_signal},
        init,
        inspect::instances_of,
        interrupt::{is_from_signal_handler, raise_later},
        is_dying,
        libtorch::{Allocations, Libtorch, OperatorCounter, ThreadAllocations, TorchRecording},
        life::{end_captures, join_early, note_exception, note_exit, shutdown},
        log_error, log_warning,
        markers::{begin_range, end_range, mark},
        memory::MemoryRecorder,
        nested::find_tensors,
        numbers::{add_number, log_numbers, log_trainers_numbers, warn_of_number},
        pause::{hold, is_sought},
        polling::{
            CallAfterFree, begin_capture_again, call_on_main_thread, poll_capture,
            poll_capture_or_raise, watch_from_here,
        },
        preemption::{os_exit, wait_for_death},
        recorder::{
            add_compilation, add_device_memory, add_device_shortage, add_unseen, is_recording,
            reason_of_guard, set_gpu,
        },
        results::{captures_json, find_job},
        run_command, set_step,
        spawn::run_program,
        start, status_json, stderr_is_usable,
        step::counted_step,
        tensor::public::measure_tensors,
        updates::Updates,
        watchpoints::{Observer, add_watchpoints, hits_json, remove_watchpoints},
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pymodule_init]
    fn add_step(module: &Bound<'_, PyModule>) -> PyResult<()> {
        module.add("step", super::step::function(module)?)
    }
}
