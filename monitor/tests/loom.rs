//! The segment's protocols, as they ship, under every interleaving that the memory model allows.

#![allow(dead_code, reason = "the models use only the protocols' core")]

#[path = "../src/segment/ballot.rs"]
mod ballot;
#[path = "../src/segment/frame.rs"]
mod frame;
#[path = "../src/segment/message_ring.rs"]
mod message_ring;
#[path = "../src/segment/shared_cell.rs"]
mod shared_cell;

use std::array::from_fn;

use dyn_prof_protocol::id::Ticket;
use loom::sync::Arc;
use loom::sync::atomic::{self, AtomicU32, AtomicU64};
use loom::thread;

use ballot::{Ballot, Counter, Tally};
use message_ring::MessageRing;
use shared_cell::SharedCell;

fn zeros<const N: usize>() -> [AtomicU64; N] {
    from_fn(|_| AtomicU64::new(0))
}

fn message_ring() -> MessageRing<2, 8> {
    MessageRing {
        head: AtomicU32::new(0),
        reserved: AtomicU32::new(0),
        entries: zeros(),
        words: zeros(),
    }
}

#[test]
fn a_reader_that_sees_a_ticket_gets_its_whole_message() {
    loom::model(|| {
        let message_ring = Arc::new(message_ring());
        let monitor = thread::spawn({
            let message_ring = message_ring.clone();
            move || message_ring.post(b"request")
        });
        if message_ring.head() == 1 {
            assert_eq!(message_ring.read(0).unwrap(), b"request");
        }
        assert_eq!(monitor.join().unwrap(), Some(0));
    });
}

#[test]
fn two_monitors_at_once_lose_no_message() {
    loom::model(|| {
        let message_ring = Arc::new(message_ring());
        let deposed = thread::spawn({
            let message_ring = message_ring.clone();
            move || message_ring.post(b"old").unwrap()
        });
        let new = message_ring.post(b"new").unwrap();
        let old = deposed.join().unwrap();
        assert_eq!(message_ring.head(), 2);
        assert_eq!(message_ring.read(old).unwrap(), b"old");
        assert_eq!(message_ring.read(new).unwrap(), b"new");
    });
}

#[test]
fn a_note_that_is_being_replaced_reads_as_the_old_value_or_the_new() {
    loom::model(|| {
        let shared_cell =
            Arc::new(SharedCell::<3> { edition: AtomicU64::new(0), pages: [zeros(), zeros()] });
        shared_cell.write(b"old");
        let writer = thread::spawn({
            let shared_cell = shared_cell.clone();
            move || shared_cell.write(b"new")
        });
        assert!(matches!(&shared_cell.read().unwrap()[..], b"old" | b"new"));
        writer.join().unwrap();
    });
}

/// Two ranks in step 5. Each call takes one of them through two more boundaries.
struct Ranks {
    steps: [Counter; 2],
    cells: [AtomicU64; 1],
}

impl Ranks {
    /// Returns the boundary at which rank `me` learnt the agreed step, and that step.
    fn run(&self, me: usize, asks_at: Option<u64>) -> Option<(u64, u64)> {
        let ballot = Ballot::of(&self.cells, u64::MAX);
        (6..8).find_map(|step| {
            self.steps[me].reach(step);
            match ballot.tally() {
                Tally::Decided(agreed) => Some((step, agreed)),
                Tally::Closed if asks_at != Some(step) => None,
                _ => Some((step, ballot.vote(step, || Some(self.steps[1 - me].get())))),
            }
        })
    }
}

#[test]
fn no_rank_passes_the_agreed_step_without_knowing_it() {
    for other_asks_at in [None, Some(6), Some(7)] {
        loom::model(move || {
            let steps = from_fn(|_| Counter(AtomicU64::new(5)));
            let ranks = Arc::new(Ranks { steps, cells: zeros() });
            let other = thread::spawn({
                let ranks = ranks.clone();
                move || ranks.run(1, other_asks_at)
            });
            let (learnt_at, agreed) = ranks.run(0, Some(6)).unwrap();
            assert!(learnt_at <= agreed);
            match other.join().unwrap() {
                Some((learnt_at, same)) => assert!(same == agreed && learnt_at <= agreed),
                None => assert!(agreed >= 8, "rank 1 went through step {agreed} unaware"),
            }
        });
    }
}
