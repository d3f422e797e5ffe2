//! The relay: the thread that joins a host's monitor to the job's other hosts, through the
//! key-value store that the job already runs on.
//!
//! | Key | Holds |
//! |---|---|
//! | `counter` | the number of hosts that have joined, and of requests, together |
//! | `host_number/<name>` | the number that a host got when it joined |
//! | `request/<n>` | the requests, in the order in which every host reads them |
//! | `sent/<id>`, `last_save`, `last_firing` | which host passes on a request that several were given |
//! | `step/<id>/<question>` | the step that won |
//! | `clock`, `host/<host>` | a counter that heartbeats advance, and each host's latest status |
//! | `receipts/<host>`, `receipts/<host>/<n>` | the receipts of the requests that a host passed on |
//! | `answers/<host>`, `answers/<host>/<n>` | their stacks, replies and histories, until they are read |
//!
//! In a job that has a secret, every value is [signed](signing), and every request quotes the hosts'
//! [`nonces`]. In any other, [`trust`] lets through only profiles, and questions for a history.
//!
//! A host's relay keeps its [`state`] in the segment, for the rank that takes over.
//!
//! An idle host makes one call per poll, and only a host that someone is looking at reads the
//! others' status, so the traffic grows no faster than the number of hosts.

mod agreement;
mod allowance;
mod answers;
mod claims;
mod copies;
mod exchange;
mod feed;
mod host_instant;
mod host_reports;
mod nonces;
mod receipts;
mod signing;
mod state;
mod trust;

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use dyn_prof_os::host;
use dyn_prof_protocol::message::Message;

use self::exchange::Exchange;
use self::signing::{Secret, SignedStore};
use self::state::State;
use crate::control::ControlDir;
use crate::segment::{LinkState, Member};
use crate::settings::Settings;
use crate::snapshot::Snapshot;
use crate::store::{Store, TcpStore};

/// How long a save waits to learn whether another host has passed on the same.
const CLAIM_TIMEOUT: Duration = Duration::from_millis(1500);

/// Whether another host waits for something of `member`'s that the relay can still send.
pub fn awaits(member: &Member) -> bool {
    let (segment, token) = (member.segment(), member.token());
    segment.link().state() == LinkState::Up
        && State::load(segment)
            .is_some_and(|it| it.receipts.awaits(token) || it.answers.awaits(token))
}

/// Whether other hosts still owe the host of `member` receipts that its relay can fetch.
pub fn expects_receipts(member: &Member, control: &ControlDir) -> bool {
    let segment = member.segment();
    let state = State::load(segment).filter(|_| segment.link().state() == LinkState::Up);
    state.filter(|it| it.receipts.has_asked()).is_some_and(|state| {
        let job = Snapshot::take_all(control);
        let far = job.ranks().filter(|rank| !job.is_near(rank.token));
        far.flat_map(|rank| &rank.record.pending).any(|id| state.receipts.expects(id))
    })
}

/// A message from this host's files.
struct Outgoing {
    message: Message,
    /// For a save or a firing: what is the same on every host, and where to say whether it is new to the job.
    save: Option<(u64, Sender<bool>)>,
}

pub(crate) struct Relay {
    member: Arc<Member>,
    outgoing: Sender<Outgoing>,
    thread: JoinHandle<()>,
}

impl Relay {
    /// `name` is this host's alone, and outlasts its monitor.
    pub fn spawn(member: Arc<Member>, settings: Settings, name: String) -> io::Result<Self> {
        let (outgoing, receiver) = mpsc::channel();
        let own = member.clone();
        let thread = host::spawn("dyn-prof-relay", move || run(&own, &settings, &name, &receiver))?;
        Ok(Self { member, outgoing, thread })
    }

    /// Passes on a command.
    pub fn share(&self, message: &Message) {
        if self.is_up() && !message.local {
            let _ = self.outgoing.send(Outgoing { message: message.clone(), save: None });
        }
    }

    /// Passes on a save or a firing, unless another host has just passed on one with the same
    /// `digest`. Says whether it is new.
    pub fn share_once(&self, message: &Message, digest: u64) -> bool {
        let (verdict, is_new) = mpsc::channel();
        if self.is_up() {
            let _ = self
                .outgoing
                .send(Outgoing { message: message.clone(), save: Some((digest, verdict)) });
            return is_new.recv_timeout(CLAIM_TIMEOUT).unwrap_or(true);
        }
        true
    }

    fn is_up(&self) -> bool {
        self.member.segment().link().state() == LinkState::Up
    }

    /// Ends it, and waits for it to send the last receipts.
    pub fn stop(self) {
        drop(self.outgoing);
        let _ = self.thread.join();
    }
}

fn run(member: &Member, settings: &Settings, name: &str, outgoing: &Receiver<Outgoing>) {
    let link = member.segment().link();
    // Whatever comes while there is no connection is this host's alone.
    let rest = |time| {
        let until = Instant::now() + time;
        loop {
            if let Err(end) = outgoing.recv_timeout(until.saturating_duration_since(Instant::now()))
            {
                return end == RecvTimeoutError::Timeout;
            }
        }
    };
    let is_takeover = link.state() == LinkState::Up;
    let mut address =
        State::load(member.segment()).and_then(|it| it.address).filter(|_| is_takeover);
    while address.is_none() && !settings.connector.is_ready() {
        if !rest(Duration::from_millis(20)) {
            return;
        }
    }
    let secret = Secret::from_environment().unwrap_or_else(|error| {
        settings.logger.error(&format!("the job's store will carry only profiles: {error}"));
        None
    });
    let mut backoff = Duration::from_secs(1);
    loop {
        let store = match address.take() {
            Some(address) => TcpStore::at(address).map(|it| Some(Box::new(it) as Box<dyn Store>)),
            None => settings.connector.connect(),
        };
        let result = store.and_then(|store| match store {
            Some(store) => {
                Exchange::join(SignedStore::new(store, secret.clone()), member, settings, name)?
                    .run(outgoing)
            }
            None => Ok(()),
        });
        let Err(error) = result else { return };
        if member.leads() && link.lose() {
            let text = format!(
                "cannot reach the job's store, so this host works alone until it can: {error}"
            );
            settings.logger.note(&text);
            backoff = Duration::from_secs(1);
        }
        if !rest(backoff) {
            return;
        }
        backoff = (backoff * 2).min(Duration::from_secs(60));
    }
}
