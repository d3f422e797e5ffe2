//! The mapping of a segment, and with it all the `unsafe` that shared memory needs.
//!
//! Invariants:
//! 1. A [`Mapping`] covers a whole, page-aligned [`Layout`] for as long as it lives.
//! 2. A `Layout` is atomics only, so no bytes are invalid and no other process can cause a data race.
//! 3. If the file is cut short under us, the SIGBUS handler puts private zeroed pages in place of
//!    the mapping, which keeps invariant 1. The job goes on, cut off from its host's other ranks.

use std::io;
use std::ops::Deref;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};

use libc::{c_int, c_void, siginfo_t};
use shared_memory::{Shmem, ShmemConf};

use super::layout::Layout;

/// The size of a segment's file.
pub const BYTES: usize = size_of::<Layout>();

pub struct Mapping {
    memory: Shmem,
    guard: &'static Guard,
}

// SAFETY: `Shmem` is a pointer and a descriptor, neither tied to a thread, and all access through
// the pointer is atomic (invariant 2).
unsafe impl Send for Mapping {}
// SAFETY: as for `Send`.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Maps the segment `name`. It is only ever opened here, so `shared_memory` never owns it and
    /// never unlinks it.
    pub fn open(name: &str) -> io::Result<Self> {
        let memory = ShmemConf::new().os_id(format!("/{name}")).open().map_err(io::Error::other)?;
        if memory.len() != BYTES {
            return Err(io::Error::other("it has the wrong size"));
        }
        install_handler();
        let start = memory.as_ptr() as usize;
        let claims =
            |guard: &&Guard| guard.start.compare_exchange(0, start, AcqRel, Acquire).is_ok();
        let guard = GUARDS.iter().find(claims).ok_or(io::Error::other("too many are open"))?;
        guard.tripped.store(false, Release);
        Ok(Self { memory, guard })
    }

    /// Whether the memory is no longer shared (invariant 3).
    pub fn is_private(&self) -> bool {
        self.guard.tripped.load(Acquire)
    }
}

impl Deref for Mapping {
    type Target = Layout;

    #[inline]
    fn deref(&self) -> &Layout {
        // SAFETY: invariants 1 and 2, and the reference cannot outlive `self`.
        unsafe { &*self.memory.as_ptr().cast() }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        self.guard.start.store(0, Release);
    }
}

/// Tells the handler of one mapping.
struct Guard {
    start: AtomicUsize,
    tripped: AtomicBool,
}

static GUARDS: [Guard; 512] =
    [const { Guard { start: AtomicUsize::new(0), tripped: AtomicBool::new(false) } }; 512];
static PREVIOUS_HANDLER: AtomicPtr<libc::sigaction> = AtomicPtr::new(null_mut());

fn install_handler() {
    static INSTALLED: AtomicBool = AtomicBool::new(false);
    if INSTALLED.swap(true, AcqRel) {
        return;
    }
    // SAFETY: all zeros is a valid `sigaction`, both pointers are to live ones, and `on_bus_error`
    // has the signature that SA_SIGINFO promises. The leaked one is published before it is needed.
    unsafe {
        let previous = Box::into_raw(Box::new(std::mem::zeroed()));
        libc::sigaction(libc::SIGBUS, null_mut(), previous);
        PREVIOUS_HANDLER.store(previous, Release);
        let mut ours: libc::sigaction = std::mem::zeroed();
        ours.sa_sigaction = on_bus_error as *const () as usize;
        ours.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        libc::sigaction(libc::SIGBUS, &ours, null_mut());
    }
}

extern "C" fn on_bus_error(signal: c_int, info: *mut siginfo_t, _context: *mut c_void) {
    // SAFETY: the kernel passes a valid `info`. The address means something only for a fault.
    let (is_fault, address) = unsafe { ((*info).si_code > 0, (*info).si_addr() as usize) };
    for guard in &GUARDS {
        let start = guard.start.load(Acquire);
        if is_fault && start != 0 && address.wrapping_sub(start) < BYTES {
            let access = libc::PROT_READ | libc::PROT_WRITE;
            let flags = libc::MAP_FIXED | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
            // SAFETY: the range is one of our mappings, alive since a thread is inside it, and
            // zeros are a valid `Layout`. `mmap` is a bare system call, so a handler may make it.
            let mapped = unsafe { libc::mmap(start as *mut c_void, BYTES, access, flags, -1, 0) };
            if mapped != libc::MAP_FAILED {
                guard.tripped.store(true, Release);
                return;
            }
        }
    }
    // Not ours: step aside. A fault happens again on return, and a sent signal is sent again.
    // SAFETY: both calls are async-signal-safe, and the action was stored before we were installed.
    unsafe {
        libc::sigaction(signal, PREVIOUS_HANDLER.load(Acquire), null_mut());
        if !is_fault {
            libc::raise(signal);
        }
    }
}
