//! Hooks on Python's own allocators, through `PyMem_SetAllocator`.
//!
//! `tracemalloc` is not used: it takes the GIL in the raw allocator, and before Python 3.12.9 a
//! thread that waits for it there crashes when tracing stops.

use std::ffi::{c_int, c_void};
use std::mem::transmute;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr};

use dyn_prof_analysis::memory::Kind;
use pyo3::Python;

use super::{checked, tracker};
use crate::stacks::symbol;

type Pointer = *mut c_void;

/// Where every large request ends, and any for which the others have no room.
pub const RAW: usize = 0;
pub const BUFFERS: usize = 1;
pub const OBJECTS: usize = 2;

/// A request for no elements of this size, plus its domain, asks whether a hook is still in the chain.
const PROBE: usize = 0x0d19_940f;
static WAS_PROBED: AtomicBool = AtomicBool::new(false);
/// What each domain's hook passes its calls on to. None is ever freed.
static NEXT: [AtomicPtr<Allocator>; 3] = [const { AtomicPtr::new(std::ptr::null_mut()) }; 3];

/// `PyMemAllocatorEx`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Allocator {
    context: Pointer,
    malloc: extern "C" fn(Pointer, usize) -> Pointer,
    calloc: extern "C" fn(Pointer, usize, usize) -> Pointer,
    realloc: extern "C" fn(Pointer, Pointer, usize) -> Pointer,
    free: extern "C" fn(Pointer, Pointer),
}

pub struct Domain<const DOMAIN: usize>;

impl<const DOMAIN: usize> Domain<DOMAIN> {
    /// Says whether the hook had to be put in. The job's `tracemalloc` may come before it or after.
    pub fn install(_: Python<'_>) -> bool {
        let Some(present) = Self::present() else { return false };
        WAS_PROBED.store(false, Relaxed);
        (present.free)(present.context, (present.calloc)(present.context, 0, PROBE + DOMAIN));
        let is_absent = !WAS_PROBED.load(Relaxed);
        if is_absent {
            NEXT[DOMAIN].store(Box::leak(Box::new(present)), Release);
            // With the same context, a thread without the GIL may see any mix of the two.
            let (malloc, calloc, realloc, free) =
                (Self::malloc, Self::calloc, Self::realloc, Self::free);
            Self::call(
                c"PyMem_SetAllocator",
                &mut Allocator { malloc, calloc, realloc, free, ..present },
            );
        }
        is_absent
    }

    /// One that another hook has been put over stays, and only passes calls on.
    pub fn remove(_: Python<'_>) {
        let ours: extern "C" fn(Pointer, usize) -> Pointer = Self::malloc;
        if Self::present().is_some_and(|it| std::ptr::fn_addr_eq(it.malloc, ours)) {
            Self::call(c"PyMem_SetAllocator", &mut { *Self::next() });
        }
    }

    fn present() -> Option<Allocator> {
        let mut present = std::mem::MaybeUninit::uninit();
        // SAFETY: if the call is made, it fills in every field.
        Self::call(c"PyMem_GetAllocator", present.as_mut_ptr())
            .then(|| unsafe { present.assume_init() })
    }

    /// Both are outside the stable ABI, so they are looked up.
    fn call(name: &std::ffi::CStr, allocator: *mut Allocator) -> bool {
        // SAFETY: that is the signature of both, and a null address is `None`.
        let function = unsafe {
            transmute::<usize, Option<extern "C" fn(c_int, *mut Allocator)>>(symbol(name) as usize)
        };
        function.map(|it| it(DOMAIN as c_int, allocator)).is_some()
    }

    fn next() -> &'static Allocator {
        // SAFETY: it is set before the hook is installed, and is never freed.
        unsafe { &*NEXT[DOMAIN].load(Acquire) }
    }

    fn allocated(block: Pointer, bytes: usize) -> Pointer {
        if DOMAIN == RAW {
            return checked(block, bytes);
        }
        tracker::allocated(Kind::PythonObjects, block.addr(), bytes);
        block
    }

    extern "C" fn malloc(context: Pointer, bytes: usize) -> Pointer {
        Self::allocated((Self::next().malloc)(context, bytes), bytes)
    }

    extern "C" fn calloc(context: Pointer, count: usize, each: usize) -> Pointer {
        if (count, each) == (0, PROBE + DOMAIN) {
            WAS_PROBED.store(true, Relaxed);
        }
        Self::allocated((Self::next().calloc)(context, count, each), count.saturating_mul(each))
    }

    extern "C" fn realloc(context: Pointer, old: Pointer, bytes: usize) -> Pointer {
        if DOMAIN != RAW {
            tracker::freed(old.addr());
        }
        Self::allocated((Self::next().realloc)(context, old, bytes), bytes)
    }

    extern "C" fn free(context: Pointer, block: Pointer) {
        if DOMAIN != RAW {
            tracker::freed(block.addr());
        }
        (Self::next().free)(context, block);
    }
}
