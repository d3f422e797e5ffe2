//! All sessions: which link has each, whose call is checked next, and when one is forgotten.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Condvar;

use super::session::Session;
use crate::frame::{Frame, Kind};
use crate::protocol::Fault;

pub const MAX_SESSIONS: usize = 1024;
/// How long a session waits for its client to come back.
const EXPIRY: Duration = Duration::from_secs(60);

/// A link's right to a session, until the link ends or a newer one takes over.
#[derive(Debug, Clone, Copy)]
pub struct Ticket {
    pub session: u64,
    link: u64,
}

/// `C` is a call that waits for a worker.
pub struct Entry<C> {
    pub session: Session,
    /// Wakes the writer of its link.
    pub answered: Arc<Condvar>,
    peer: String,
    links: u64,
    /// Since when it has had no link.
    alone: Option<Instant>,
    waiting: VecDeque<C>,
}

impl<C> Entry<C> {
    pub fn name(&self) -> String {
        format!("rank {} at {}", self.session.rank, self.peer)
    }

    /// Its line in the log.
    fn closing_line(&self, ending: &str) -> String {
        self.answered.notify_all();
        let Session { checked, failed, .. } = self.session;
        let unchecked = self.session.received() - checked - failed;
        format!(
            "{} {ending}: {checked} checked, {failed} failed, {unchecked} unchecked, {} reconnects",
            self.name(),
            self.links - 1
        )
    }
}

pub struct Sessions<C> {
    members: HashMap<u64, Entry<C>>,
    /// The sessions that have calls waiting. Each gets one checked in turn.
    turns: VecDeque<u64>,
}

impl<C> Sessions<C> {
    pub fn new() -> Self {
        Self { members: HashMap::new(), turns: VecDeque::new() }
    }

    /// Gives the sender of `hello` its session, or else one named `new`. `None` if there is no room.
    pub fn join(&mut self, hello: &Frame, peer: &str, new: u64) -> Result<Option<Ticket>, Fault> {
        if hello.kind != Kind::Hello {
            return Err(Fault::OutOfTurn);
        }
        let session = hello.number(0)?;
        if let Some(entry) = self.members.get_mut(&session) {
            entry.session.resume(hello.sequence)?;
            (entry.links, entry.alone) = (entry.links + 1, None);
            entry.answered.notify_all();
            return Ok(Some(Ticket { session, link: entry.links }));
        }
        if self.members.len() >= MAX_SESSIONS {
            return Ok(None);
        }
        let entry = Entry {
            session: Session::new(hello.rank),
            answered: Arc::default(),
            peer: peer.to_owned(),
            links: 1,
            alone: None,
            waiting: VecDeque::new(),
        };
        self.members.insert(new, entry);
        Ok(Some(Ticket { session: new, link: 1 }))
    }

    pub fn get(&mut self, session: u64) -> Option<&mut Entry<C>> {
        self.members.get_mut(&session)
    }

    /// The entry, if `ticket` still holds.
    pub fn holder(&mut self, ticket: Ticket) -> Result<&mut Entry<C>, Fault> {
        let entry = self.get(ticket.session);
        entry.filter(|it| it.links == ticket.link && it.alone.is_none()).ok_or(Fault::OutOfTurn)
    }

    /// Queues `call`, which came in `frame`.
    pub fn admit(&mut self, ticket: Ticket, frame: &Frame, call: C) -> Result<(), Fault> {
        let entry = self.holder(ticket)?;
        entry.session.admit(frame)?;
        entry.waiting.push_back(call);
        if entry.waiting.len() == 1 {
            self.turns.push_back(ticket.session);
        }
        Ok(())
    }

    /// The call to check next, and its session.
    pub fn next(&mut self) -> Option<(u64, C)> {
        let session = self.turns.pop_front()?;
        let waiting = &mut self.members.get_mut(&session)?.waiting;
        let call = waiting.pop_front()?;
        if !waiting.is_empty() {
            self.turns.push_back(session);
        }
        Some((session, call))
    }

    /// Keeps the session of a link that broke.
    pub fn disconnect(&mut self, ticket: Ticket, now: Instant) {
        if let Ok(entry) = self.holder(ticket) {
            entry.alone = Some(now);
            entry.answered.notify_all();
        }
    }

    /// Ends a session whose client said goodbye. This and the next two return lines for the log.
    pub fn leave(&mut self, ticket: Ticket) -> Vec<String> {
        self.remove("ended", |session, _| session == ticket.session)
    }

    /// Ends the sessions whose clients have not come back.
    pub fn expire(&mut self, now: Instant) -> Vec<String> {
        self.remove("was lost", |_, entry| entry.alone.is_some_and(|since| now >= since + EXPIRY))
    }

    pub fn clear(&mut self) -> Vec<String> {
        self.remove("was cut off", |_, _| true)
    }

    fn remove(&mut self, ending: &str, goes: impl Fn(u64, &Entry<C>) -> bool) -> Vec<String> {
        let gone = self.members.extract_if(|session, entry| goes(*session, entry));
        let lines = gone.map(|(_, entry)| entry.closing_line(ending)).collect();
        self.turns.retain(|session| self.members.contains_key(session));
        lines
    }
}
