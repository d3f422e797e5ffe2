//! The landmarks that a reading starts from.

use crate::layout::{self, Layout};
use crate::memory::{Address, Memory};
use crate::symbols;
use crate::unreadable::Unreadable;

#[derive(Debug, Clone, Copy)]
pub struct Interpreter {
    pub version: (u8, u8),
    /// Its `PyInterpreterState`.
    pub state: Address,
    /// `_PyRuntime`, and its size if that is known.
    pub runtime: Address,
    pub runtime_bytes: u64,
    /// `PyCode_Type`.
    pub code_type: Address,
}

impl Interpreter {
    /// The main one of the process `pid`, whose memory that is.
    pub(crate) fn find(pid: u32, memory: &Memory) -> Result<Self, Unreadable> {
        let names = ["PyCode_Type", "_PyRuntime", "Py_Version", "Py_Is"];
        let [code_type, runtime, version, new_in_3_10] = symbols::find(pid, names)?;
        let code_type = code_type.ok_or(Unreadable::NotPython)?.address;
        let runtime = new_in_3_10.and(runtime).ok_or(Unreadable::TooOld)?;
        // It is `PY_VERSION_HEX`, and new in 3.11.
        let version = match version {
            Some(it) => memory.int(it.address, 0).ok_or(Unreadable::Gone)?.to_be_bytes(),
            None => [3, 10, 0, 0],
        };
        let version = (version[0], version[1]);
        let state = layout::main_interpreter(version, runtime.address, memory);
        Ok(Self {
            version,
            state: state.filter(|&it| it != 0).ok_or(Unreadable::NotRunning)?,
            runtime: runtime.address,
            runtime_bytes: runtime.bytes,
            code_type,
        })
    }

    pub(crate) fn layout(&self, memory: &Memory) -> Result<Layout, Unreadable> {
        if layout::is_free_threaded(self.runtime, memory) {
            return Err(Unreadable::FreeThreaded(self.version));
        }
        let is_usual_build =
            cfg!(all(target_pointer_width = "64", target_endian = "little")) && self.code_type != 0;
        let layout = Layout::of(self.version, self.runtime, memory).filter(|_| is_usual_build);
        layout.ok_or(Unreadable::UnknownBuild(self.version))
    }
}
