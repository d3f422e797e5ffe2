//! How ranks agree on a step that none of them has passed, without waiting for each other.
//!
//! At each boundary a rank publishes its step ([`Counter::reach`]) and *then* looks for requests
//! and open ballots. A voter opens the ballot and *then* reads the others' steps. With a full
//! fence in the middle of both, either the voter sees a rank's new step and proposes a later one,
//! or that rank sees the open ballot at that very boundary. One compare-and-swap wins.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, SeqCst};

use super::atomic::{AtomicU64, fence};

/// A rank's step, as the other ranks see it.
#[repr(C)]
pub struct Counter(pub(super) AtomicU64);

impl Counter {
    /// Publishes that the rank is at the boundary before `step`.
    #[inline]
    pub fn reach(&self, step: u64) {
        self.0.store(step, Relaxed);
        fence(SeqCst); // pairs with `Ballot::open`
    }

    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// How far a ballot has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tally {
    /// Nobody has asked.
    Closed,
    /// Somebody has asked, so each rank that reaches a boundary must vote.
    Open,
    /// The ranks agreed on this step.
    Decided(u64),
}

const VALUE_BITS: u32 = 44;
const VALUE_MASK: u64 = (1 << VALUE_BITS) - 1;
const OPEN: u64 = 1;
const FIRST_STEP: u64 = 2;

/// One question's use of a cell. Cells are reused, so each holds a tag beside its value.
pub struct Ballot<'a> {
    cell: &'a AtomicU64,
    tag: u64,
}

impl<'a> Ballot<'a> {
    /// The ballot for the question that hashes to `key`.
    pub fn of(cells: &'a [AtomicU64], key: u64) -> Self {
        Self { cell: &cells[key as usize % cells.len()], tag: key & !VALUE_MASK }
    }

    pub fn tally(&self) -> Tally {
        self.decode(self.cell.load(Acquire))
    }

    /// Makes every rank vote at its next boundary. Read the ranks' steps only after this.
    pub fn open(&self) {
        let opened = |old| (self.decode(old) == Tally::Closed).then_some(self.tag | OPEN);
        let _ = self.cell.fetch_update(AcqRel, Acquire, opened);
        fence(SeqCst); // pairs with `Counter::reach`
    }

    /// Proposes `step`, and returns the proposal that won.
    pub fn settle(&self, step: u64) -> u64 {
        let mut winner = step.min(VALUE_MASK - FIRST_STEP);
        let decided = self.tag | (winner + FIRST_STEP);
        let _ = self.cell.fetch_update(AcqRel, Acquire, |old| match self.decode(old) {
            Tally::Decided(earlier) => {
                winner = earlier;
                None
            }
            _ => Some(decided),
        });
        winner
    }

    /// Votes from the boundary before `step`. `others` is read once the ballot is open.
    pub fn vote(&self, step: u64, others: impl FnOnce() -> Option<u64>) -> u64 {
        self.open();
        self.settle(others().map_or(step, |fastest| step.max(fastest.saturating_add(1))))
    }

    fn decode(&self, word: u64) -> Tally {
        match word & VALUE_MASK {
            _ if word & !VALUE_MASK != self.tag => Tally::Closed,
            0 => Tally::Closed,
            OPEN => Tally::Open,
            value => Tally::Decided(value - FIRST_STEP),
        }
    }
}
