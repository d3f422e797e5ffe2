//! The tensors within what modules take and give, found by a bounded search.
//!
//! It reads what objects store, and calls no method or property, so none of the job's code runs.

mod parts;

use std::collections::HashSet;

use pyo3::prelude::*;
use pyo3::types::PyString;

use self::parts::attributes_of_tensor;
pub use self::parts::{Key, items, plain_items};
use self::parts::{Kind, Parts};
use crate::tensor;

const MAX_DEPTH: usize = 16;
/// For the containers of one value, and as many again for its objects.
const MAX_ITEMS: usize = 1 << 16;
/// To open an object takes as long as this many items do.
const OBJECT_COST: usize = 16;

const TOO_MANY: &str = "it holds too many items to search";
const TOO_DEEP: &str = "it is nested too deeply to search";

/// A value of the job's, with what it holds.
pub enum Node<'py> {
    Tensor(Bound<'py, PyAny>),
    /// What holds no tensor, or none that is not found elsewhere in the value.
    Other(Bound<'py, PyAny>),
    /// What may hold tensors, and why they were not seen.
    Unseen(Bound<'py, PyAny>, &'static str),
    Group(Group<'py>),
}

pub struct Group<'py> {
    pub members: Vec<(Key<'py>, Node<'py>)>,
    /// Whether it is an object or within one, and so has only the members that lead to tensors.
    pub is_object: bool,
    /// Whether its keys are not just 0, 1, 2 and so on.
    pub is_keyed: bool,
    /// Whether its order is that of addresses, which the next run will not have.
    pub is_unordered: bool,
}

impl<'py> Node<'py> {
    pub fn of(value: &Bound<'py, PyAny>) -> Self {
        Search::new().node(value.clone(), false)
    }

    /// The same, with what its tensors have as attributes. A module may use those; no operator does.
    pub fn with_attributes(value: &Bound<'py, PyAny>) -> Self {
        let mut search = Search::new();
        let mut node = search.node(value.clone(), false);
        search.add_attributes(&mut node);
        node
    }

    fn collect(self, is_in_object: bool, found: &mut [Vec<Bound<'py, PyAny>>; 2]) {
        match self {
            Self::Tensor(tensor) => found[usize::from(is_in_object)].push(tensor),
            Self::Group(Group { members, is_object, .. }) => {
                members.into_iter().for_each(|(_, it)| it.collect(is_object, found));
            }
            Self::Other(_) | Self::Unseen(..) => {}
        }
    }
}

/// Whether `value` is an ordinary tensor on the host, holds no others, and has no NaN or infinity.
pub fn is_plainly_finite(value: &Bound<'_, PyAny>) -> bool {
    tensor::is_plain_and_finite(value) && attributes_of_tensor(value).is_none()
}

/// The tensors in lists, tuples, dicts and dataclasses, and then those in other objects.
#[pyfunction]
#[pyo3(signature = (value, /))]
pub fn find_tensors<'py>(
    value: &Bound<'py, PyAny>,
) -> (Vec<Bound<'py, PyAny>>, Vec<Bound<'py, PyAny>>) {
    let mut found = [Vec::new(), Vec::new()];
    Node::of(value).collect(false, &mut found);
    found.into()
}

struct Search {
    /// The items that may still be looked at, outside objects and within them.
    room: [usize; 2],
    depth: usize,
    /// The addresses of the containers around this place, outside objects.
    open: Vec<usize>,
    /// The addresses of all that has been opened within objects, or since a cycle was found.
    met: Option<HashSet<usize>>,
    /// Whether a container has held itself. The ways through such a value are then without number.
    is_cyclic: bool,
}

impl Search {
    fn new() -> Self {
        Self { room: [MAX_ITEMS; 2], depth: 0, open: Vec::new(), met: None, is_cyclic: false }
    }

    /// They go beside each tensor, so that it keeps its own name.
    fn add_attributes(&mut self, node: &mut Node<'_>) {
        let Node::Group(group) = node else { return };
        let mut added = Vec::new();
        for (key, member) in &mut group.members {
            self.add_attributes(member);
            if let Node::Tensor(tensor) = member
                && let Some(attributes) = attributes_of_tensor(tensor)
                && let held @ Node::Group(_) = self.node(attributes.into_any(), true)
            {
                let name = PyString::new(tensor.py(), &format!("{key}.attributes"));
                added.push((Key::Name(name.into_any()), held));
            }
        }
        group.is_keyed |= !added.is_empty();
        group.members.append(&mut added);
    }

    fn node<'py>(&mut self, value: Bound<'py, PyAny>, is_in_object: bool) -> Node<'py> {
        if tensor::is_tensor(&value) {
            return Node::Tensor(value);
        }
        let is_object = match parts::kind_of(&value) {
            Kind::Atom => return Node::Other(value),
            Kind::Closed(why) => return Node::Unseen(value, why),
            Kind::Container => is_in_object,
            Kind::Object => true,
        };
        let address = value.as_ptr() as usize;
        let is_open = self.open.contains(&address);
        if is_open && !std::mem::replace(&mut self.is_cyclic, true) {
            self.met.get_or_insert_default().extend(&self.open);
        }
        let met = (is_object || self.is_cyclic).then(|| self.met.get_or_insert_default());
        if is_open || met.as_ref().is_some_and(|it| it.contains(&address)) {
            return Node::Other(value);
        }
        if self.depth == MAX_DEPTH {
            return Node::Unseen(value, TOO_DEEP);
        }
        if let Some(met) = met {
            met.insert(address);
        }
        let room = &mut self.room[usize::from(is_object)];
        let Some(Parts { list, is_keyed, is_unordered, was_opened }) = parts::of(&value, *room)
        else {
            return Node::Unseen(value, TOO_MANY);
        };
        *room = room.saturating_sub(list.len() + usize::from(was_opened) * OBJECT_COST);

        let outside = self.open.len();
        self.open.extend((!is_object).then_some(address));
        self.depth += 1;
        let count = list.len();
        let nodes = list.into_iter().map(|(key, part)| (key, self.node(part, is_object)));
        let members: Vec<_> =
            nodes.filter(|(_, it)| !(is_object && matches!(it, Node::Other(_)))).collect();
        self.depth -= 1;
        self.open.truncate(outside);
        if is_object && members.is_empty() {
            return Node::Other(value);
        }
        let is_keyed = is_keyed || members.len() < count && !is_unordered;
        Node::Group(Group { members, is_object, is_keyed, is_unordered })
    }
}
