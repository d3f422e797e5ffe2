//! The task `dump`: takes entries from the job's threads, and has a thread of ours write them.

mod names;
mod selection;
mod sources;
mod step_files;
mod writer;

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use dyn_prof_analysis::dump::Value;
use dyn_prof_analysis::tensor::file::Format;
use dyn_prof_analysis::tensor::{Stats, Tensor};
use dyn_prof_os::host;
use dyn_prof_protocol::message::Origin;
use dyn_prof_protocol::receipt::{Outcome, Shed};
use dyn_prof_protocol::request::{DumpOptions, TensorFormat};
use dyn_prof_protocol::stacks::Frame;
use parking_lot::Mutex;

pub use self::selection::Choice;
use self::selection::Selection;
use self::writer::{Item, Writer};
use crate::capture::{
    BACKLOG_SHARE, Backlog, DISK_STALL_TIMEOUT, OUT_OF_TIME, Quota, SLOW_DISK, Throttle, Work,
};
use crate::memory::MIB;
use crate::tensor_files::file_name;
use crate::{Capture, Error};

const TOO_LARGE: &str = "a tensor was too large to copy; raise limits.max_disk_mb above its size, and limits.max_memory_mb above twice that, or four times on a device";
const ON_DEVICE: &str =
    "the device could not be waited for, as in a CUDA graph's capture; dump other steps";
/// About what each value of an entry takes in memory.
const VALUE_BYTES: usize = 320;
/// How many times faster than the host a device reduces a tensor, at the least.
const DEVICE_SPEEDUP: usize = 16;

/// A call that has ended.
#[derive(Debug)]
pub struct Entry {
    /// Such as `Module.head.Linear.forward.0`.
    pub name: String,
    /// The entry that it was made within.
    pub parent: Option<String>,
    /// The number of its stack: see [`Dump::add_stack`].
    pub stack: Option<usize>,
    /// What went in and came out.
    pub value: Value,
}

/// One rank's dump, while it is being recorded.
pub struct Dump {
    capture: Capture,
    /// What bounds the time for which it holds the job.
    pub throttle: Arc<Throttle>,
    state: Mutex<State>,
    backlog: Arc<Backlog<Item>>,
    /// Each has its own, so that entries are not shed for want of the room that values took.
    values: Quota,
    entries: Quota,
}

#[derive(Default)]
struct State {
    selection: Selection,
    /// The step that is being recorded.
    step: Option<u64>,
    /// Whether nothing of it has been shed.
    is_whole: bool,
    /// Its tensor files so far. Keys such as `1` and `"1"` would give two the same name.
    files: HashSet<String>,
    /// Entries that wait for statistics from a device, and all that must be written after them.
    held: Vec<Held>,
    /// Whether the writer has yet to get the present step.
    is_step_held: bool,
}

enum Held {
    Entry(Entry),
    Boundary(Item),
}

impl Dump {
    /// Starts the writer of `capture`, whose receipt will say what it wrote.
    pub fn begin(capture: &Capture) -> Result<Self, Error> {
        let (backlog, throttle) = (Arc::default(), Arc::new(Throttle::new(capture.clone())));
        let writer = Writer::new(capture.clone(), throttle.clone(), Arc::clone(&backlog));
        let thread = host::spawn("dyn-prof-dump", move || writer.run())?;
        let (to_close, theirs) = (Arc::clone(&backlog), throttle.clone());
        capture.on_finish(move |receipt| {
            theirs.close();
            to_close.close();
            match thread.join() {
                Ok(written) => written.fill_receipt(receipt),
                Err(_) => receipt.downgrade(Outcome::Failed, "the dump's writer panicked"),
            }
            theirs.fill_receipt(receipt);
        });
        let request = &capture.spec().request;
        let state = State { selection: Selection::new(&request.dump), ..State::default() }.into();
        // A share, so that the backlog alone never brings the process to its limit.
        let bytes = request.limits.max_memory_mb * MIB * BACKLOG_SHARE;
        let quota = |fifths| Quota::new((bytes * fifths / 5.0) as usize, DISK_STALL_TIMEOUT);
        let (values, entries) = (quota(4.0), quota(1.0));
        Ok(Self { capture: capture.clone(), throttle, state, backlog, values, entries })
    }

    /// What was asked for.
    pub fn options(&self) -> &DumpOptions {
        &self.capture.spec().request.dump
    }

    /// Ends a step and begins `step`. Returns whether that one is recorded.
    pub fn begin_step(&self, step: u64) -> bool {
        self.throttle.begin_step();
        let mut state = self.state.lock();
        self.end_step(&mut state);
        let is_picked = self.options().picks(step);
        self.capture.state.is_step_empty.store(is_picked, Relaxed);
        if is_picked {
            (state.step, state.is_whole) = (Some(step), true);
            state.selection.begin_step();
            state.files.clear();
            self.send_in_turn(&mut state, Item::Begin(step));
        }
        is_picked
    }

    /// Ends the recording, at a boundary or within a step. Nothing may be held.
    pub fn stop(&self) {
        let mut state = self.state.lock();
        let present = self.capture.handle.upgrade().map(|rank| rank.step());
        if state.step.is_some() && state.step != present {
            self.end_step(&mut state);
        } else if state.step.is_some()
            && self.capture.spec().origin == Origin::Block
            && self.is_whole(&state)
        {
            self.backlog.push(Item::EndOfBlock);
        }
        self.backlog.close();
        state.selection.warnings().for_each(|warning| self.capture.warn(warning));
    }

    /// Whether [`open`](Self::open) may wait for the writer.
    pub fn is_behind(&self) -> bool {
        !self.entries.has_room(0)
    }

