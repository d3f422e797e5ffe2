//! The calls that have no outcome yet: which to send next, and what each answer settles.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::Dropped;
use crate::frame::{Frame, Kind};
use crate::protocol::{Fault, NO_SESSION, window_is_open};

/// What keeping a call takes besides its payload, so that empty ones are bounded too.
const OVERHEAD: usize = 128;
/// A batch ends once it has this many bytes, so that a lost server is charged with few calls.
const BATCH: usize = 1 << 20;

pub type Outcome = (u64, Result<Vec<u8>, Dropped>);

#[derive(Debug)]
struct Call {
    tag: u64,
    step: u64,
    payload: Arc<Vec<u8>>,
}

#[derive(Debug, Default)]
pub struct InFlight {
    rank: u32,
    max_bytes: usize,
    /// Those that no server has seen. They have no sequence number yet, so a drop leaves no gap.
    fresh: VecDeque<Call>,
    fresh_bytes: usize,
    /// Those that the session's server may have seen, numbered from `answered`.
    sent: VecDeque<Call>,
    sent_bytes: usize,
    session: u64,
    max_payload: u64,
    /// The sequence numbers below which answers have come, the server knows so, and it has calls.
    answered: u64,
    acknowledged: u64,
    written: u64,
    outcomes: Vec<Outcome>,
}

impl InFlight {
    pub fn new(rank: u32, max_bytes: usize) -> Self {
        Self { rank, max_bytes, ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.fresh.is_empty() && self.sent.is_empty()
    }

    /// A call that is larger than all the room may go alone.
    pub fn has_room_for(&self, bytes: usize) -> bool {
        let overhead = (self.fresh.len() + self.sent.len() + 1) * OVERHEAD;
        self.is_empty() || self.fresh_bytes + self.sent_bytes + overhead + bytes <= self.max_bytes
    }

    pub fn push(&mut self, tag: u64, step: u64, payload: Vec<u8>) {
        self.fresh_bytes += payload.len();
        self.fresh.push_back(Call { tag, step, payload: Arc::new(payload) });
    }

    /// Gives a call that was never pushed its outcome.
    pub fn refuse(&mut self, tag: u64, reason: Dropped) {
        self.outcomes.push((tag, Err(reason)));
    }

    pub fn hello(&self) -> Frame {
        Frame::new(Kind::Hello, self.rank, self.answered).with_numbers(&[self.session])
    }

    /// Takes up a new link, on which the server has answered `hello` with `welcome`.
    pub fn resume(&mut self, hello: &Frame, welcome: &Frame) -> Result<(), Fault> {
        // The session may have been given up since it was asked for.
        if welcome.kind != Kind::Welcome || *hello != self.hello() {
            return Err(Fault::OutOfTurn);
        }
        let (session, max_payload) = (welcome.number(0)?, welcome.number(1)?);
        if session != self.session {
            // Whoever had these may have checked them, so they must not go again.
            self.leave_session(Dropped::Restarted);
        }
        if !(self.answered..=self.answered + self.sent.len() as u64).contains(&welcome.sequence) {
            return Err(Fault::OutOfTurn);
        }
        (self.session, self.max_payload) = (session, max_payload);
        (self.acknowledged, self.written) = (self.answered, welcome.sequence);
        Ok(())
    }

    /// What to write now. The acknowledgement is first, since it opens the window for the rest.
    pub fn batch(&mut self) -> Vec<Frame> {
        let mut batch = Vec::new();
        if self.acknowledged < self.answered {
            self.acknowledged = self.answered;
            batch.push(self.signal(Kind::Ack));
        }
        let mut bytes = 0;
        while bytes < BATCH
            && let Some(call) = self.next_call()
        {
            bytes += call.payload.len();
            batch.push(call);
        }
        batch
    }

    /// An `Ack` or a `Bye`.
    pub fn signal(&self, kind: Kind) -> Frame {
        Frame::new(kind, self.rank, self.answered)
    }

    fn next_call(&mut self) -> Option<Frame> {
        let index = (self.written - self.answered) as usize;
        while index == self.sent.len() && window_is_open(self.sent.len(), self.sent_bytes) {
            let call = self.fresh.pop_front()?;
            self.fresh_bytes -= call.payload.len();
            if call.payload.len() as u64 > self.max_payload {
                self.refuse(call.tag, Dropped::TooLarge);
            } else {
                self.sent_bytes += call.payload.len();
                self.sent.push_back(call);
            }
        }
        let Call { step, payload, .. } = self.sent.get(index)?;
        let frame = Frame::new(Kind::Call, self.rank, self.written);
        self.written += 1;
        Some(Frame { step: *step, payload: payload.clone(), ..frame })
    }

    /// Settles the oldest call, since answers come in order.
    pub fn answer(&mut self, frame: Frame) -> Result<(), Fault> {
        let outcome = match frame.kind {
            Kind::Verdict => Ok(Arc::unwrap_or_clone(frame.payload)),
            Kind::Failure => Err(Dropped::Failed),
            _ => return Err(Fault::OutOfTurn),
        };
        if frame.sequence != self.answered || self.answered == self.written {
            return Err(Fault::OutOfTurn);
        }
        let call = self.sent.pop_front().ok_or(Fault::OutOfTurn)?;
        self.sent_bytes -= call.payload.len();
        self.answered += 1;
        self.outcomes.push((call.tag, outcome));
        Ok(())
    }

    /// Drops every call. No answer is taken from then on, until a new session begins.
    pub fn abandon(&mut self, reason: Dropped) {
        self.leave_session(reason);
        self.outcomes.extend(self.fresh.drain(..).map(|call| (call.tag, Err(reason))));
        self.fresh_bytes = 0;
    }

    fn leave_session(&mut self, reason: Dropped) {
        self.outcomes.extend(self.sent.drain(..).map(|call| (call.tag, Err(reason))));
        (self.session, self.sent_bytes) = (NO_SESSION, 0);
        (self.answered, self.acknowledged, self.written) = (0, 0, 0);
    }

    pub fn has_outcomes(&self) -> bool {
        !self.outcomes.is_empty()
    }

    pub fn take_outcomes(&mut self) -> Vec<Outcome> {
        std::mem::take(&mut self.outcomes)
    }
}
