//! The walk from an interpreter to its threads, their frames and their code.
//!
//! The interpreter runs on meanwhile, so any pointer may be stale. Each step checks what it finds
//! and gives `None` if that makes no sense, every loop is bounded, and a failed walk is repeated.

use std::cell::RefCell;
use std::collections::HashMap;

use dyn_prof_protocol::stacks::{Frame, Stack, Thread};

use crate::interpreter::Interpreter;
use crate::layout::{self, Layout};
use crate::lines;
use crate::memory::{Address, Fields, Memory, Page};
use crate::unreadable::Unreadable;

const ATTEMPTS: usize = 100;
const SAMPLE_ATTEMPTS: usize = 3;
const MAX_THREADS: usize = 10_000;
/// Deeper than Python's default limit on recursion.
const MAX_FRAMES: usize = 1024;
const MAX_KNOWN_FRAMES: usize = 4096;
/// These hold every field that is read, in each version's frames and code objects.
const FRAME_BYTES: usize = 104;
const CODE_BYTES: usize = 160;
const MAX_CHARACTERS: u64 = 1024;
const MAX_TABLE_BYTES: u64 = 4 << 20;
/// From this owner up, a frame is the interpreter's own, and stands for no call.
const OWNED_BY_INTERPRETER: u8 = 3;
/// The flags of a generator, a coroutine and an asynchronous generator.
const RESUMABLE: i32 = 0x20 | 0x80 | 0x200;
/// The "file" of the frame that Python 3.13 and later put under a specialised constructor call.
const CONSTRUCTOR_SHIM: &str = "__init__";

pub struct Reader {
    interpreter: Interpreter,
    layout: Layout,
    memory: Memory,
    known: RefCell<HashMap<Place, Frame>>,
    /// The state of the thread that was sampled last.
    sampled: Address,
}

/// Where a thread is.
#[derive(Debug, Default)]
pub struct Whereabouts {
    /// Innermost first.
    pub frames: Vec<Frame>,
    /// Whether it stayed at one instruction while it was read.
    pub is_in_one_call: bool,
}

/// A position in a code object. Code that has taken the address of other code has other parts.
#[derive(PartialEq, Eq, Hash)]
struct Place {
    name: Address,
    file: Address,
    lines: Address,
    first_line: i32,
    /// In code units.
    index: i64,
}

/// A frame before its code is looked up, which is slow and can wait: code rarely changes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Call {
    code: Address,
    position: u64,
}

/// What [`Reader::classify`] has made of each call. It is for a short while, as code may be freed.
#[derive(Default)]
pub struct KnownCalls<T>(HashMap<Call, T>);

impl Reader {
    /// Of an interpreter in this process.
    pub fn of_own(interpreter: Interpreter) -> Result<Self, Unreadable> {
        Self::new(interpreter, Memory::own().map_err(Unreadable::Memory)?)
    }

    /// Of the main interpreter of the process `pid`.
    pub fn of_process(pid: u32) -> Result<Self, Unreadable> {
        let memory = Memory::of(pid).map_err(|error| Unreadable::of(pid, &error))?;
        Self::new(Interpreter::find(pid, &memory)?, memory)
    }

    fn new(interpreter: Interpreter, memory: Memory) -> Result<Self, Unreadable> {
        let layout = interpreter.layout(&memory)?;
        Ok(Self { interpreter, layout, memory, known: RefCell::default(), sampled: 0 })
    }

    pub fn version(&self) -> (u8, u8) {
        self.interpreter.version
    }

    /// The threads that are running Python code, oldest first.
    pub fn threads(&self) -> Result<Vec<Thread>, Unreadable> {
        let states = whole_walks(|| self.thread_states(), |states| states.last().copied()).next();
        let states = states.ok_or(Unreadable::Changing)?;
        let threads = states.iter().rev().enumerate().filter_map(|(age, &state)| {
            let ident = self.memory.word(state, self.layout.thread_ident)?;
            let stack = Stack { main: age == 0, ..self.stack(state) };
            let has_ended = || self.thread_states().is_some_and(|now| !now.contains(&state));
            let is_shown = if stack.partial { !has_ended() } else { !stack.frames.is_empty() };
            is_shown.then_some(Thread { ident, stack })
        });
        Ok(threads.collect())
    }

