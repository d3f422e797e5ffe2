//! The C++ functions that torch exports, found by name and called so that none can end the process.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::null_mut;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use dyn_prof::Error;

pub type Pointer = *mut c_void;

unsafe extern "C" {
    fn dyn_prof_catch(
        runtime: *const [usize; 4],
        function: usize,
        first: Pointer,
        second: Pointer,
        third: Pointer,
    ) -> *const c_char;
    #[cfg(target_env = "gnu")]
    fn on_exit(handler: extern "C" fn(c_int, Pointer), argument: Pointer) -> c_int;
}

static CALLS_UNDER_WAY: AtomicUsize = AtomicUsize::new(0);

/// If a call is under way, keeps `exit` from destroying what that uses, which would be a crash.
pub fn protect_from_exit() {
    extern "C" fn leave(status: c_int, _: Pointer) {
        if CALLS_UNDER_WAY.load(SeqCst) > 0 {
            // SAFETY: null stands for all streams.
            unsafe {
                libc::fflush(null_mut());
                libc::_exit(status);
            }
        }
    }
    #[cfg(target_env = "gnu")]
    if CALLS_UNDER_WAY.load(SeqCst) > 0 {
        // SAFETY: the handler takes no data. As the latest, it runs before any destructor.
        unsafe { on_exit(leave, null_mut()) };
    }
}

/// A library that is loaded, with all that it depends on. It is never unloaded.
pub struct Library(Pointer);

/// A function whose arguments are all pointers or integers, as the x86-64 ABI passes them: first
/// the place for a returned object, then `this`, then the rest.
#[derive(Clone, Copy)]
pub struct Function {
    pub address: usize,
    /// `Runtime` of `catch.cpp`.
    runtime: [usize; 4],
}

impl Library {
    pub fn loaded(path: &Path) -> Result<Self, Error> {
        if !cfg!(target_arch = "x86_64") {
            return Err("its functions have been called only on x86-64".into());
        }
        let name = CString::new(path.as_os_str().as_bytes())?;
        // SAFETY: the name ends in a NUL, and `RTLD_NOLOAD` runs no code of the library.
        let handle = unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
        if handle.is_null() {
            return Err(format!("{} is not loaded", path.display()).into());
        }
        Ok(Self(handle))
    }

    pub fn function(&self, name: &str) -> Result<Function, Error> {
        let runtime = [
            self.address("__gxx_personality_v0")?,
            self.address("__cxa_begin_catch")?,
            self.address("__cxa_end_catch")?,
            self.address("__cxa_current_exception_type")?,
        ];
        Ok(Function { address: self.address(name)?, runtime })
    }

    pub fn address(&self, name: &str) -> Result<usize, Error> {
        let symbol = CString::new(name)?;
        // SAFETY: the handle is open, and the name ends in a NUL.
        let address = unsafe { libc::dlsym(self.0, symbol.as_ptr()) } as usize;
        if address == 0 { Err(format!("it does not export {name}").into()) } else { Ok(address) }
    }
}

impl Function {
    /// # Safety
    ///
    /// `arguments` must be what the function takes, and there may be three at most.
    pub unsafe fn call(&self, arguments: &[Pointer]) -> Result<(), Error> {
        let [first, second, third] = [0, 1, 2].map(|at| *arguments.get(at).unwrap_or(&null_mut()));
        CALLS_UNDER_WAY.fetch_add(1, SeqCst);
        // SAFETY: the caller vouches for the arguments, and registers that a function does not
        // expect are ignored. No exception gets past `dyn_prof_catch`.
        let thrown = unsafe { dyn_prof_catch(&self.runtime, self.address, first, second, third) };
        CALLS_UNDER_WAY.fetch_sub(1, SeqCst);
        if thrown.is_null() {
            return Ok(());
        }
        // SAFETY: a type's name is a constant that ends in a NUL.
        let name = unsafe { CStr::from_ptr(thrown) }.to_string_lossy();
        Err(format!("torch threw a C++ exception, of the type {name}").into())
    }
}
