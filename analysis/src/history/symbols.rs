//! Names and stacks, each held once. Stacks form a tree, so they share their outer calls.

use indexmap::IndexSet;
use serde::{Deserialize, Serialize};

use crate::finding::Frame;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TextId(u32);

/// A call, and all that led to it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct StackId(u32);

impl StackId {
    pub const EMPTY: Self = Self(0);

    /// For a table with a row for each of [`Symbols::stack_count`] stacks.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// The innermost call of a stack.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Call {
    pub caller: StackId,
    pub function: TextId,
    pub file: TextId,
    pub line: Option<u32>,
}

/// An id from a damaged file reads as empty text or an empty stack.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Symbols {
    texts: IndexSet<Box<str>>,
    /// Each comes after its caller. The first is stack 1.
    calls: IndexSet<Call>,
}

impl Symbols {
    pub fn add_text(&mut self, text: &str) -> TextId {
        let known = self.texts.get_index_of(text);
        TextId(known.unwrap_or_else(|| self.texts.insert_full(text.into()).0) as u32)
    }

    /// `frames` has the innermost first.
    pub fn add_stack(&mut self, frames: &[Frame]) -> StackId {
        frames.iter().rfold(StackId::EMPTY, |caller, frame| self.add_frame(caller, frame))
    }

    pub fn add_frame(&mut self, caller: StackId, frame: &Frame) -> StackId {
        let (function, file) = (self.add_text(&frame.function), self.add_text(&frame.file));
        self.add_call(Call { caller, function, file, line: frame.line })
    }

    fn add_call(&mut self, call: Call) -> StackId {
        StackId(self.calls.insert_full(call).0 as u32 + 1)
    }

    pub fn text(&self, id: TextId) -> &str {
        self.texts.get_index(id.0 as usize).map_or("", |it| it)
    }

    /// With the empty one.
    pub fn stack_count(&self) -> usize {
        self.calls.len() + 1
    }

    /// The calls of `stack`, innermost first.
    pub fn calls(&self, stack: StackId) -> impl Iterator<Item = Call> {
        let call = |id: StackId| {
            let call = self.calls.get_index(id.index().checked_sub(1)?)?;
            (call.caller < id).then_some(*call)
        };
        std::iter::successors(call(stack), move |inner| call(inner.caller))
    }

    pub fn frame(&self, call: Call) -> Frame {
        let (function, file) = (self.text(call.function).into(), self.text(call.file).into());
        Frame { function, file, line: call.line }
    }

    /// The stack without its innermost call.
    pub fn caller(&self, stack: StackId) -> StackId {
        self.calls(stack).next().map_or(StackId::EMPTY, |call| call.caller)
    }

    /// The innermost call of each stack but the empty one, in the order of their ids.
    pub fn all_calls(&self) -> impl Iterator<Item = Call> {
        self.calls.iter().copied()
    }

    pub fn texts(&self) -> impl Iterator<Item = &str> {
        self.texts.iter().map(|it| &**it)
    }

    /// How many texts and calls it has.
    pub(super) fn size(&self) -> (usize, usize) {
        (self.texts.len(), self.calls.len())
    }

    /// What it has gained since it had the size `then`.
    pub(super) fn since(&self, then: (usize, usize)) -> Additions {
        let texts = self.texts.iter().skip(then.0).cloned().collect();
        Additions { after: then, texts, calls: self.calls.iter().skip(then.1).copied().collect() }
    }

    /// Returns whether they fit, which they do not if earlier ones were lost.
    pub(super) fn extend(&mut self, additions: Additions) -> bool {
        let fits = additions.after == self.size();
        if fits {
            self.texts.extend(additions.texts);
            self.calls.extend(additions.calls);
        }
        fits
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Additions {
    after: (usize, usize),
    texts: Vec<Box<str>>,
    calls: Vec<Call>,
}

/// Copies symbols from one table to another as they are needed, and remembers their new ids.
#[derive(Default)]
pub(crate) struct Renaming {
    texts: Vec<Option<TextId>>,
    stacks: Vec<Option<StackId>>,
}

impl Renaming {
    pub fn text(&mut self, id: TextId, from: &Symbols, to: &mut Symbols) -> TextId {
        self.texts.resize(from.texts.len(), None);
        match self.texts.get_mut(id.0 as usize) {
            Some(known) => *known.get_or_insert_with(|| to.add_text(from.text(id))),
            None => to.add_text(""),
        }
    }

    #[inline]
    pub fn stack(&mut self, id: StackId, from: &Symbols, to: &mut Symbols) -> StackId {
        let known = self.stacks.get(id.index()).copied().flatten();
        known.unwrap_or_else(|| self.copy_stack(id, from, to))
    }

    fn copy_stack(&mut self, mut id: StackId, from: &Symbols, to: &mut Symbols) -> StackId {
        self.stacks.resize(from.stack_count(), None);
        let mut new_calls = Vec::new();
        let known = loop {
            if let Some(&Some(known)) = self.stacks.get(id.index()) {
                break known;
            }
            let Some(call) = from.calls(id).next() else { break StackId::EMPTY };
            new_calls.push((std::mem::replace(&mut id, call.caller), call));
        };
        new_calls.into_iter().rfold(known, |caller, (id, call)| {
            let (function, file) =
                (self.text(call.function, from, to), self.text(call.file, from, to));
            *self.stacks[id.index()].insert(to.add_call(Call { caller, function, file, ..call }))
        })
    }
}