    /// Newest first.
    fn thread_states(&self) -> Option<Vec<Address>> {
        let mut states = Vec::new();
        let mut state = self.memory.word(self.interpreter.state, self.layout.threads)?;
        while state != 0 {
            let field = |offset| self.memory.word(state, offset);
            // The link is read first, so that the checks show that it came from a live thread.
            let next = field(layout::THREAD_NEXT)?;
            let is_linked = field(layout::THREAD_INTERPRETER)? == self.interpreter.state
                && field(layout::THREAD_PREVIOUS)? == states.last().copied().unwrap_or(0);
            if !is_linked || states.len() == MAX_THREADS {
                return None;
            }
            states.push(state);
            state = next;
        }
        Some(states)
    }

    fn stack(&self, state: Address) -> Stack {
        let outermost = |calls: &Vec<Call>| calls.last().map(|call| call.code);
        let mut stack = Stack { partial: true, ..Stack::default() };
        for calls in whole_walks(|| self.calls(state, MAX_FRAMES), outermost) {
            let frames: Option<Vec<_>> = calls.iter().map(|call| self.frame(call)).collect();
            let Some(mut frames) = frames else { continue };
            frames.retain(|frame| frame.file != CONSTRUCTOR_SHIM);
            stack.frames = frames;
            if calls.len() == MAX_FRAMES {
                break;
            }
            // A generator forgets its caller at each yield, so it is seldom a true outermost call.
            if !outermost(&calls).is_some_and(|code| self.is_resumable(code)) {
                return Stack { partial: false, ..stack };
            }
        }
        stack
    }

    fn is_resumable(&self, code: Address) -> bool {
        self.memory.int(code, self.layout.code_flags).is_some_and(|flags| flags & RESUMABLE != 0)
    }

    /// Up to `count` of them, innermost first.
    fn calls(&self, state: Address, count: usize) -> Option<Vec<Call>> {
        let Self { layout, memory, .. } = self;
        let mut frame = memory.word(state, layout.thread_frame)?;
        if let Some(offset) = layout.c_frame {
            frame = memory.word(frame, offset)?;
        }
        let (mut calls, mut page) = (Vec::new(), Page::default());
        // Each call may have a frame of the interpreter's under it. A longer chain is a cycle.
        for _ in 0..=2 * MAX_FRAMES {
            if frame == 0 || calls.len() == count {
                return Some(calls);
            }
            let fields = Fields::<FRAME_BYTES>(page.array(memory, frame)?);
            let [owner] = layout.frame_owner.map_or(Some([0]), |at| fields.array(at))?;
            if owner < OWNED_BY_INTERPRETER {
                // Python 3.14 keeps a tag in a reference's lowest bits.
                let code = fields.word(layout.frame_code)? & !3;
                let position = match layout.code_instructions {
                    Some(_) => fields.word(layout.frame_position)?,
                    None => fields.int(layout.frame_position)? as u64,
                };
                calls.push(Call { code, position });
            }
            frame = fields.word(layout.frame_caller)?;
        }
        None
    }

    fn frame(&self, &Call { code, position }: &Call) -> Option<Frame> {
        let (layout, fields) = (&self.layout, Fields::<CODE_BYTES>(self.memory.array(code, 0)?));
        if fields.word(layout::OBJECT_TYPE)? != self.interpreter.code_type {
            return None;
        }
        let offset = |start| position.wrapping_sub(code).wrapping_sub(start) as i64 / 2;
        let place = Place {
            name: fields.word(layout.code_name)?,
            file: fields.word(layout.code_file)?,
            lines: fields.word(layout.code_lines)?,
            first_line: fields.int(layout.code_first_line)?,
            index: layout.code_instructions.map_or(position as i64, offset),
        };
        let mut known = self.known.borrow_mut();
        if let Some(frame) = known.get(&place) {
            return Some(frame.clone());
        }
        if known.len() >= MAX_KNOWN_FRAMES {
            known.clear();
        }
        let frame = self.frame_at(&place)?;
        known.insert(place, frame.clone());
        Some(frame)
    }

    fn frame_at(&self, place: &Place) -> Option<Frame> {
        let table = self.bytes(place.lines)?;
        let line = match self.layout.code_instructions {
            Some(_) => lines::in_locations(&table, place.index),
            None => lines::in_pairs(&table, place.index),
        };
        Some(Frame {
            function: self.text(place.name)?,
            file: self.text(place.file)?,
            line: line.and_then(|line| (i64::from(place.first_line) + line).try_into().ok()),
        })
    }

    fn bytes(&self, object: Address) -> Option<Vec<u8>> {
        let length = self.memory.word(object, layout::OBJECT_LENGTH)?.min(MAX_TABLE_BYTES);
        self.memory.bytes(object, layout::BYTES_DATA, length as usize)
    }

