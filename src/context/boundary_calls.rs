//! Work that other threads hand to the job's own, which does it between two steps.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc;
use std::time::Duration;

use dyn_prof_os::host;

use super::RankContext;

/// With a key by which its sender can take it back.
pub type BoundaryCall = (u64, Box<dyn FnOnce() + Send>);

impl RankContext {
    /// Has the job's own thread run `call` at its next boundary, if that comes within `max_wait`.
    /// The error says why it was not run.
    pub fn at_boundary<T: Send + 'static>(
        &self,
        max_wait: Duration,
        call: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, String> {
        let (key, (sender, receiver)) = (host::unique(), mpsc::channel());
        let work = Box::new(move || drop(sender.send(catch_unwind(AssertUnwindSafe(call)))));
        self.update(|state| {
            if !self.is_closing() {
                state.calls.push((key, work));
            }
        });
        let done = receiver.recv_timeout(max_wait).or_else(|_| {
            // If it is no longer queued, it is being run.
            drop(self.update(|state| {
                state.calls.extract_if(.., |call| call.0 == key).collect::<Vec<_>>()
            }));
            receiver.recv()
        });
        match done {
            Ok(result) => result.map_err(|_| "dyn_prof panicked; please report this".to_owned()),
            Err(_) if self.is_closing() => Err("it is exiting".to_owned()),
            Err(_) => Err(format!(
                "step {} has not ended; give a longer --timeout, or see `dyn-prof stacks`",
                self.member.step()
            )),
        }
    }

    /// Has the next boundary be taken in full, even if nothing else is to be done there.
    pub fn wake_at_next_step(&self) {
        self.update(|state| state.calls.push((host::unique(), Box::new(|| ()))));
    }

    /// Runs what waits for the job's own thread, which this must be.
    pub fn run_boundary_calls(&self) {
        let calls = std::mem::take(&mut self.state.lock().calls);
        calls.into_iter().for_each(|(_, work)| work());
    }
}
