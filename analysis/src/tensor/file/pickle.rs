//! The part of Python's pickle protocol 2 that `torch.save` uses for one tensor.
//!
//! A pickle is a program. Here it is only parsed: a call becomes a value that names its callee.

use std::collections::HashMap;
use std::rc::Rc;

/// A tensor takes about 50 operations. This bounds the depth of what is built, too.
const MAX_OPERATIONS: usize = 1000;

const PROTO: u8 = 0x80;
const STOP: u8 = b'.';
const MARK: u8 = b'(';
const NONE: u8 = b'N';
const NEWTRUE: u8 = 0x88;
const NEWFALSE: u8 = 0x89;
const BININT: u8 = b'J';
const BININT1: u8 = b'K';
const BININT2: u8 = b'M';
const LONG1: u8 = 0x8a;
const BINUNICODE: u8 = b'X';
const GLOBAL: u8 = b'c';
const EMPTY_TUPLE: u8 = b')';
const TUPLE: u8 = b't';
const TUPLE1: u8 = 0x85;
const TUPLE3: u8 = 0x87;
const REDUCE: u8 = b'R';
const BINPERSID: u8 = b'Q';
const BINPUT: u8 = b'q';
const BINGET: u8 = b'h';

/// What a pickle describes. Clones share their parts, so the memo cannot multiply memory.
#[derive(Debug, Clone)]
pub enum Object<'a> {
    None,
    Bool(bool),
    Count(usize),
    Text(&'a str),
    /// A module, and a name in it.
    Global(&'a str, &'a str),
    Tuple(Rc<[Self]>),
    /// A module, the name of a function in it, and its arguments.
    Call(&'a str, &'a str, Rc<[Self]>),
    /// The id of something that is stored beside the pickle.
    Stored(Rc<[Self]>),
}

impl<'a> Object<'a> {
    /// The pickle of this object.
    pub fn encode(&self) -> Vec<u8> {
        let mut out = vec![PROTO, 2];
        self.append_to(&mut out);
        out.push(STOP);
        out
    }

    /// `None` if the pickle is damaged, or holds more than an `Object` can.
    pub fn decode(pickle: &'a [u8]) -> Option<Self> {
        let mut parser = Parser { rest: pickle, ..Parser::default() };
        for _ in 0..MAX_OPERATIONS {
            match parser.byte()? {
                STOP => return parser.stack.pop(),
                operation => parser.apply(operation)?,
            }
        }
        None
    }

    fn append_to(&self, out: &mut Vec<u8>) {
        match self {
            Self::None => out.push(NONE),
            Self::Bool(value) => out.push(if *value { NEWTRUE } else { NEWFALSE }),
            Self::Count(count) => {
                out.extend([LONG1, 8]);
                out.extend((*count as u64).to_le_bytes());
            }
            Self::Text(text) => {
                out.push(BINUNICODE);
                out.extend((text.len() as u32).to_le_bytes());
                out.extend(text.as_bytes());
            }
            Self::Global(module, name) => {
                out.push(GLOBAL);
                out.extend(format!("{module}\n{name}\n").as_bytes());
            }
            Self::Tuple(items) => {
                out.push(MARK);
                items.iter().for_each(|item| item.append_to(out));
                out.push(TUPLE);
            }
            Self::Call(module, name, arguments) => {
                Self::Global(module, name).append_to(out);
                Self::Tuple(arguments.clone()).append_to(out);
                out.push(REDUCE);
            }
            Self::Stored(id) => {
                Self::Tuple(id.clone()).append_to(out);
                out.push(BINPERSID);
            }
        }
    }
}

#[derive(Default)]
struct Parser<'a> {
    rest: &'a [u8],
    stack: Vec<Object<'a>>,
    marks: Vec<usize>,
    memo: HashMap<u8, Object<'a>>,
}

impl<'a> Parser<'a> {
    fn apply(&mut self, operation: u8) -> Option<()> {
        match operation {
            PROTO => drop(self.byte()?),
            MARK => self.marks.push(self.stack.len()),
            BINPUT => {
                let key = self.byte()?;
                self.memo.insert(key, self.stack.last()?.clone());
            }
            _ => {
                let object = self.object(operation)?;
                self.stack.push(object);
            }
        }
        Some(())
    }

    fn object(&mut self, operation: u8) -> Option<Object<'a>> {
        Some(match operation {
            NONE => Object::None,
            NEWTRUE | NEWFALSE => Object::Bool(operation == NEWTRUE),
            BININT1 => Object::Count(self.unsigned(1)?),
            BININT2 => Object::Count(self.unsigned(2)?),
            BININT => Object::Count(self.not_negative(4)?),
            LONG1 => {
                let length = self.unsigned(1)?;
                Object::Count(self.not_negative(length)?)
            }
            BINUNICODE => {
                let length = self.unsigned(4)?;
                Object::Text(str::from_utf8(self.rest.split_off(..length)?).ok()?)
            }
            GLOBAL => Object::Global(self.line()?, self.line()?),
            EMPTY_TUPLE => Object::Tuple([].into()),
            TUPLE => {
                let start = self.marks.pop()?;
                self.tuple_from(start)?
            }
            TUPLE1..=TUPLE3 => {
                let length = usize::from(operation - TUPLE1) + 1;
                self.tuple_from(self.stack.len().checked_sub(length)?)?
            }
            REDUCE => match (self.stack.pop()?, self.stack.pop()?) {
                (Object::Tuple(arguments), Object::Global(module, name)) => {
                    Object::Call(module, name, arguments)
                }
                _ => return None,
            },
            BINPERSID => match self.stack.pop()? {
                Object::Tuple(id) => Object::Stored(id),
                _ => return None,
            },
            BINGET => {
                let key = self.byte()?;
                self.memo.get(&key)?.clone()
            }
            _ => return None,
        })
    }

    fn tuple_from(&mut self, start: usize) -> Option<Object<'a>> {
        (start <= self.stack.len()).then(|| Object::Tuple(self.stack.drain(start..).collect()))
    }

    fn byte(&mut self) -> Option<u8> {
        self.rest.split_off_first().copied()
    }

    fn unsigned(&mut self, length: usize) -> Option<usize> {
        let mut digits = self.rest.split_off(..length)?.iter().rev();
        digits.try_fold(0usize, |number, &digit| Some(number.checked_mul(256)? | digit as usize))
    }

    fn not_negative(&mut self, length: usize) -> Option<usize> {
        let is_negative = self.rest.get(..length)?.last().is_some_and(|top| top & 0x80 != 0);
        self.unsigned(length).filter(|_| !is_negative)
    }

    fn line(&mut self) -> Option<&'a str> {
        let length = memchr::memchr(b'\n', self.rest)?;
        let line = self.rest.split_off(..=length)?;
        str::from_utf8(&line[..length]).ok()
    }
}
