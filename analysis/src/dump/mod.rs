//! What a dump says of one call, and its JSON: msprobe's, made strict.

mod json;

pub use self::json::Strict;
use crate::tensor::{Facts, Stats};

pub const FORMAT: u32 = 1;
/// A step's entries, in order of completion.
pub const ENTRIES: &str = "dump.json";
/// The entries that share each stack.
pub const STACKS: &str = "stack.json";
/// Each entry's parent.
pub const PARENTS: &str = "construct.json";
/// All three, a line at a time, until they are whole. A killed process leaves it.
pub const JOURNAL: &str = "dump.partial.jsonl";
/// The directory of a step's tensor files.
pub const TENSORS: &str = "dump_tensor_data";

/// An argument, a result, or a whole entry.
#[derive(Debug, Clone, PartialEq)]
pub enum Value {
    None,
    Tensor(Box<Described>),
    /// A float, which JSON may have no number for.
    Float(f64),
    /// Anything else: the name of its type, and its value if JSON can hold that.
    Plain(String, Option<serde_json::Value>),
    /// What may hold tensors but was not searched: the name of its type, and why.
    Unseen(String, &'static str),
    /// A list or a tuple.
    List(Vec<Value>),
    /// Named values, in order.
    Map(Vec<(String, Value)>),
}

/// All that a dump says of a tensor.
#[derive(Debug, Clone, PartialEq)]
pub struct Described {
    /// What is known without its values.
    pub facts: Facts,
    /// Unless its values were not seen, or are still on a device.
    pub stats: Option<Stats>,
    /// The place of its statistics among those that are still on a device.
    pub ticket: Option<usize>,
    /// The CRC-32 of its bytes.
    pub checksum: Option<u32>,
    /// The file that holds its values.
    pub file: Option<String>,
}

impl Value {
    /// Puts in place the statistics that have been `fetched` from devices. Returns how many are absent.
    pub fn redeem(&mut self, fetched: &[Option<Stats>]) -> u64 {
        let mut absent = 0;
        self.for_each_tensor(&mut |tensor| {
            let Some(ticket) = tensor.ticket.take() else { return };
            tensor.stats = fetched.get(ticket).copied().flatten();
            if tensor.stats.is_none() {
                tensor.facts.note = Some("its statistics could not be fetched".to_owned());
                absent += 1;
            }
        });
        absent
    }

    /// Calls `visit` with each tensor within it.
    pub fn for_each_tensor(&mut self, visit: &mut impl FnMut(&mut Described)) {
        match self {
            Self::Tensor(tensor) => visit(tensor),
            Self::List(items) => items.iter_mut().for_each(|item| item.for_each_tensor(visit)),
            Self::Map(items) => items.iter_mut().for_each(|(_, item)| item.for_each_tensor(visit)),
            Self::None | Self::Float(_) | Self::Plain(..) | Self::Unseen(..) => {}
        }
    }

    /// How many values it is made of, with itself.
    pub fn count(&self) -> usize {
        1 + match self {
            Self::List(items) => items.iter().map(Self::count).sum(),
            Self::Map(items) => items.iter().map(|(_, item)| item.count()).sum(),
            Self::None | Self::Tensor(_) | Self::Float(_) | Self::Plain(..) | Self::Unseen(..) => 0,
        }
    }
}
