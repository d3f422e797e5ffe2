//! The landmarks of this process's interpreter, from which its stacks are read.

use std::ffi::CStr;

use dyn_prof_stacks::Interpreter;
use pyo3::prelude::*;

pub fn interpreter(py: Python<'_>) -> Interpreter {
    let (version, runtime) = (py.version_info(), symbol(c"_PyRuntime"));
    Interpreter {
        version: (version.major, version.minor),
        // SAFETY: it needs only an attached thread, which `py` proves.
        state: unsafe { pyo3::ffi::PyInterpreterState_Get() } as u64,
        runtime,
        runtime_bytes: size_of_symbol(runtime),
        code_type: symbol(c"PyCode_Type"),
    }
}

/// The address of something outside the stable ABI, or 0. Linking to it could fail the import.
pub fn symbol(name: &CStr) -> u64 {
    // SAFETY: the name ends in a NUL, and the result is used only as a number.
    unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) as u64 }
}

/// The size of the symbol at `address`, or 0.
#[cfg(target_env = "gnu")]
fn size_of_symbol(address: u64) -> u64 {
    const RTLD_DL_SYMENT: libc::c_int = 1;
    let mut entry: *const libc::Elf64_Sym = std::ptr::null();
    // SAFETY: all zeros is a valid `Dl_info`, and with that flag the call sets `entry` to null or
    // to an entry of a loaded object's table. Only 64-bit builds get a reader, or look at it.
    unsafe {
        let mut info = std::mem::zeroed();
        libc::dladdr1(address as _, &mut info, (&raw mut entry).cast(), RTLD_DL_SYMENT);
        entry.as_ref().filter(|_| cfg!(target_pointer_width = "64")).map_or(0, |it| it.st_size)
    }
}

#[cfg(not(target_env = "gnu"))]
fn size_of_symbol(_: u64) -> u64 {
    0
}
