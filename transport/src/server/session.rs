//! One client's calls and answers, which outlive its links.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::frame::{Frame, Kind};
use crate::protocol::{Fault, MAX_VERDICT, window_is_open};

/// How many bytes of verdicts are kept for a client that does not acknowledge them.
const MAX_KEPT: usize = 4 * MAX_VERDICT;

#[derive(Debug)]
struct Slot {
    call_bytes: usize,
    step: u64,
    answer: Option<Frame>,
}

#[derive(Debug, Default)]
pub struct Session {
    pub rank: u32,
    /// One for each call from `acknowledged` on.
    slots: VecDeque<Slot>,
    call_bytes: usize,
    kept_bytes: usize,
    /// The sequence numbers below which the client has the answers, and this link has had them.
    acknowledged: u64,
    written: u64,
    pub checked: u64,
    pub failed: u64,
}

impl Session {
    pub fn new(rank: u32) -> Self {
        Self { rank, ..Self::default() }
    }

    pub fn received(&self) -> u64 {
        self.acknowledged + self.slots.len() as u64
    }

    /// Takes up a new link, whose client has the answers below `answered`.
    pub fn resume(&mut self, answered: u64) -> Result<(), Fault> {
        if answered < self.acknowledged {
            return Err(Fault::OutOfTurn);
        }
        self.acknowledge(answered)?;
        self.written = answered;
        Ok(())
    }

    /// Lets in only the call that is next, so none is checked twice.
    pub fn admit(&mut self, call: &Frame) -> Result<(), Fault> {
        if call.sequence != self.received() {
            return Err(Fault::OutOfTurn);
        }
        if !window_is_open(self.slots.len(), self.call_bytes) {
            return Err(Fault::Overrun);
        }
        let slot = Slot { call_bytes: call.payload.len(), step: call.step, answer: None };
        self.call_bytes += slot.call_bytes;
        self.slots.push_back(slot);
        Ok(())
    }

    /// Answers an admitted call: with `verdict` if there is one and it fits, which it returns.
    pub fn answer(&mut self, sequence: u64, verdict: Option<Vec<u8>>) -> bool {
        let room = MAX_VERDICT.min(MAX_KEPT - self.kept_bytes);
        let verdict = verdict.filter(|it| it.len() <= room);
        let is_verdict = verdict.is_some();
        let (kind, count) = match verdict {
            Some(_) => (Kind::Verdict, &mut self.checked),
            None => (Kind::Failure, &mut self.failed),
        };
        *count += 1;
        let payload = Arc::new(verdict.unwrap_or_default());
        self.kept_bytes += payload.len();
        // A slot stays until its answer is acknowledged.
        let slot = &mut self.slots[(sequence - self.acknowledged) as usize];
        slot.answer = Some(Frame { kind, rank: self.rank, sequence, step: slot.step, payload });
        is_verdict
    }

    /// The answers to write now, in the order of their calls.
    pub fn batch(&mut self) -> Vec<Frame> {
        let unwritten = self.slots.range((self.written - self.acknowledged) as usize..);
        let batch: Vec<_> = unwritten.map_while(|slot| slot.answer.clone()).collect();
        self.written += batch.len() as u64;
        batch
    }

    /// Forgets the answers below `answered`.
    pub fn acknowledge(&mut self, answered: u64) -> Result<(), Fault> {
        while self.acknowledged < answered {
            let Some(Slot { call_bytes, answer: Some(answer), .. }) = self.slots.front() else {
                return Err(Fault::OutOfTurn);
            };
            self.call_bytes -= call_bytes;
            self.kept_bytes -= answer.payload.len();
            self.slots.pop_front();
            self.acknowledged += 1;
            self.written = self.written.max(self.acknowledged);
        }
        Ok(())
    }
}
