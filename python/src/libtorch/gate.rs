//! Stops the reports of allocations to a profiler, on all threads at once.
//!
//! A recording must not grow while it is finished, and only a thread itself can stop reporting to it.
//! Allocators make their reports through virtual methods of the profiler's state, so this overrides
//! those, as a subclass would.

use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{PoisonError, RwLock};

/// `MemoryReportingInfoBase` and `ProfilerStateBase` give its order, and the Itanium ABI its form.
/// `KinetoThreadLocalState` adds no method.
#[repr(C)]
#[derive(Clone, Copy)]
struct VirtualTable {
    offset_and_type: [usize; 2],
    destructors: [usize; 2],
    report_usage: unsafe extern "C-unwind" fn(State, usize, i64, usize, usize, Device),
    report_out_of_memory: unsafe extern "C-unwind" fn(State, i64, usize, usize, Device),
    is_enabled: unsafe extern "C-unwind" fn(State) -> bool,
    profiler_type: usize,
}

/// How far into its table an object points.
const ADDRESS_POINT: usize = std::mem::offset_of!(VirtualTable, destructors);

/// A `KinetoThreadLocalState`, whose first word points into its table.
pub type State = *const AtomicPtr<u8>;

/// A `c10::Device`.
#[repr(C)]
struct Device([i8; 2]);

#[repr(C)]
pub struct Gate {
    /// First, so that a state leads to its gate.
    table: VirtualTable,
    original: VirtualTable,
    /// Each report holds it for reading.
    is_open: RwLock<bool>,
}

impl Gate {
    /// Puts an open gate before `state`. It is never freed, since any thread may be the state's last.
    ///
    /// # Safety
    ///
    /// `state` must be alive and of a tested release, and no thread may report to it yet.
    pub unsafe fn install(state: State) -> &'static Self {
        // SAFETY: the caller vouches for the state, and so for its table.
        let (pointer, original) = unsafe { (&*state, *table_of(state)) };
        let table = VirtualTable { report_usage, report_out_of_memory, is_enabled, ..original };
        let gate: &Self = Box::leak(Box::new(Self { table, original, is_open: RwLock::new(true) }));
        let table = std::ptr::from_ref(gate).cast::<u8>().cast_mut();
        pointer.store(table.wrapping_byte_add(ADDRESS_POINT), Release);
        gate
    }

    /// Returns once the reports under way are over. Those wait for nothing, and not for the GIL.
    pub fn close(&self) {
        *self.is_open.write().unwrap_or_else(PoisonError::into_inner) = false;
    }

    pub fn is_open(&self) -> bool {
        self.pass(|_| ()).is_some()
    }

    /// Never waits: a writer is closing it, and in a forked child would never be done.
    fn pass<T>(&self, report: impl FnOnce(&VirtualTable) -> T) -> Option<T> {
        let is_open = self.is_open.try_read().ok()?;
        is_open.then(|| report(&self.original))
    }
}

/// # Safety
///
/// `state` must be alive.
unsafe fn table_of(state: State) -> *const VirtualTable {
    // SAFETY: the caller vouches for that.
    unsafe { &*state }.load(Acquire).wrapping_byte_sub(ADDRESS_POINT).cast()
}

/// # Safety
///
/// `state` must be alive, and have a gate.
unsafe fn gate_of(state: State) -> &'static Gate {
    // SAFETY: its table is then the first field of a gate, which is never freed.
    unsafe { &*table_of(state).cast() }
}

unsafe extern "C-unwind" fn report_usage(
    state: State,
    address: usize,
    size: i64,
    allocated: usize,
    reserved: usize,
    device: Device,
) {
    // SAFETY: torch found this through the state's gate, and the original gets the same arguments.
    unsafe {
        gate_of(state)
            .pass(|it| (it.report_usage)(state, address, size, allocated, reserved, device))
    };
}

unsafe extern "C-unwind" fn report_out_of_memory(
    state: State,
    size: i64,
    allocated: usize,
    reserved: usize,
    device: Device,
) {
    // SAFETY: as in `report_usage`.
    unsafe {
        gate_of(state)
            .pass(|it| (it.report_out_of_memory)(state, size, allocated, reserved, device))
    };
}

unsafe extern "C-unwind" fn is_enabled(state: State) -> bool {
    // SAFETY: as in `report_usage`.
    unsafe { gate_of(state).pass(|it| (it.is_enabled)(state)) }.unwrap_or(false)
}
