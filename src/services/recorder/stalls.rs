//! Takes snapshots of a rank whose step does not end, so that a hang records itself.

use std::sync::Arc;
use std::thread::JoinHandle;

use dyn_prof_analysis::explain::{LOOK_US, Look, Stay, first_look_us, snapshot_gap_us};
use dyn_prof_analysis::history::{Excuse, Measure, Reading, Recording, Snapshot, Whereabouts};
use dyn_prof_os::host;

use crate::context::RankContext;

/// The wrappers that `--step-on` puts around a function.
const STEP_FUNCTION: &str = "/dyn_prof/_auto/calls.py";

#[derive(Default)]
pub struct Stalls {
    /// The step that the rest is about.
    step: u64,
    looked_at_us: u64,
    written_bytes: u64,
    stay: Stay,
    excused_at_us: Option<u64>,
    /// The excuse in the latest snapshot, and when the next is due.
    recorded: Option<(Option<Excuse>, u64)>,
    latest: Option<Snapshot>,
    /// It may wait for the GIL or for a worker's memory, which the sampler must not.
    taking: Option<JoinHandle<(u64, Snapshot)>>,
}

impl Stalls {
    /// After each reading. Returns whether a snapshot was added that should be written at once.
    pub fn follow(
        &mut self,
        context: &Arc<RankContext>,
        recording: &mut Recording,
        reading: &Reading,
        has_stacks: bool,
    ) -> bool {
        let (step, in_step_us) = (recording.step(), recording.in_step_us());
        if step != self.step {
            *self = Self { step, taking: self.taking.take(), ..Self::default() };
        }
        self.written_bytes += reading.usage.get(Measure::WrittenBytes);
        if in_step_us >= LOOK_US {
            self.stay.follow(&reading.frames, in_step_us);
        }
        let taken = self.taking.take_if(|it| it.is_finished()).and_then(|it| it.join().ok());
        let taken = taken
            .filter(|it| it.0 == step)
            .map(|it| recording.add_snapshot(self.latest.insert(it.1).clone()));

        let is_due = reading.at_us >= self.looked_at_us + LOOK_US && self.taking.is_none();
        if is_due && in_step_us >= first_look_us(recording.usual_step_us()) {
            self.look(context, reading, in_step_us, has_stacks);
        }
        taken.is_some()
    }

    /// Where a signal has found the stepping thread. The rest is as this step's stall had it, and
    /// so is the thread's state, since it may now be waiting in our handler.
    pub fn last_snapshot(&self, reading: &Reading) -> Snapshot {
        let mut snapshot =
            Snapshot { at_us: reading.at_us, ..self.latest.clone().unwrap_or_default() };
        if !reading.frames.is_empty() {
            snapshot.stepping.frames.clone_from(&reading.frames);
        }
        snapshot.trimmed()
    }

    fn look(
        &mut self,
        context: &Arc<RankContext>,
        reading: &Reading,
        in_step_us: u64,
        has_stacks: bool,
    ) {
        let at_us = reading.at_us;
        let threads = context.runtime.threads().ok().filter(|_| has_stacks).unwrap_or_default();
        let (stepping_thread, _) = context.boundaries.thread();
        let mut stepping = Whereabouts { state: reading.state, frames: reading.frames.clone() };
        // A server may have a thread for each request, and none now.
        if stepping.frames.is_empty() {
            stepping.frames = threads.first().map(|it| it.stack.frames.clone()).unwrap_or_default();
        }
        let is_in_call = threads
            .iter()
            .flat_map(|it| &it.stack.frames)
            .any(|it| it.file.ends_with(STEP_FUNCTION));
        let stalled_us = self.excused_at_us.map_or(in_step_us, |then| at_us - then);
        let look = Look {
            stepping: &stepping,
            has_peers: context.placement().world_size > Some(1),
            is_between_calls: !is_in_call && std::env::var_os("DYN_PROF_STEP_ON").is_some(),
            written_bytes: std::mem::take(&mut self.written_bytes),
            stalled_us,
            in_step_us,
            in_call_us: in_step_us.saturating_sub(self.stay.since_us),
        };
        let is_paused = context.state.lock().is_paused();
        let excuse = if is_paused { Some(Excuse::Idle) } else { look.excuse() };
        let may_wait = look.may_wait();
        self.looked_at_us = at_us;
        if excuse.is_some() {
            context.member.note_excuse();
        }
        let is_lasting = excuse.is_some_and(|it| it != Excuse::Grace);
        if is_lasting {
            self.excused_at_us = Some(at_us);
        }
        if self
            .recorded
            .is_some_and(|(then, due_us)| then == excuse && (is_lasting || at_us < due_us))
        {
            return;
        }
        self.recorded = Some((excuse, at_us + snapshot_gap_us(stalled_us)));

        let others =
            threads.into_iter().filter(|it| it.ident != stepping_thread).map(|it| it.stack.frames);
        let (threads, excused_at_us) = (others.collect(), self.excused_at_us);
        let begun =
            Snapshot { at_us, excused_at_us, excuse, stepping, threads, ..Snapshot::default() };
        let (context, step) = (context.clone(), self.step);
        let complete = move || {
            let workers = if has_stacks { context.runtime.workers() } else { Vec::new() };
            let groups = if is_lasting { Vec::new() } else { context.groups(may_wait) };
            (
                step,
                Snapshot { workers, groups, stopped_ranks: context.stopped_ranks(), ..begun }
                    .trimmed(),
            )
        };
        self.taking = host::spawn("dyn-prof-stall", complete).ok();
    }
}
