//! When to ask for what the sampler cannot read itself: the framework's figures, and the GPU's.

use dyn_prof_analysis::history::Measure;

use super::clocks::Clocks;
use crate::context::RankContext;

const PERIOD_NS: u64 = 1_000_000_000;
/// How often the GPU is asked during an unusual step.
const OVERDUE_PERIOD_NS: u64 = 50_000_000;

#[derive(Default)]
pub struct Sources {
    due_ns: u64,
    sampled_ns: u64,
    gpu_asked_ns: u64,
    clocks: Option<Clocks>,
    is_only_gpu: bool,
}

impl Sources {
    /// After each sample. Answers come through the journal, and none is waited for.
    pub fn ask(&mut self, context: &RankContext, now_ns: u64, is_overdue: bool) {
        let is_due = now_ns >= self.due_ns;
        // An unusual step gets figures of its own.
        if is_due || is_overdue {
            context.runtime.ask_for_report();
        }
        if is_due {
            self.due_ns = now_ns + PERIOD_NS;
            let (uuid, is_only) = context.journal.gpu().unzip();
            self.is_only_gpu = is_only == Some(true);
            if uuid.as_ref() != self.clocks.as_ref().map(|it| &it.uuid) {
                self.clocks = uuid.map(Clocks::of);
            }
        }
        let since_us =
            now_ns.saturating_sub(std::mem::replace(&mut self.sampled_ns, now_ns)) / 1000;
        let Some(clocks) = &mut self.clocks else { return };
        clocks.collect(&context.journal);
        match clocks.busy_percent.filter(|_| self.is_only_gpu) {
            Some(90..) if is_overdue => context.journal.add_usage(Measure::DeviceBusyUs, since_us),
            // NVML's average lags, so within an unusual step it may still be that of earlier ones.
            Some(1..) if is_overdue => {}
            Some(busy @ ..100) => {
                context.journal.add_usage(Measure::DeviceIdleUs, since_us * (100 - busy) / 100);
            }
            _ => {}
        }
        if is_due || is_overdue && now_ns >= self.gpu_asked_ns + OVERDUE_PERIOD_NS {
            self.gpu_asked_ns = now_ns;
            clocks.ask();
        }
    }
}
