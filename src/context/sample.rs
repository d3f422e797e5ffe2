//! One look at the stepping thread, for the recorder or for a profile. It waits for nothing.

use dyn_prof_analysis::finding::Frame;
use dyn_prof_analysis::history::State;
use dyn_prof_os::counters::{Thread, ThreadState};
use dyn_prof_stacks::state::{classify, of_thread};

use super::RankContext;
use super::boundaries::this_thread;
use super::callbacks::Hold;
use super::waits::Waits;
use crate::runtime::ThreadReader;

impl RankContext {
    /// What the thread is doing, and its frames, innermost first. `files` are the kernel's for it.
    /// A callback that holds it up counts as its innermost call.
    pub fn sample(
        &self,
        files: Option<&Thread>,
        mut reader: Option<&mut (dyn ThreadReader + '_)>,
    ) -> (State, Vec<Frame>) {
        let is_gil = |address| reader.as_ref().is_some_and(|it| it.is_gil(address));
        let in_kernel = match files.and_then(Thread::state) {
            Some(ThreadState::InCall(libc::SYS_futex, address)) if is_gil(address) => State::Gil,
            state => classify(state),
        };
        let mut read = |thread| reader.as_mut().and_then(|it| it.read(thread)).unwrap_or_default();
        let mut seen = read(self.boundaries.thread().0);
        let (at_handle, holder) = self.state_at_handle(in_kernel);
        seen.frames.splice(..0, holder.into_iter().flat_map(|thread| read(thread).frames));
        let state = match in_kernel {
            _ if self.journal.is_in_boundary() || self.state.lock().is_paused() => State::Held,
            State::Running | State::Gil | State::Unknown if self.journal.is_collecting() => {
                State::Collecting
            }
            State::Running if seen.is_in_one_call => at_handle.unwrap_or(State::Native),
            state => at_handle.unwrap_or(state),
        };
        (state, seen.frames)
    }

    /// What the thread is doing, for one who has no reader of its frames.
    pub fn glance(&self) -> State {
        let (ident, id) = self.boundaries.thread();
        let state = of_thread(id);
        let in_kernel = match state {
            State::Native => State::Running,
            // The GIL looks like any other lock.
            State::Lock if !self.waits.is_in_call(ident) => State::Gil,
            state => state,
        };
        self.state_at_handle(in_kernel).0.unwrap_or(state)
    }

    /// `None` unless the thread waits for a collective's handle, in one call or by polls. With it
    /// comes the thread of a callback that holds that up.
    fn state_at_handle(&self, in_kernel: State) -> (Option<State>, Option<u64>) {
        let is_in_call = self.waits.is_in_call(self.boundaries.thread().0);
        let state = match in_kernel {
            State::Lock | State::Sleep | State::Poll if is_in_call => State::Handle,
            State::Running if self.is_polling() => State::BusyWait,
            State::Sleep | State::Gil if self.is_polling() => State::SleepWait,
            _ => return (None, None),
        };
        match self.waits.awaited().and_then(|it| self.callbacks.hold(&it, self.step())) {
            // A spin stays `Running`, since the counters give its time as spent on a core.
            Some(Hold::By(thread)) => {
                ((state != State::BusyWait).then_some(State::Callback), Some(thread))
            }
            Some(Hold::Maybe) => (Some(State::HandleOrCallback), None),
            None => (Some(state), None),
        }
    }

    /// Where to note this thread's waits, if it is the one that is sampled.
    pub fn own_waits(&self) -> Option<&Waits> {
        (self.boundaries.thread().0 == this_thread()).then_some(&self.waits)
    }

    fn is_polling(&self) -> bool {
        self.waits.is_polling(self.boundaries.thread().1, self.step())
            && self.placement().world_size > Some(1)
    }
}
