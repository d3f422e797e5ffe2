//! The latest messages, numbered in the order in which every rank reads them.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use super::atomic::{AtomicU32, AtomicU64};
use super::{Ticket, frame};

/// A ring of messages.
///
/// The monitor is its one writer, but one that was stopped and replaced may wake in the middle
/// of a post, so posting is safe from several processes.
#[repr(C)]
pub struct MessageRing<const ENTRIES: usize, const WORDS: usize> {
    /// The next ticket: the generation that each `step()` loads.
    pub(super) head: AtomicU32,
    pub(super) reserved: AtomicU32,
    /// Each holds the ticket after its own, so that 0 is empty, and where its frame starts.
    pub(super) entries: [AtomicU64; ENTRIES],
    pub(super) words: [AtomicU64; WORDS],
}

impl<const ENTRIES: usize, const WORDS: usize> MessageRing<ENTRIES, WORDS> {
    /// The ticket that the next message will get.
    #[inline]
    pub fn head(&self) -> Ticket {
        self.head.load(Acquire)
    }

    /// Adds a message. One that does not fit is refused.
    pub fn post(&self, bytes: &[u8]) -> Option<Ticket> {
        let length = frame::words_for(bytes.len());
        if length > WORDS {
            return None;
        }
        let start = self.reserved.fetch_add(length as u32, Relaxed);
        frame::write(&self.words, start as usize, bytes);
        loop {
            let ticket = self.head();
            let next = ticket.wrapping_add(1);
            let entry = self.entry(ticket);
            let old = entry.load(Acquire);
            let new = u64::from(next) << 32 | u64::from(start);
            let won = (old >> 32) as Ticket != next
                && self.head() == ticket
                && entry.compare_exchange(old, new, AcqRel, Acquire).is_ok();
            // Whoever filled the entry may have died since, so everyone moves the head past it.
            let _ = self.head.compare_exchange(ticket, next, AcqRel, Acquire);
            if won {
                return Some(ticket);
            }
        }
    }

    /// The message with `ticket`, unless it was overwritten or damaged.
    pub fn read(&self, ticket: Ticket) -> Option<Vec<u8>> {
        let entry = self.entry(ticket).load(Acquire);
        // Before the copy, since every empty entry points at the first message, which may be large.
        let start = ((entry >> 32) as Ticket == ticket.wrapping_add(1)).then_some(entry as u32)?;
        let bytes = frame::read(&self.words, start as usize)?;
        let lapped = self.reserved.load(Relaxed).wrapping_sub(start) as usize > WORDS;
        (!lapped).then_some(bytes)
    }

    /// How many entries and words the messages from `ticket` on take, as a share of the ring.
    pub fn fullness(&self, ticket: Ticket) -> f64 {
        let count = self.head().wrapping_sub(ticket);
        let start = self.entry(ticket).load(Acquire) as u32;
        let words = if count == 0 { 0 } else { self.reserved.load(Relaxed).wrapping_sub(start) };
        (f64::from(count) / ENTRIES as f64).max(f64::from(words) / WORDS as f64)
    }

    /// The tickets from `from` up to `head`, as far as the ring can still hold them.
    pub fn tickets(from: Ticket, head: Ticket) -> impl Iterator<Item = Ticket> {
        let count = head.wrapping_sub(from).min(ENTRIES as u32);
        (1..=count).rev().map(move |back| head.wrapping_sub(back))
    }

    fn entry(&self, ticket: Ticket) -> &AtomicU64 {
        &self.entries[ticket as usize % ENTRIES]
    }
}
