//! The shared memory in which one host's ranks, their monitor and local readers meet.
//!
//! A [`Segment`] is anyone's view of it. A [`Member`] is a process's place in it.

mod ballot;
mod frame;
mod history_queue;
mod layout;
mod link;
mod locks;
mod mapping;
mod member;
mod message_ring;
mod registry;
mod shared_cell;

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::atomic;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::{Duration, Instant};

use dyn_prof_os::host;
use dyn_prof_protocol::FORMAT;
use dyn_prof_protocol::id::{Id, Ticket, Token};
use dyn_prof_protocol::message::Message;
use dyn_prof_protocol::status::{HostStatus, RankStatus, millis};
use rustix::thread::futex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use self::layout::{Messages, Slot};
use self::locks::Lock;
use self::mapping::Mapping;
use crate::saves::Saves;
use crate::triggers::History;

// The protocols take their atomics from here, so that the model checker can supply its own.

pub use self::ballot::{Ballot, Tally};
pub use self::history_queue::HistoryQueue;
pub use self::link::{Link, LinkState};
pub use self::member::Member;
pub use self::registry::{Name, is_on_this_host, sweep, visible_name};

/// What the monitor keeps in the segment, for readers and for its successor.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct JobRecord {
    pub dir: PathBuf,
    /// This segment's file in `status/`.
    pub status_file: String,
    /// How often the monitor looks at the files.
    pub poll_interval_ms: u64,
    /// What is wrong with the config file.
    pub last_error: Option<String>,
    /// The saves that have been dealt with.
    pub saves: Saves,
    /// What the triggers have done.
    pub triggers: History,
}

/// What the ranks may have to agree on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Question {
    /// At which step does the capture start?
    Start,
    /// At which step does a timed capture stop?
    Stop,
}

pub struct Segment {
    name: Name,
    /// Holds no lock, so that it sees everyone's.
    file: File,
    memory: Mapping,
}

impl Segment {
    pub fn open(name: Name) -> io::Result<Self> {
        Ok(Self { name, file: name.open(false)?, memory: Mapping::open(&name.to_string())? })
    }

    /// The segments on this host that this process may read, and that a job is in.
    pub fn all_live() -> impl Iterator<Item = Self> {
        let readable = Name::all().into_iter().filter(|name| name.is_readable());
        readable.filter_map(|name| Self::open(name).ok()).filter(|it| Lock::Slots.is_held(&it.file))
    }

    pub fn name(&self) -> Name {
        self.name
    }

    /// Whether it was cut short under this process, which now has a copy to itself.
    pub fn is_private(&self) -> bool {
        self.memory.is_private()
    }

    /// The ticket that the next message will get.
    #[inline]
    pub fn generation(&self) -> Ticket {
        self.memory.messages.head()
    }

    pub fn post(&self, message: &Message) -> io::Result<Ticket> {
        let ticket = self.memory.messages.post(&serde_json::to_vec(message)?);
        self.wake_all();
        ticket.ok_or(io::Error::other("the request is too large; shorten its metadata"))
    }

    /// The messages from ticket `from` up to `to`, oldest first, as far as they are still there.
    pub fn messages(&self, from: Ticket, to: Ticket) -> impl Iterator<Item = (Ticket, Message)> {
        Messages::tickets(from, to)
            .filter_map(|ticket| Some((ticket, decode(self.memory.messages.read(ticket))?)))
    }

    /// Sleeps until the generation is past `seen`, someone wakes all, or `timeout` has passed.
    pub fn wait(&self, seen: Ticket, timeout: Duration) {
        let timeout = timeout.try_into().ok();
        let _ =
            futex::wait(&self.memory.messages.head, futex::Flags::empty(), seen, timeout.as_ref());
    }

    /// Ends every process's [`wait`](Self::wait).
    pub fn wake_all(&self) {
        let _ = futex::wake(&self.memory.messages.head, futex::Flags::empty(), i32::MAX as u32);
    }

