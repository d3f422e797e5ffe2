//! The stacks of this process's Python threads, read without the GIL and without stopping any.
//!
//! No pointer of the interpreter's is ever followed directly: see [`memory`].

mod layout;
mod lines;
mod memory;
mod reader;

use std::ffi::CStr;

use dyn_prof::Error;
use pyo3::prelude::*;

use self::layout::Layout;
use self::memory::{Address, Memory};
use self::reader::Reader;

/// The landmarks that a reading starts from.
#[derive(Clone, Copy)]
pub struct Interpreter {
    version: (u8, u8),
    state: Address,
    runtime: Address,
    runtime_bytes: u64,
    code_type: Address,
}

impl Interpreter {
    pub fn current(py: Python<'_>) -> Self {
        let (version, runtime) = (py.version_info(), symbol(c"_PyRuntime"));
        Self {
            version: (version.major, version.minor),
            // SAFETY: it needs only an attached thread, which `py` proves.
            state: unsafe { pyo3::ffi::PyInterpreterState_Get() } as Address,
            runtime,
            runtime_bytes: size_of_symbol(runtime),
            code_type: symbol(c"PyCode_Type"),
        }
    }

    pub fn reader(self) -> Result<Reader, Error> {
        let memory = Memory::open().map_err(|error| {
            format!("cannot open /proc/self/mem: {error}; mount /proc, and keep the job dumpable")
        })?;
        let is_usual_build =
            cfg!(all(target_pointer_width = "64", target_endian = "little")) && self.code_type != 0;
        let layout = Layout::of(self.version, self.runtime, &memory).filter(|_| is_usual_build);
        let layout = layout.ok_or_else(|| {
            let (major, minor) = self.version;
            format!(
                "cannot read the stacks of this Python {major}.{minor}; \
                 use a usual build of CPython 3.10 to 3.15, or a newer dyn_prof"
            )
        })?;
        Ok(Reader::new(self, layout, memory))
    }
}

/// The address of something outside the stable ABI, or 0. Linking to it could fail the import.
fn symbol(name: &CStr) -> Address {
    // SAFETY: the name ends in a NUL, and the result is used only as a number.
    unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) as Address }
}

/// The size of the symbol at `address`, or 0.
#[cfg(target_env = "gnu")]
fn size_of_symbol(address: Address) -> u64 {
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
fn size_of_symbol(_: Address) -> u64 {
    0
}
