//! One thread for work that takes much memory each time, and frees it.
//!
//! malloc gives a new thread whichever arena is free, and each arena keeps what was freed in it. So
//! a new thread for each time would leave a copy of that memory in every one.

use std::sync::mpsc::{self, SyncSender, TrySendError};

use dyn_prof_os::host;
use parking_lot::Mutex;

type Work = Box<dyn FnOnce() + Send>;

/// It starts with its first work, and ends when this is dropped.
#[derive(Default)]
pub struct KeptThread(Mutex<Option<SyncSender<Work>>>);

impl KeptThread {
    /// If the thread is busy or cannot start, the caller's own does the work, so that none waits.
    pub fn run(&self, name: &str, work: impl FnOnce() + Send + 'static) {
        if let Err(work) = self.hand_over(name, Box::new(work)) {
            work();
        }
    }

    fn hand_over(&self, name: &str, work: Work) -> Result<(), Work> {
        let mut kept = self.0.lock();
        let work = match kept.as_ref() {
            None => work,
            Some(sender) => match sender.try_send(work) {
                Ok(()) => return Ok(()),
                Err(TrySendError::Full(work)) => return Err(work),
                Err(TrySendError::Disconnected(work)) => work,
            },
        };
        let (sender, receiver) = mpsc::sync_channel::<Work>(0);
        let _ = host::spawn(name, move || receiver.into_iter().for_each(|work| work()));
        kept.insert(sender).send(work).map_err(|unsent| unsent.0)
    }
}

#[cfg(test)]
mod tests {
    use std::thread::{self, ThreadId};

    use super::*;

    fn doer(kept: &KeptThread) -> ThreadId {
        let (sender, receiver) = mpsc::channel();
        kept.run("kept", move || sender.send(thread::current().id()).unwrap());
        receiver.recv().unwrap()
    }

    /// The thread is free again a moment after its work.
    fn other_doer(kept: &KeptThread) -> ThreadId {
        std::iter::repeat_with(|| doer(kept)).find(|&it| it != thread::current().id()).unwrap()
    }

    #[test]
    fn one_thread_does_all_the_work_that_it_is_free_for() {
        let kept = KeptThread::default();
        let (release, held) = mpsc::channel::<()>();
        kept.run("kept", move || _ = held.recv());
        assert_eq!(doer(&kept), thread::current().id());
        drop(release);
        assert_eq!(other_doer(&kept), other_doer(&kept));
    }

    #[test]
    fn a_thread_that_has_panicked_is_replaced() {
        let kept = KeptThread::default();
        kept.run("kept", || panic!("planted"));
        assert_eq!(other_doer(&kept), other_doer(&kept));
    }
}
