//! When to ask for what the sampler cannot read itself: the framework's figures, and the GPU's.

use super::clocks::Clocks;
use crate::context::RankContext;

const PERIOD_NS: u64 = 1_000_000_000;

#[derive(Default)]
pub struct Sources {
    due_ns: u64,
    clocks: Option<Clocks>,
}

impl Sources {
    /// After each sample. Answers come through the journal, and none is waited for.
    pub fn ask(&mut self, context: &RankContext, now_ns: u64, is_overdue: bool) {
        let is_due = now_ns >= self.due_ns;
        // An unusual step gets figures of its own.
        if is_due || is_overdue {
            context.runtime.ask_for_report();
        }
        if let Some(clocks) = &mut self.clocks {
            clocks.collect(&context.journal);
        }
        if !is_due {
            return;
        }
        self.due_ns = now_ns + PERIOD_NS;
        let uuid = context.journal.gpu();
        if uuid.as_ref() != self.clocks.as_ref().map(|it| &it.uuid) {
            self.clocks = uuid.map(Clocks::of);
        }
        if let Some(clocks) = &mut self.clocks {
            clocks.ask();
        }
    }
}
