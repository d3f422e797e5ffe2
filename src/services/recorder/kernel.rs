//! What the kernel says of the stepping thread, as the recorder keeps it.

use std::time::Duration;

use dyn_prof_analysis::finding::Frame;
use dyn_prof_analysis::history::{Measure, Usage};
use dyn_prof_os::counters::{self, OwnWait, Resident, Thread, ThreadTotals};

use super::sleeps::Sleeps;
use crate::context::Journal;

/// A timer may be this late on any machine.
const SLACK: Duration = Duration::from_millis(20);

pub struct Kernel {
    /// The stepping thread's id, its files, and its totals at the last reading.
    thread: Option<(i32, Thread, ThreadTotals)>,
    own_wait: Option<(OwnWait, Duration)>,
    resident: Option<Resident>,
    /// The cgroup's total, and how long ago that was read.
    throttled: (Option<Duration>, Duration),
    sleeps: Sleeps,
}

impl Kernel {
    /// On the recorder's thread.
    pub fn open() -> Self {
        Self {
            thread: None,
            own_wait: OwnWait::open().ok().and_then(|it| it.total().map(|total| (it, total))),
            resident: Resident::open().ok(),
            throttled: (counters::throttled_time(), Duration::ZERO),
            sleeps: Sleeps::default(),
        }
    }

    /// Looks at the thread `id` from now on.
    pub fn follow(&mut self, id: i32, journal: &Journal) {
        if self.thread.as_ref().is_some_and(|it| it.0 == id) {
            return;
        }
        let thread = Thread::open(id).ok();
        for fault in thread.iter().flat_map(Thread::faults) {
            let fault = fault.to_string().replace(&id.to_string(), "…");
            journal.add_unseen(&format!("some of the kernel's figures: {fault}"));
        }
        self.thread = thread.and_then(|it| it.totals().map(|totals| (id, it, totals)));
    }

    /// Its files, unless it has ended or cannot be seen.
    pub fn thread(&self) -> Option<&Thread> {
        self.thread.as_ref().map(|it| &it.1)
    }

    /// What was used in the `elapsed` time since the last call, which came `late`. The thread is
    /// asleep now if it has `sleeps_at`, which is its step and its stack.
    pub fn usage(
        &mut self,
        sleeps_at: Option<(u64, &[Frame])>,
        elapsed: Duration,
        late: Duration,
    ) -> Usage {
        let has_slept_there = self.sleeps.note(sleeps_at);
        let us = |time: Duration| time.as_micros() as u64;
        let mut usage = Usage::default();
        self.thread = self.thread.take().and_then(|(id, thread, before)| {
            let now = thread.totals()?;
            let grown = |part: fn(&ThreadTotals) -> u64| part(&now).saturating_sub(part(&before));
            let has_napped = has_slept_there && grown(|it| it.turns_on_core) > 0;
            usage = Usage::from_iter([
                (Measure::Naps, has_napped.into()),
                (Measure::CpuUs, grown(|it| it.on_core.as_micros() as u64)),
                (Measure::SystemUs, grown(|it| it.in_kernel.as_micros() as u64)),
                (Measure::CpuWaitUs, grown(|it| it.waiting_for_core.as_micros() as u64)),
                (Measure::MinorFaults, grown(|it| it.minor_faults)),
                (Measure::MajorFaults, grown(|it| it.major_faults)),
                (Measure::ReadBytes, grown(|it| it.read_bytes)),
                (Measure::WrittenBytes, grown(|it| it.written_bytes)),
            ]);
            Some((id, thread, now))
        });
        usage.add(
            Measure::ResidentBytes,
            self.resident.as_ref().and_then(Resident::bytes).unwrap_or(0),
        );

        // The recorder was late, had a core if it wanted one, and the job did not run either.
        let own_wait = self.own_wait.as_mut().and_then(|(file, before)| {
            file.total().map(|now| now.saturating_sub(std::mem::replace(before, now)))
        });
        let runnable_us = usage.get(Measure::CpuUs) + usage.get(Measure::CpuWaitUs);
        if let Some(unexplained) =
            own_wait.map(|it| late.saturating_sub(it)).filter(|it| *it > SLACK)
        {
            usage.add(
                Measure::StoppedUs,
                us(unexplained).min(us(elapsed).saturating_sub(runnable_us)),
            );
        }

        // It takes several files to find out.
        let held_us = usage.get(Measure::CpuWaitUs) + usage.get(Measure::StoppedUs);
        self.throttled.1 = self.throttled.1.saturating_add(elapsed);
        if held_us > us(elapsed) / 10 || self.throttled.1 > Duration::from_secs(1) {
            let now = counters::throttled_time();
            let (before, _) = std::mem::replace(&mut self.throttled, (now, Duration::ZERO));
            let grown = now.zip(before).map(|(now, before)| now.saturating_sub(before));
            usage.add(Measure::ThrottledUs, us(grown.unwrap_or_default()).min(held_us));
        }
        usage
    }
}