    /// Decides on an entry whose call begins. [`close`](Self::close) must follow.
    pub fn open(&self, name: &str, is_backward: bool) -> Choice {
        let mut choice = self.state.lock().selection.open(name, is_backward);
        if (choice.inputs || choice.outputs)
            && let Err(why) = self.make_room(Work::Entries, &self.entries, 0)
        {
            self.shed(why, |shed| shed.entries += 1);
            (choice.inputs, choice.outputs) = (false, false);
        }
        choice
    }

    /// Notes that the call which got `choice` has ended.
    pub fn close(&self, choice: Choice) {
        self.state.lock().selection.close(choice);
    }

    /// Gives the frames of the stack with the next number, from 0.
    pub fn add_stack(&self, frames: Vec<Frame>) {
        self.backlog.push(Item::Stack(frames));
    }

    /// Keeps `entry` for [`release`](Self::release), and returns how many are kept.
    pub fn add(&self, entry: Entry) -> usize {
        let mut state = self.state.lock();
        self.capture.state.is_step_empty.store(false, Relaxed);
        state.held.push(Held::Entry(entry));
        state.held.len()
    }

    /// Has all that is kept written, with the statistics that have been `fetched` from devices.
    pub fn release(&self, fetched: &[Option<Stats>]) {
        let (mut state, mut lost) = (self.state.lock(), 0);
        let mut is_step_whole = true;
        for held in state.held.drain(..) {
            self.backlog.push(match held {
                Held::Entry(mut entry) => {
                    let absent = entry.value.redeem(fetched);
                    (lost, is_step_whole) = (lost + absent, is_step_whole && absent == 0);
                    let claim = self.entries.claim(entry.value.count() * VALUE_BYTES);
                    Item::Entry(entry, claim)
                }
                Held::Boundary(Item::End { is_whole }) => {
                    Item::End { is_whole: std::mem::replace(&mut is_step_whole, true) && is_whole }
                }
                Held::Boundary(item) => item,
            });
        }
        state.is_whole &= is_step_whole;
        state.is_step_held = false;
        if lost > 0 {
            self.throttle.shed(ON_DEVICE, |shed| shed.statistics += lost);
        }
    }

    /// Whether the writer has yet to get a boundary, for the entries that are kept before it.
    pub fn is_step_held(&self) -> bool {
        self.state.lock().is_step_held
    }

    /// Whether there is time to measure a tensor of `bytes`. If not, its statistics are shed.
    pub fn admits_statistics(&self, bytes: usize, is_on_device: bool) -> bool {
        let cost = if is_on_device { bytes / DEVICE_SPEEDUP } else { bytes };
        let fits = cost < self.throttle.readable_bytes(Work::Entries);
        if !fits {
            self.shed(OUT_OF_TIME, |shed| shed.statistics += 1);
        }
        fits
    }

    /// Whether to read the values of a tensor of `bytes`, for a checksum or to [`save`](Self::save)
    /// them. If not, they are shed. This waits if the writer is far behind.
    pub fn admits_values(&self, bytes: usize, is_on_device: bool, saves: bool) -> bool {
        let limits = self.capture.spec().request.limits;
        let copies = usize::from(is_on_device) + usize::from(saves);
        let room = if bytes.saturating_mul(copies) as f64 > limits.max_memory_mb * MIB / 2.0
            || saves && bytes as f64 > limits.max_disk_mb * MIB
        {
            Err(TOO_LARGE)
        } else if bytes >= self.throttle.readable_bytes(Work::Values) {
            Err(OUT_OF_TIME)
        } else if !saves {
            Ok(())
        } else if self.is_step_held() {
            Err(ON_DEVICE)
        } else {
            self.make_room(Work::Values, &self.values, bytes)
        };
        room.inspect_err(|why| self.shed(why, |shed| shed.values += 1)).is_ok()
    }

    /// Has `tensor` saved, and returns the name of its file.
    pub fn save(&self, stem: &str, tensor: Tensor) -> Option<String> {
        let format = match self.options().tensor_format {
            TensorFormat::Safetensors => Format::Safetensors.or_for(tensor.dtype),
            TensorFormat::Pt => Format::Pt,
        };
        let numbered = (2..).map(|number| format!("{stem}-{number}"));
        let mut names =
            [stem.to_owned()].into_iter().chain(numbered).map(|it| file_name(&it, format));
        let name = names.find(|it| self.state.lock().files.insert(it.clone()))?;
        let claim = self.values.claim(tensor.bytes.len() + VALUE_BYTES);
        self.backlog.push(Item::Tensor(name.clone(), format, tensor, claim)).then_some(name)
    }

    fn make_room(&self, work: Work, quota: &Quota, bytes: usize) -> Result<(), &'static str> {
        if self.throttle.left(work).is_zero() {
            return Err(OUT_OF_TIME);
        }
        let has_room = self.backlog.wait_for_room(quota, bytes, || self.throttle.max_wait(work));
        has_room.then_some(()).ok_or(SLOW_DISK)
    }

    fn shed(&self, why: &'static str, count: impl FnOnce(&mut Shed)) {
        self.state.lock().is_whole = false;
        self.throttle.shed(why, count);
    }

    fn is_whole(&self, state: &State) -> bool {
        state.is_whole && !self.capture.is_ending_early()
    }

    fn end_step(&self, state: &mut State) {
        if state.step.take().is_some() {
            self.send_in_turn(state, Item::End { is_whole: self.is_whole(state) });
        }
    }

    fn send_in_turn(&self, state: &mut State, boundary: Item) {
        if state.held.is_empty() {
            self.backlog.push(boundary);
        } else {
            state.held.push(Held::Boundary(boundary));
            state.is_step_held = true;
        }
    }
}
