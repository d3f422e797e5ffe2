//! What is left of a recorder whose rank has left its job.

use dyn_prof_analysis::history::{Ending, History, Identity, Recording};
use dyn_prof_monitor::control::ControlDir;
use dyn_prof_monitor::history::Writer;
use dyn_prof_monitor::segment::HistoryQueue;

/// Python tells nobody its exit status until it has shut down, when the rank is long gone.
pub struct LastRecord {
    pub(super) control: ControlDir,
    /// The number of the file that has its last batch.
    pub(super) file: u64,
    pub(super) has_stacks: bool,
    pub(super) identity: Identity,
    pub(super) recording: Recording,
}

impl LastRecord {
    /// Writes that the process has ended badly after all, unless that was known.
    pub fn amend(mut self, ending: Ending) {
        if self.identity.ending.as_ref().is_some_and(Ending::is_bad) {
            return;
        }
        let ending = if self.has_stacks { ending } else { ending.without_stacks() };
        let identity = Identity { ending: Some(ending), ..self.identity };
        self.recording.hand_over(identity, true, HistoryQueue::MAX_BATCH_BYTES, |bytes| {
            History::from_bytes(bytes)
                .is_some_and(|batch| Writer::append(&self.control, self.file, batch).is_ok())
        });
    }
}