    fn text(&self, object: Address) -> Option<String> {
        let [state] = self.memory.array(object, layout::STR_STATE)?;
        let (width, is_compact, is_ascii) = ((state >> 2) & 7, state & 32 != 0, state & 64 != 0);
        if !matches!(width, 1 | 2 | 4) {
            return None;
        }
        let (ascii_data, other_data) = self.layout.str_data;
        // An instance of a subclass has a pointer where others have their characters.
        let (base, offset) = match (is_compact, is_ascii) {
            (true, true) => (object, ascii_data),
            (true, false) => (object, other_data),
            (false, _) => (self.memory.word(object, other_data)?, 0),
        };
        let length = self.memory.word(object, layout::OBJECT_LENGTH)?.min(MAX_CHARACTERS);
        let data = self.memory.bytes(base, offset, length as usize * usize::from(width))?;
        let characters = data.chunks(width.into()).map(|little_endian| {
            let point = little_endian.iter().rfold(0, |high, &low| high << 8 | u32::from(low));
            char::from_u32(point).unwrap_or(char::REPLACEMENT_CHARACTER)
        });
        Some(characters.collect())
    }

    /// Where the thread with this `pthread_t` is. One walk will do, since a rare sample that lacks
    /// its outer frames does no harm.
    pub fn sample(&mut self, thread: u64) -> Option<Whereabouts> {
        self.find(thread)?;
        let found = (0..SAMPLE_ATTEMPTS).find_map(|_| {
            let calls = self.calls(self.sampled, MAX_FRAMES)?;
            let frames: Option<Vec<_>> = calls.iter().map(|call| self.frame(call)).collect();
            Some((calls.first().copied(), frames?))
        });
        let Some((innermost, mut frames)) = found else {
            // Its thread may have ended, and left its memory as it was.
            self.sampled = 0;
            return None;
        };
        frames.retain(|frame| frame.file != CONSTRUCTOR_SHIM);
        let now = self.calls(self.sampled, 1).and_then(|calls| calls.first().copied());
        self.sampled = if frames.is_empty() { 0 } else { self.sampled };
        Some(Whereabouts { frames, is_in_one_call: innermost.is_some() && now == innermost })
    }

    /// What `classify` makes of each call of `thread`, innermost first. That thread must be at
    /// rest, as it is when it asks this itself.
    pub fn classify<T: Copy + Default>(
        &mut self,
        thread: u64,
        known: &mut KnownCalls<T>,
        mut classify: impl FnMut(Frame) -> T,
    ) -> impl Iterator<Item = T> {
        let calls = self.find(thread).and_then(|()| self.calls(self.sampled, MAX_FRAMES));
        if known.0.len() >= 16 * MAX_KNOWN_FRAMES {
            known.0.clear();
        }
        calls.into_iter().flatten().map(move |call| {
            *known.0.entry(call).or_insert_with(|| {
                let frame = self.frame(&call).filter(|it| it.file != CONSTRUCTOR_SHIM);
                frame.map(&mut classify).unwrap_or_default()
            })
        })
    }

    /// Makes the thread with this `pthread_t` the one that is sampled.
    fn find(&mut self, thread: u64) -> Option<()> {
        let field = |state, offset| self.memory.word(state, offset);
        let is_it = |&state: &Address| {
            field(state, self.layout.thread_ident) == Some(thread)
                && field(state, layout::THREAD_INTERPRETER) == Some(self.interpreter.state)
        };
        if !is_it(&self.sampled) {
            self.sampled = self.thread_states()?.into_iter().find(is_it)?;
        }
        Some(())
    }

    /// The main interpreter's GIL is a part of `_PyRuntime`, in which little else is waited for.
    pub fn is_gil_at(&self, address: u64) -> bool {
        address.wrapping_sub(self.interpreter.runtime) < self.interpreter.runtime_bytes
    }
}

/// Repeats `walk` along a changing list, and gives the walks that reach the same `end` as the one
/// before. A link that was cleared under a walk looks like the end, but hardly twice running.
fn whole_walks<T>(
    walk: impl Fn() -> Option<T>,
    end: impl Fn(&T) -> Option<Address>,
) -> impl Iterator<Item = T> {
    let mut last_end = None;
    let walks = (0..ATTEMPTS).filter_map(move |_| walk());
    walks.filter(move |list| last_end.replace(end(list)) == Some(end(list)))
}
