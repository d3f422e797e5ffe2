//! Hooks on what torch, NumPy and C++ allocate with. Each passes its call on unchanged.

use std::ffi::{c_int, c_uint, c_void};
use std::mem::transmute;

use dyn_prof_analysis::memory::Kind;

use super::imports::Import;
use super::{checked, tracker};

type Pointer = *mut c_void;

const TORCH: &str = "libc10.so";
const NUMPY: &str = "_multiarray_umath.";
const CPP: &str = "libstdc++.so";

/// A function that is hooked, and its hook.
pub struct Hook(&'static Import, fn() -> usize);

impl Hook {
    /// Says whether it is in place. Its library may not be loaded.
    pub fn install(&self) -> bool {
        // SAFETY: `hook!` gives the hook the signature by which it calls the real function.
        unsafe { self.0.redirect(self.1()) }
    }

    pub fn remove(&self) {
        self.0.restore(self.1());
    }
}

/// `$body` makes the call through `$real`. The signature must be that of the C function.
macro_rules! hook {
    ($library:expr, $name:literal, |$real:ident, $($argument:ident: $kind:ty),*| -> $result:ty $body:block) => {{
        static IMPORT: Import = Import::new($library, $name);
        extern "C" fn hook($($argument: $kind),*) -> $result {
            // SAFETY: the hook is reached only once that is the function's address.
            let $real = unsafe { transmute::<usize, extern "C" fn($($kind),*) -> $result>(IMPORT.real()) };
            $body
        }
        Hook(&IMPORT, || hook as *const () as usize)
    }};
}

/// It serves both the recorder and a capture.
pub static TENSORS: Hook = hook!(TORCH, c"posix_memalign", |real,
                                                            place: *mut Pointer,
                                                            alignment: usize,
                                                            bytes: usize|
 -> c_int {
    let error = real(place, alignment, bytes);
    match error {
        // SAFETY: the call has just written there.
        0 => tracker::tensor_allocated(unsafe { *place }.addr(), bytes),
        libc::ENOMEM => super::failed(bytes),
        _ => {}
    }
    error
});

/// These only look for failures.
pub static ARRAYS: [Hook; 3] = [
    hook!(NUMPY, c"malloc", |real, bytes: usize| -> Pointer { checked(real(bytes), bytes) }),
    hook!(NUMPY, c"calloc", |real, count: usize, each: usize| -> Pointer {
        checked(real(count, each), count.saturating_mul(each))
    }),
    hook!(NUMPY, c"realloc", |real, old: Pointer, bytes: usize| -> Pointer {
        checked(real(old, bytes), bytes)
    }),
];

/// A free is noted before it is made, as another thread may then get the same address.
pub static TENSOR_FREES: Hook = hook!(TORCH, c"free", |real, block: Pointer| -> () {
    tracker::tensor_freed(block.addr());
    real(block)
});

/// Each library's way to free, and to allocate.
pub static OBJECTS: [[Hook; 2]; 2] = [
    [
        hook!(CPP, c"free", |real, block: Pointer| -> () {
            tracker::freed(block.addr());
            real(block)
        }),
        hook!(CPP, c"malloc", |real, bytes: usize| -> Pointer {
            let block = real(bytes);
            tracker::allocated(Kind::NativeObjects, block.addr(), bytes);
            block
        }),
    ],
    // NumPy reports its arrays to `tracemalloc`, whether or not that listens.
    [
        hook!(NUMPY, c"PyTraceMalloc_Untrack", |real, domain: c_uint, at: usize| -> c_int {
            tracker::freed(at);
            real(domain, at)
        }),
        hook!(NUMPY, c"PyTraceMalloc_Track", |real,
                                              domain: c_uint,
                                              at: usize,
                                              bytes: usize|
         -> c_int {
            tracker::allocated(Kind::Arrays, at, bytes);
            real(domain, at, bytes)
        }),
    ],
];
