//! A process's place in a segment: its slot, and the monitor's lease when it holds that.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::time::Duration;

use dyn_prof_os::host;
use dyn_prof_protocol::id::Token;
use dyn_prof_protocol::status::{MemoryUse, RankRecord};

use super::layout::{SLOTS, STEP_TIMES, Slot};
use super::locks::Lock;
use super::registry::GATE_TIMEOUT;
use super::{JobRecord, Name, Segment, Ticket};
use crate::control::ControlDir;

/// A monitor that is silent for this long is stopped or stuck, and another rank takes over.
const LEASE: Duration = Duration::from_secs(3);

pub struct Member {
    segment: Segment,
    /// Holds the slot's lock.
    lock_file: File,
    index: usize,
    token: Token,
    joined_at: Ticket,
}

impl Member {
    /// Joins the segment of `dir`, making it if no live process is in it.
    pub fn join(dir: &ControlDir, record: RankRecord) -> io::Result<Self> {
        let name = Name::of(dir);
        Self::join_named(name, record).map_err(|error| {
            let path = name.path();
            io::Error::other(format!("cannot use the shared memory {}: {error}", path.display()))
        })
    }

    fn join_named(name: Name, record: RankRecord) -> io::Result<Self> {
        let lock_file = name.enter()?;
        let segment = Segment::open(name)?;
        let is_free = |&index: &usize| {
            // The gate keeps others out, so a dead process's token can go before its slot looks live.
            let free = !Lock::Slot(index).is_held(&lock_file);
            if free {
                segment.memory.slots[index].token.store(0, Release);
            }
            free && Lock::Slot(index).try_take(&lock_file).is_ok_and(|taken| taken)
        };
        let index = (0..SLOTS).find(is_free).ok_or_else(|| {
            io::Error::other(format!("{SLOTS} processes have joined it; use another directory"))
        })?;
        let joined_at = segment.generation();
        let member = Self { segment, lock_file, index, token: host::unique(), joined_at };
        member.jump_to(0, host::now_ns());
        member.answer_history_call(0);
        member.publish_memory(MemoryUse::default());
        member.publish(&RankRecord { cursor: joined_at, ..record });
        Lock::Gate.release(&member.lock_file);
        Ok(member)
    }

    #[inline]
    pub fn segment(&self) -> &Segment {
        &self.segment
    }

    /// Its name in an audience.
    pub fn token(&self) -> Token {
        self.token
    }

    /// The ticket of the first message that is meant for it.
    pub fn joined_at(&self) -> Ticket {
        self.joined_at
    }

    /// The descriptor that a forked child must close, or it would keep this member alive.
    pub fn lock_descriptor(&self) -> BorrowedFd<'_> {
        self.lock_file.as_fd()
    }

    #[inline]
    fn slot(&self) -> &Slot {
        &self.segment.memory.slots[self.index % SLOTS]
    }

    /// Publishes that `step` begins at `now_ns`, after a step of `last_ns`.
    #[inline]
    pub fn reach(&self, step: u64, now_ns: u64, last_ns: u64) {
        let slot = self.slot();
        slot.step_times_ns[step as usize % STEP_TIMES].store(last_ns, Relaxed);
        slot.stepped_ns.store(now_ns, Relaxed);
        slot.step.reach(step);
    }

    /// When its step began, but for the time that it was [excused](Self::excuse).
    #[inline]
    pub fn stepped_ns(&self) -> u64 {
        self.slot().stepped_ns.load(Relaxed)
    }

    /// Leaves `time` out of the time of its step.
    pub fn excuse(&self, time: Duration) {
        self.slot().stepped_ns.fetch_add(time.as_nanos() as u64, Relaxed);
    }

    /// Forgets the times of earlier steps that are kept where those of `skipped` would be.
    pub fn skip(&self, skipped: std::ops::Range<u64>) {
        for step in skipped.take(STEP_TIMES) {
            self.slot().step_times_ns[step as usize % STEP_TIMES].store(0, Relaxed);
        }
    }

    /// Publishes a step that does not follow the last one.
    pub fn jump_to(&self, step: u64, now_ns: u64) {
        self.slot().step_times_ns.iter().for_each(|time| time.store(0, Relaxed));
        self.reach(step, now_ns, 0);
    }

    pub fn step(&self) -> u64 {
        self.slot().step.get()
    }

    pub fn in_step(&self) -> Duration {
        host::since(self.stepped_ns())
    }

    /// The median time of its recent steps.
    pub fn step_time(&self) -> Option<Duration> {
        self.slot().step_time()
    }

    pub fn publish_memory(&self, memory: MemoryUse) {
        let cells = self.slot().memory.iter().zip(memory.each());
        cells.for_each(|(cell, bytes)| cell.store(bytes.unwrap_or(0), Relaxed));
    }

    /// Says that its step has a reason to be long.
    pub fn note_excuse(&self) {
        self.slot().excused_ns.store(host::now_ns(), Relaxed);
    }

    pub fn is_overdue(&self) -> bool {
        self.slot().is_overdue()
    }

    /// Publishes its record. One thread at a time may call this.
    pub fn publish(&self, record: &RankRecord) {
        let write =
            |record| serde_json::to_vec(record).is_ok_and(|it| self.slot().record.write(&it));
        if !write(record) {
            write(&RankRecord { error: Some("see the log".to_owned()), ..record.clone() });
        }
        self.slot().token.store(self.token, Release);
    }

    /// Says that it has answered [`Segment::call_for_history`] up to `call`.
    pub fn answer_history_call(&self, call: u64) {
        self.slot().history_call.store(call, Release);
    }

    /// Whether its slot is still as it left it.
    pub fn is_intact(&self) -> bool {
        self.slot().token.load(Acquire) == self.token && self.slot().record.read().is_some()
    }

    /// Becomes the monitor if the last one is dead or silent, and says whether it did.
    pub fn try_lead(&self) -> bool {
        let lease = &self.segment.memory.lease;
        let holder = lease.holder.load(Acquire);
        let beat_ns = lease.heartbeat_ns.load(Acquire);
        let silent = host::now_ns().abs_diff(beat_ns) > LEASE.as_nanos() as u64;
        if !silent && self.segment.slot_of(holder).is_some() {
            return false;
        }
        // First, so that nobody finds the new holder silent.
        lease.heartbeat_ns.store(host::now_ns(), Release);
        lease.holder.compare_exchange(holder, self.token, AcqRel, Acquire).is_ok()
    }

    /// Whether it holds the monitor's lease.
    pub fn leads(&self) -> bool {
        self.segment.memory.lease.holder.load(Acquire) == self.token
    }

    /// Renews its lease, and says whether it is still the monitor.
    pub fn keep_leading(&self) -> bool {
        let leads = self.leads();
        if leads {
            self.segment.memory.lease.heartbeat_ns.store(host::now_ns(), Release);
        }
        leads
    }

    /// Publishes the monitor's record.
    pub fn publish_job(&self, record: &JobRecord) {
        if let Ok(bytes) = serde_json::to_vec(record) {
            self.segment.memory.job.write(&bytes);
        }
    }

    /// Leaves the job, and says whether it was the last one in. The last removes the segment.
    pub fn leave(&self) -> bool {
        let gated = Lock::Gate.take(&self.lock_file, GATE_TIMEOUT).is_ok();
        self.slot().token.store(0, Release);
        Lock::Slot(self.index).release(&self.lock_file);
        let last = gated && self.segment.name.remove_if_unused(&self.lock_file);
        Lock::Gate.release(&self.lock_file);
        self.segment.wake_all();
        last
    }
}
