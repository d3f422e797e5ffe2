//! Where each version of CPython keeps what a stack is made of, as offsets in bytes.
//!
//! Those for 3.10 to 3.12 are `offsetof` on their headers. Later versions publish most of theirs.

use crate::memory::{Address, Memory};

/// `PyThreadState` begins alike in all versions.
pub const THREAD_PREVIOUS: u64 = 0;
pub const THREAD_NEXT: u64 = 8;
pub const THREAD_INTERPRETER: u64 = 16;
/// So do objects, `bytes` and `str`.
pub const OBJECT_TYPE: u64 = 8;
pub const OBJECT_LENGTH: u64 = 16;
pub const BYTES_DATA: u64 = 32;
pub const STR_STATE: u64 = 32;

#[derive(Debug, Clone, Copy)]
pub struct Layout {
    /// In the interpreter: its newest thread.
    pub threads: u64,
    pub thread_ident: u64,
    pub thread_frame: u64,
    /// Set if `thread_frame` leads to a `_PyCFrame`, which has the frame at this offset.
    pub c_frame: Option<u64>,
    pub frame_caller: u64,
    pub frame_code: u64,
    pub frame_position: u64,
    /// Set if the interpreter puts frames of its own on a stack.
    pub frame_owner: Option<u64>,
    pub code_flags: u64,
    pub code_file: u64,
    pub code_name: u64,
    pub code_first_line: u64,
    pub code_lines: u64,
    /// Set if `frame_position` is a pointer to there or beyond. Otherwise it is an index.
    pub code_instructions: Option<u64>,
    /// Where the characters of a `str` are, if all are ASCII and if not.
    pub str_data: (u64, u64),
}

const PYTHON_3_10: Layout = Layout {
    threads: 8,
    thread_ident: 176,
    thread_frame: 24,
    c_frame: None,
    frame_caller: 24,
    frame_code: 32,
    frame_position: 96,
    frame_owner: None,
    code_flags: 36,
    code_file: 104,
    code_name: 112,
    code_first_line: 40,
    code_lines: 120,
    code_instructions: None,
    str_data: (48, 72),
};

const PYTHON_3_11: Layout = Layout {
    threads: 16,
    thread_ident: 152,
    thread_frame: 56,
    c_frame: Some(8),
    frame_caller: 48,
    frame_code: 32,
    frame_position: 56,
    frame_owner: None,
    code_flags: 48,
    code_file: 112,
    code_name: 128,
    code_first_line: 72,
    code_lines: 136,
    code_instructions: Some(184),
    str_data: (48, 72),
};

const PYTHON_3_12: Layout = Layout {
    threads: 72,
    thread_ident: 136,
    thread_frame: 56,
    c_frame: Some(0),
    frame_caller: 8,
    frame_code: 0,
    frame_position: 56,
    frame_owner: Some(70),
    code_flags: 48,
    code_file: 112,
    code_name: 128,
    code_first_line: 68,
    code_lines: 136,
    code_instructions: Some(192),
    str_data: (40, 56),
};

/// The main interpreter's state, which `_PyRuntime` lists right after the newest one's.
pub fn main_interpreter(version: (u8, u8), runtime: Address, memory: &Memory) -> Option<Address> {
    let newest = match version {
        (3, 10) => 32,
        (3, 11 | 12) => 40,
        _ => memory.word(runtime, 5 * 8)?,
    };
    memory.word(runtime, newest.checked_add(8)?)
}

pub fn is_free_threaded(runtime: Address, memory: &Memory) -> bool {
    is_published(runtime, memory) && memory.word(runtime, 2 * 8) != Some(0)
}

fn is_published(runtime: Address, memory: &Memory) -> bool {
    memory.array(runtime, 0) == Some(*b"xdebugpy")
}

impl Layout {
    /// The layout of CPython `version`, whose `_PyRuntime` is at `runtime`, if it is a known one.
    pub fn of(version: (u8, u8), runtime: Address, memory: &Memory) -> Option<Self> {
        match version {
            (3, 10) => Some(PYTHON_3_10),
            (3, 11) => Some(PYTHON_3_11),
            (3, 12) => Some(PYTHON_3_12),
            (3, 13) => Self::published(runtime, memory, [6, 19, 24, 28, 34]),
            (3, 14) => Self::published(runtime, memory, [6, 22, 27, 31, 39]),
            (3, 15) => Self::published(runtime, memory, [6, 22, 30, 39, 47]),
            _ => None,
        }
    }

    /// Reads `_Py_DebugOffsets`: a table of words, in which each struct's part starts at `parts`.
    /// The thread's id has moved within its part, so it is listed too.
    fn published(table: Address, memory: &Memory, parts: [u64; 5]) -> Option<Self> {
        let [interpreter, thread, thread_ident, frame, code] = parts;
        let entry = |index: u64| memory.word(table, index * 8);
        if !is_published(table, memory) {
            return None;
        }
        Some(Self {
            threads: entry(interpreter + 3)?,
            thread_ident: entry(thread_ident)?,
            thread_frame: entry(thread + 4)?,
            c_frame: None,
            frame_caller: entry(frame + 1)?,
            frame_code: entry(frame + 2)?,
            frame_position: entry(frame + 3)?,
            frame_owner: Some(entry(frame + 5)?),
            code_flags: PYTHON_3_12.code_flags,
            code_file: entry(code + 1)?,
            code_name: entry(code + 3)?,
            code_first_line: entry(code + 5)?,
            code_lines: entry(code + 4)?,
            code_instructions: Some(entry(code + 9)?),
            str_data: PYTHON_3_12.str_data,
        })
    }
}
