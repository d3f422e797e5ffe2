//! What `dyn_prof._recorder` needs to tell the recorder of compilations and devices.

use std::time::Duration;

use dyn_prof::embed::{Process, recorder};
use dyn_prof_analysis::history::{Measure, Shortage};
use pyo3::prelude::*;

use crate::backend::attached;
use crate::detours::Detour;
use crate::frames::Frames;

/// Has the frameworks report, if the recorder has asked for that.
///
/// The job's own thread does it, as its step ends: that has the GIL already, and only it knows
/// whether a call of CUDA would void a graph. An interrupt is kept for the step to raise.
pub fn report_if_asked() {
    if Detour::Report.take() && is_recording() {
        let _ = attached(|py| py.import("dyn_prof._recorder")?.call_method0("report").map(drop));
    }
}

#[pyfunction]
pub fn is_recording() -> bool {
    Process::with_journal(|journal, _| journal.is_on()).unwrap_or(false)
}

#[pyfunction]
pub fn add_unseen(text: &str) {
    Process::with_journal(|journal, _| journal.add_unseen(text));
}

/// `reason` is stored as it is, so it must hold nothing of the job's.
#[pyfunction]
pub fn add_compilation(function: &str, reason: Option<String>, seconds: f64, seconds_ago: f64) {
    let [took, ago] =
        [seconds, seconds_ago].map(|it| Duration::try_from_secs_f64(it).unwrap_or_default());
    recorder::add_compilation(recorder::function_of_frame(function), reason, took, ago);
}

#[pyfunction]
pub fn reason_of_guard(failure: &Bound<'_, PyAny>) -> String {
    recorder::reason_of_guard(&crate::markers::text_of(failure))
}

#[pyfunction]
pub fn add_device_memory(allocated: u64, reserved: u64, total: u64, new_retries: u64) {
    Process::with_journal(|journal, _| {
        journal.add_usage(Measure::DeviceAllocatedBytes, allocated);
        journal.add_usage(Measure::DeviceReservedBytes, reserved);
        journal.add_usage(Measure::DeviceTotalBytes, total);
        journal.add_usage(Measure::DeviceAllocRetries, new_retries);
    });
}

#[pyfunction]
pub fn add_device_shortage(
    asked_bytes: u64,
    held_bytes: u64,
    reserved: u64,
    free: u64,
    frames: Frames<'_>,
) {
    let (reserved_bytes, free_bytes) = (Some(reserved), Some(free));
    let frames = frames.into();
    recorder::add_shortage(Shortage {
        asked_bytes,
        held_bytes,
        reserved_bytes,
        free_bytes,
        frames,
    });
}

#[pyfunction]
pub fn set_gpu(uuid: String, is_only: bool) {
    Process::with_journal(|journal, _| journal.set_gpu(uuid, is_only));
}
