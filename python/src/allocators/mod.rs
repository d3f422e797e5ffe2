//! Sees what the job allocates, by passing the calls of its allocators through.
//!
//! The recorder looks only at failures, which the job may catch before anything else could tell.
//! A capture of memory notes allocations and frees too, for as long as it lasts.

mod imports;
mod native;
mod python;
mod reserve;
pub mod tracker;

use std::ffi::c_void;

use dyn_prof::embed::recorder;
use dyn_prof_analysis::history::Shortage;
use pyo3::prelude::*;

use self::python::{BUFFERS, Domain, OBJECTS, RAW};

/// Has failures noted in the libraries that are loaded by now.
#[pyfunction]
pub fn follow_failures(py: Python<'_>) {
    Domain::<RAW>::install(py);
    native::ARRAYS.iter().chain([&native::TENSORS]).for_each(|hook| _ = hook.install());
}

/// Has the [`tracker`] told of all that comes and goes. Says whether that takes in torch's tensors.
pub fn track(py: Python<'_>) -> bool {
    Domain::<BUFFERS>::install(py);
    Domain::<OBJECTS>::install(py);
    // Without its frees, all that a library allocates would seem to stay.
    for [free, allocate] in &native::OBJECTS {
        _ = free.install() && allocate.install();
    }
    native::TENSOR_FREES.install() && native::TENSORS.install()
}

/// Says whether Python's hooks had gone, as they do when a `tracemalloc` that came first stops.
pub fn restore_tracking(py: Python<'_>) -> bool {
    Domain::<BUFFERS>::install(py) | Domain::<OBJECTS>::install(py)
}

pub fn untrack(py: Python<'_>) {
    Domain::<BUFFERS>::remove(py);
    Domain::<OBJECTS>::remove(py);
    native::OBJECTS.iter().flatten().chain([&native::TENSOR_FREES]).for_each(native::Hook::remove);
}

/// Gives `block` back, and notes a failure if it is null.
#[inline]
fn checked(block: *mut c_void, bytes: usize) -> *mut c_void {
    if block.is_null() && bytes > 0 {
        failed(bytes);
    }
    block
}

#[cold]
fn failed(bytes: usize) {
    let error = std::io::Error::last_os_error().raw_os_error().unwrap_or(libc::ENOMEM);
    recorder::add_shortage(Shortage { asked_bytes: bytes as u64, ..Shortage::default() });
    // SAFETY: it is this thread's own `errno`, which the caller may yet read.
    unsafe { *libc::__errno_location() = error };
}
