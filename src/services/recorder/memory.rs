//! The memory of the rank's workers, the room that is left, and allocations that fail.

use std::time::Duration;

use dyn_prof_analysis::history::{Event, EventKind, Measure, Shortage, Usage};
use dyn_prof_analysis::ownership::own_frames;
use dyn_prof_os::host;
use dyn_prof_os::memory::Room;
use dyn_prof_os::shared_tensors::SharedTensors;
use dyn_prof_os::workers::Workers;
use dyn_prof_protocol::status::MemoryUse;

use crate::context::RankContext;
use crate::runtime::ThreadReader;

const PERIOD: Duration = Duration::from_millis(500);
/// It rests this many times the CPU time of a reading, which grows with the host's processes.
const REST_FACTOR: u32 = 1500;
const MAX_REST: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Memory {
    workers: Workers,
    shared: SharedTensors,
    /// Apart, since the room is the more urgent, and a process may have many mappings.
    room_pace: Pace,
    shared_pace: Pace,
    worker_bytes: u64,
    shared_bytes: u64,
    room: Room,
    is_falling_fast: bool,
    latest: MemoryUse,
}

#[derive(Default)]
struct Pace {
    due_ns: u64,
}

impl Pace {
    fn if_due(&mut self, now_ns: u64, read: impl FnOnce()) {
        if now_ns >= self.due_ns {
            let began = host::thread_time();
            read();
            let cost = host::thread_time().saturating_sub(began);
            // The first reading looks at every process.
            let cost = if self.due_ns == 0 { Duration::ZERO } else { cost };
            self.due_ns = now_ns + (cost * REST_FACTOR).clamp(PERIOD, MAX_REST).as_nanos() as u64;
        }
    }
}

impl Memory {
    /// Adds the latest figures to `usage`, and returns all that the rank's status shows.
    pub fn add_to(&mut self, usage: &mut Usage, now_ns: u64) -> MemoryUse {
        let resident = usage.get(Measure::ResidentBytes);
        self.room_pace.if_due(now_ns, || {
            let before = std::mem::replace(&mut self.room, Room::read());
            self.is_falling_fast = self.room.least() < before.least().map(|it| it / 4 * 3);
            self.worker_bytes = self.workers.bytes(resident);
        });
        self.shared_pace.if_due(now_ns, || self.shared_bytes = self.shared.bytes());
        if resident > 0 {
            usage.add(Measure::ResidentBytes, resident.saturating_add(self.shared_bytes));
        }
        usage.add(Measure::WorkerBytes, self.worker_bytes);
        // A measure that is 0 is not kept.
        usage.add(Measure::HostRoomBytes, self.room.host.map_or(0, |it| it.max(1)));
        usage.add(Measure::CgroupRoomBytes, self.room.cgroup.map_or(0, |it| it.max(1)));

        let known = |measure| Some(usage.get(measure)).filter(|&it| it > 0);
        let MemoryUse {
            device_allocated_bytes: allocated, device_reserved_bytes: reserved, ..
        } = self.latest;
        self.latest = MemoryUse {
            resident_bytes: known(Measure::ResidentBytes),
            worker_bytes: known(Measure::WorkerBytes),
            device_allocated_bytes: known(Measure::DeviceAllocatedBytes).or(allocated),
            device_reserved_bytes: known(Measure::DeviceReservedBytes).or(reserved),
        };
        self.latest
    }

    /// Whether the kernel may kill the rank before the next batch is due. It says so once.
    pub fn take_alarm(&mut self) -> bool {
        std::mem::take(&mut self.is_falling_fast)
    }
}

/// Puts in the journal the failed allocation that a thread waits with, and says whether one did.
pub fn note_shortage(
    context: &RankContext,
    mut reader: Option<&mut (dyn ThreadReader + '_)>,
) -> bool {
    let note = |mut shortage: Shortage, thread| {
        // A device's backward pass runs on a thread without Python.
        let threads = [thread, context.boundaries.thread().0].into_iter();
        let mut stacks = threads.filter_map(|it| Some(reader.as_mut()?.read(it)?.frames));
        if shortage.frames.is_empty() {
            shortage.frames = stacks.find(|it| !it.is_empty()).unwrap_or_default();
        }
        shortage.frames = own_frames(&shortage.frames);
        if shortage.reserved_bytes.is_none() {
            shortage.held_bytes = crate::memory::resident().unwrap_or(0);
            shortage.free_bytes = Room::read().least();
        }
        let (step, kind) = (context.step(), EventKind::OutOfMemory(shortage.into()));
        context.journal.add_event(Event { first_step: step, last_step: step, kind });
    };
    context.shortages.take(note).is_some()
}
