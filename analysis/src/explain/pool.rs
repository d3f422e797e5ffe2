//! Sums samples by activity and place. A large job has tens of millions, so none is sorted or hashed.

use indexmap::IndexSet;
use strum::EnumCount;

use crate::activity::{Activity, Purpose, StackFacts};
use crate::history::{StackId, Symbols};

/// How many shares keep their place. The rest are summed by activity.
const MAX_PLACES: usize = 8;

/// The time that went to one activity at one place.
#[derive(Debug, Clone, Copy)]
pub struct Share {
    pub activity: Activity,
    pub purpose: Option<Purpose>,
    /// Whether a framework was seen to be called there.
    pub is_in_framework: bool,
    /// See [`StackFacts::place`].
    pub place: u32,
    /// One of those that were seen there.
    pub stack: StackId,
    pub ms: f32,
}

/// It serves all the spans of one host, one after another.
pub struct Pool {
    /// For each stack, with the first of its place's slots. It begins with the empty stack.
    stacks: Vec<(StackFacts, usize)>,
    /// For each place and activity, where in `shares` its sum is.
    slots: Vec<Option<u32>>,
    shares: Vec<Share>,
}

impl Pool {
    pub fn new(symbols: &Symbols) -> Self {
        let mut places = IndexSet::new();
        let stacks = Vec::from_iter(StackFacts::of_all(symbols).into_iter().map(|facts| {
            let (place, _) = places.insert_full((facts.place, facts.purpose));
            (facts, place * Activity::COUNT)
        }));
        Self { stacks, slots: vec![None; places.len() * Activity::COUNT], shares: Vec::new() }
    }

    pub fn facts(&self, stack: StackId) -> StackFacts {
        self.row(stack).0
    }

    #[inline]
    pub fn add(&mut self, stack: StackId, activity: Activity, ms: f32) {
        if ms <= 0.0 {
            return;
        }
        let (StackFacts { place, purpose, is_in_framework, .. }, first_slot) = self.row(stack);
        match &mut self.slots[first_slot + activity as usize] {
            Some(index) => {
                let share = &mut self.shares[*index as usize];
                (share.ms, share.stack) = (share.ms + ms, share.stack.max(stack));
                share.is_in_framework |= is_in_framework;
            }
            slot => {
                *slot = Some(self.shares.len() as u32);
                self.shares.push(Share { activity, purpose, is_in_framework, place, stack, ms });
            }
        }
    }

    /// The sums, after which it is empty again.
    pub fn take(&mut self) -> Box<[Share]> {
        for share in &self.shares {
            let slot = self.row(share.stack).1 + share.activity as usize;
            self.slots[slot] = None;
        }
        let mut kept = self.shares.len().min(MAX_PLACES);
        if self.shares.len() > MAX_PLACES {
            // Positive numbers are in the order of their bits, which compare faster.
            self.shares.select_nth_unstable_by_key(MAX_PLACES, |it| !it.ms.to_bits());
        }
        for index in MAX_PLACES..self.shares.len() {
            let light = Share { place: 0, stack: StackId::EMPTY, ..self.shares[index] };
            let key = |it: &Share| (it.place, it.activity, it.purpose);
            match self.shares[..kept].iter_mut().rfind(|it| key(it) == key(&light)) {
                Some(sum) => sum.ms += light.ms,
                None => (self.shares[kept], kept) = (light, kept + 1),
            }
        }
        let sums = self.shares[..kept].into();
        self.shares.clear();
        sums
    }

    /// A damaged file may name a stack that it does not have.
    fn row(&self, stack: StackId) -> (StackFacts, usize) {
        self.stacks.get(stack.index()).copied().unwrap_or_default()
    }
}
