//! Work that is handed to another thread: the job's own, or a new one.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Acquire;
use std::sync::mpsc;
use std::time::Duration;

use dyn_prof_os::host;

use super::Job;
use crate::log::Level;

/// Work for the job's own thread.
pub struct Errand {
    key: u64,
    work: Box<dyn FnOnce() + Send>,
}

impl Job {
    /// Runs `work` on a new thread, since in a hung job the clerk may be hung too.
    pub(super) fn aside(&self, name: &str, work: impl FnOnce(&Self) + Send + 'static) {
        let job = self.this.clone();
        if let Err(error) = host::spawn(name, move || job.upgrade().map(|job| work(&job))) {
            self.log.write(Level::Error, &format!("cannot start the thread {name}: {error}"));
        }
    }

    /// Has the job's own thread run `errand` at its next boundary, if that comes in good time.
    pub fn between_steps<T: Send + 'static>(
        &self,
        errand: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        self.at_boundary(self.stall_time().saturating_sub(self.in_step()), errand).ok()
    }

    /// The same, if that comes within `max_wait`. The error says why it was not run.
    pub fn at_boundary<T: Send + 'static>(
        &self,
        max_wait: Duration,
        errand: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, String> {
        let (key, (sender, receiver)) = (host::unique(), mpsc::channel());
        let work = Box::new(move || drop(sender.send(catch_unwind(AssertUnwindSafe(errand)))));
        self.at_desk(|desk| {
            if !self.closing.load(Acquire) {
                desk.errands.push(Errand { key, work });
            }
        });
        let done = receiver.recv_timeout(max_wait).or_else(|_| {
            // If it is no longer on the desk, it is being run.
            drop(self.at_desk(|desk| {
                desk.errands.extract_if(.., |errand| errand.key == key).collect::<Vec<_>>()
            }));
            receiver.recv()
        });
        match done {
            Ok(result) => result.map_err(|_| "dyn_prof panicked; please report this".to_owned()),
            Err(_) if self.closing.load(Acquire) => Err("it is exiting".to_owned()),
            Err(_) => Err(format!(
                "step {} has not ended; give a longer --timeout, or see `dyn-prof stacks`",
                self.member.step()
            )),
        }
    }

    /// Has the next boundary be taken in full, even if nothing else is to be done there.
    pub fn wake_at_next_step(&self) {
        self.at_desk(|desk| {
            desk.errands.push(Errand { key: host::unique(), work: Box::new(|| ()) })
        });
    }

    /// Runs what waits for the job's own thread, which this must be.
    pub(super) fn run_errands(&self) {
        let errands = std::mem::take(&mut self.desk.lock().errands);
        errands.into_iter().for_each(|errand| (errand.work)());
    }
}
