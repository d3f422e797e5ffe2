//! Getting how a rank ends into its history, while there is still time.

use dyn_prof_analysis::history::Ending;
use dyn_prof_os::host::{self, wait_until};

use super::Rank;
use super::lifecycle::GRACE;
use crate::services::{LastRecord, Service};
use crate::{fatal_signals, sigterm};

impl Rank {
    /// Logs and records `ending`, unless an earlier one stands. One that is bad is written at once,
    /// since a launcher may kill the process at any moment now.
    pub fn note_ending(&self, ending: Ending) {
        if self.set_ending(ending.clone()) && ending.is_bad() {
            let recorder = self.services.recorder.clone();
            wait_for_disk(move || recorder.save());
        }
    }

    /// Has the recorder write its last steps, in a process that exits without leaving the job.
    pub fn note_abrupt_exit(&self, status: u8) {
        self.set_ending(Ending::Exit { status: status.into() });
        self.withdraw_if_guessed();
        let recorder = self.services.recorder.clone();
        wait_for_disk(move || recorder.flush(true));
        fatal_signals::stop_watching();
    }

    fn set_ending(&self, ending: Ending) -> bool {
        let text = ending.is_bad().then(|| format!("in step {}, {ending}", self.context.step()));
        let is_news = self.context.journal.set_ending(ending);
        text.filter(|_| is_news).inspect(|text| self.context.log.info(text));
        is_news
    }

    /// Has the signals that would end the process noted, if the recorder runs.
    pub(super) fn watch_signals(&self) {
        let this = self.this.clone();
        if self.services.recorder.is_running() {
            fatal_signals::watch(move |number| {
                let Some(rank) = this.upgrade() else { return };
                rank.note_signal(number);
                rank.context.log.close();
            });
            sigterm::take_default();
        }
    }

    pub(super) fn note_signal(&self, number: i32) {
        self.set_ending(Ending::Signal { number });
        let recorder = self.services.recorder.clone();
        wait_for_disk(move || recorder.save());
    }
}

/// Adds `ending` to the history of a rank that had left by the time it was known.
pub fn note_late_ending(record: LastRecord, ending: Ending) {
    wait_for_disk(move || record.amend(ending));
}

fn wait_for_disk(write: impl FnOnce() + Send + 'static) {
    if let Ok(thread) = host::spawn("dyn-prof-leave", write) {
        wait_until(GRACE, || thread.is_finished());
    }
}