    /// The ballot on `question` for the request `id`.
    pub fn ballot(&self, id: &Id, question: Question) -> Ballot<'_> {
        Ballot::of(&self.memory.ballots, id.key() ^ question as u64)
    }

    /// Notes that this host's ranks choose the steps of `id` without the job's other hosts.
    pub fn set_apart(&self, id: &Id) {
        self.apartness(id).open();
    }

    /// Whether they did. The link's state is no guide to that, since it changes.
    pub fn is_apart(&self, id: &Id) -> bool {
        self.apartness(id).tally() != Tally::Closed
    }

    /// The cell after those of the questions, used as a flag.
    fn apartness(&self, id: &Id) -> Ballot<'_> {
        Ballot::of(&self.memory.ballots, id.key() ^ (Question::Stop as u64 + 1))
    }

    /// This host's link to the job's other hosts.
    pub fn link(&self) -> &Link {
        &self.memory.link
    }

    /// What this host's recorders have recorded lately.
    pub fn history(&self) -> &HistoryQueue {
        &self.memory.history
    }

    /// Has the recorders hand over all that they have, and waits up to `timeout` for that.
    pub fn call_for_history(&self, timeout: Duration) {
        let (call, started) = (self.history().call(), Instant::now());
        while self.live_slots().any(|slot| slot.history_call.load(Acquire) < call)
            && started.elapsed() < timeout
        {
            self.wake_all();
            std::thread::sleep(Duration::from_millis(2));
        }
    }

    /// The monitor's record, once it has written one.
    pub fn job(&self) -> Option<JobRecord> {
        decode(self.memory.job.read())
    }

    pub fn ranks(&self) -> Vec<RankStatus> {
        self.live_slots().filter_map(rank_status).collect()
    }

    /// The times of the latest steps of the process `token`, oldest first.
    pub fn step_times(&self, token: Token) -> Vec<Duration> {
        self.slot_of(token).map(|slot| slot.step_times(layout::STEP_TIMES)).unwrap_or_default()
    }

    /// The step that the process `token` is in, and the times of the steps just before it.
    pub fn latest_steps(&self, token: Token) -> Option<(u64, Vec<Duration>)> {
        let slot = self.slot_of(token)?;
        (0..4).find_map(|_| {
            // Not the whole ring, whose oldest time is the next to be overwritten.
            let (step, times) = (slot.step.get(), slot.step_times(layout::STEP_TIMES - 1));
            (slot.step.get() == step).then_some((step, times))
        })
    }

    /// This host's part of the job.
    pub fn host_status(&self) -> HostStatus {
        /// A message's id, without the cost of building the rest.
        #[derive(Deserialize)]
        struct Label {
            id: Id,
        }
        let (job, head) = (self.job().unwrap_or_default(), self.generation());
        let label = |ticket| Some((decode::<Label>(self.memory.messages.read(ticket))?.id, ticket));
        let is_whole =
            |file: std::fs::Metadata| file.nlink() > 0 && file.len() == mapping::BYTES as u64;
        let is_shared = !self.is_private() && self.file.metadata().is_ok_and(is_whole);
        HostStatus {
            format: FORMAT,
            version: dyn_prof_protocol::VERSION.to_owned(),
            host: host::name().to_owned(),
            segment: is_shared.then(|| registry::locate(self.name)),
            poll_interval_ms: job.poll_interval_ms,
            last_error: job.last_error,
            delivered: Messages::tickets(head.wrapping_add(1), head).filter_map(label).collect(),
            ranks: self.ranks(),
        }
    }

    fn live_slots(&self) -> impl Iterator<Item = &Slot> {
        let slots = self.memory.slots.iter().enumerate();
        slots
            .filter(|(index, slot)| {
                slot.token.load(Acquire) != 0 && Lock::Slot(*index).is_held(&self.file)
            })
            .map(|(_, slot)| slot)
    }

    fn slot_of(&self, token: Token) -> Option<&Slot> {
        let mut slots = self.memory.slots.iter().enumerate();
        let found = slots.find(|(index, slot)| {
            token != 0
                && slot.token.load(Acquire) == token
                && Lock::Slot(*index).is_held(&self.file)
        });
        found.map(|(_, slot)| slot)
    }
}

fn rank_status(slot: &Slot) -> Option<RankStatus> {
    let status = RankStatus {
        token: slot.token.load(Acquire),
        record: decode(slot.record.read())?,
        host: host::name().to_owned(),
        step: slot.step.get(),
        step_ms: slot.step_time().map(millis),
        in_step_ms: millis(host::since(slot.stepped_ns.load(Relaxed))),
        overdue: slot.is_overdue(),
        is_excused: slot.is_excused(),
        lease_left_ms: None,
        age_ms: 0.0,
        memory: slot.memory.each_ref().map(|it| Some(it.load(Relaxed)).filter(|&it| it > 0)).into(),
    };
    Some(status.allow_for_pause())
}

fn decode<T: DeserializeOwned>(bytes: Option<Vec<u8>>) -> Option<T> {
    serde_json::from_slice(&bytes?).ok()
}
