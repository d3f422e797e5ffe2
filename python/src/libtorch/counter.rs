//! An estimate of how many operators run, which bounds what torch's profiler can have recorded.
//!
//! The process's growth alone cannot tell a recording from the job's own tensors.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::library::{Function, Pointer};

const ONE_IN: u64 = 64;

static OPERATORS: AtomicU64 = AtomicU64::new(0);

/// `at::RecordFunctionCallback`.
#[repr(C)]
struct Callback {
    start: unsafe extern "C" fn(*mut usize, Pointer) -> *mut usize,
    end: usize,
    sampling_probability: f64,
    /// The scopes that every release has, from operators to `record_function`.
    scopes: [bool; 8],
    /// Later scopes, the flags that ask for arguments and results, and padding.
    rest: [bool; 24],
}

/// Counts on all threads until it is dropped.
pub struct Counter {
    handle: u64,
    remove_callback: Function,
}

impl Counter {
    /// # Safety
    ///
    /// The functions must be `at::addGlobalCallback` and `at::removeCallback`.
    pub unsafe fn start(add_callback: Function, remove_callback: Function) -> Self {
        /// It returns an empty `unique_ptr`, in the place that its first argument gives.
        unsafe extern "C" fn count(context: *mut usize, _operator: Pointer) -> *mut usize {
            OPERATORS.fetch_add(ONE_IN, Relaxed);
            // SAFETY: the ABI has the caller provide that place.
            unsafe { context.write(0) };
            context
        }
        OPERATORS.store(0, Relaxed);
        let (sampling_probability, scopes, rest) = (1.0 / ONE_IN as f64, [true; 8], [false; 24]);
        let callback = Callback { start: count, end: 0, sampling_probability, scopes, rest };
        // SAFETY: that is its signature. The struct is passed on the stack, where bytes beyond
        // torch's own are ignored. It only appends to a list, and throws nothing.
        let handle = unsafe {
            std::mem::transmute::<usize, extern "C" fn(Callback) -> u64>(add_callback.address)(
                callback,
            )
        };
        Self { handle, remove_callback }
    }

    /// Since the latest counter started.
    pub fn operators() -> u64 {
        OPERATORS.load(Relaxed)
    }
}

impl Drop for Counter {
    fn drop(&mut self) {
        // SAFETY: it takes the handle, on any thread.
        let _ = unsafe { self.remove_callback.call(&[self.handle as Pointer]) };
    }
}
