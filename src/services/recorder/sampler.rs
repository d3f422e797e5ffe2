//! The recorder's thread. It waits for nothing but its timer: no disk, no GIL and no device.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use dyn_prof_analysis::history::{
    Boundary, Ending, Identity, OomKills, Pace, Reading, Recording, State,
};
use dyn_prof_monitor::history::PERIOD;
use dyn_prof_monitor::segment::HistoryQueue;
use dyn_prof_os::{counters, host};
use dyn_prof_protocol::request::RecorderLevel;

use super::kernel::Kernel;
use super::memory::{self, Memory};
use super::sources::Sources;
use super::stalls::Stalls;
use super::{LastRecord, Signals, own_work};
use crate::context::RankContext;
use crate::runtime::ThreadReader;

/// How often a recorder that `rules.json` has turned off looks whether it still is.
const OFF_INTERVAL: Duration = Duration::from_secs(1);

/// When this process last left a job. Its start-up in the next one counts from then.
static LEFT_AT_NS: AtomicU64 = AtomicU64::new(0);

pub struct Sampler {
    context: Arc<RankContext>,
    signals: Arc<Signals>,
    /// The environment's. `rules.json` can only turn it down.
    level: RecorderLevel,
    /// The start of the process, on the monotonic clock and as Unix time.
    origin_ns: u64,
    started_unix_us: u64,
    recording: Recording,
    /// The next boundary to read.
    cursor: u64,
    read_at_ns: u64,
    oom_kills: Option<OomKills>,
    memory: Memory,
}

impl Sampler {
    /// On the job's thread, as its first step begins.
    pub fn new(context: Arc<RankContext>, signals: Arc<Signals>, level: RecorderLevel) -> Self {
        let now_ns = host::now_ns();
        let age =
            counters::process_age().unwrap_or_default().min(host::since(LEFT_AT_NS.load(Relaxed)));
        let age = age.min(Duration::from_nanos(now_ns));
        Self {
            origin_ns: now_ns - age.as_nanos() as u64,
            started_unix_us: host::wall_time().saturating_sub(age).as_micros() as u64,
            recording: Recording::new(context.step(), age.as_micros() as u64),
            cursor: 0,
            read_at_ns: now_ns,
            oom_kills: None,
            memory: Memory::default(),
            context,
            signals,
            level,
        }
    }

    pub fn run(mut self) -> Option<LastRecord> {
        self.oom_kills = counters::oom_kills()
            .map(|(file, count)| OomKills::new(file.to_string_lossy().into_owned(), count));
        let context = self.context.clone();
        let (segment, queue) = (context.segment(), context.segment().history());
        let mut reader = context.runtime.thread_reader().unwrap_or_else(|error| {
            context.journal.add_unseen(&format!("stacks: {error}"));
            None
        });
        let (mut kernel, mut pace) = (Kernel::open(), Pace::default());
        let (mut sources, mut stalls) = (Sources::default(), Stalls::default());
        let period_ns = PERIOD.as_nanos() as u64;
        let next_due = |now_ns: u64| (now_ns + 1).next_multiple_of(period_ns);
        let (mut planned_ns, mut due_ns) = (host::now_ns(), next_due(host::now_ns()));
        let (mut spent, mut answered) = (host::thread_time(), queue.latest_call());
        // So that a rank that is stopped or killed at once is known to have been there.
        let mut is_first = true;
        loop {
            let (is_leaving, call) = (self.signals.is_leaving.load(Acquire), queue.latest_call());
            let save = self.signals.saves_asked.load(Acquire);
            let is_saving = save != self.signals.saves_done.load(Relaxed);
            let (level, now_ns) = (self.level.max(queue.level()), host::now_ns());
            context.journal.set_on(level != RecorderLevel::Off);
            if level == RecorderLevel::Off {
                self.skip(&mut kernel, now_ns);
            } else {
                let mut reader = reader.as_deref_mut().filter(|_| level == RecorderLevel::Full);
                let is_short = memory::note_shortage(&context, reader.as_deref_mut());
                let reading = self.sample(&mut kernel, reader, now_ns.saturating_sub(planned_ns));
                let has_stacks = level == RecorderLevel::Full;
                let is_urgent = stalls.follow(&context, &mut self.recording, &reading, has_stacks)
                    | std::mem::take(&mut is_first)
                    | self.memory.take_alarm()
                    | is_short
                    | is_saving;
                if is_saving && matches!(context.journal.ending(), Some(Ending::Signal { .. })) {
                    self.recording.add_snapshot(stalls.last_snapshot(&reading));
                }
                sources.ask(&context, now_ns, self.recording.overdue_us().is_some());
                let is_full = self.recording.is_full() && queue.has_room();
                if is_leaving || is_urgent || call != answered || now_ns >= due_ns || is_full {
                    self.hand_over(queue, level, is_leaving, is_urgent);
                }
            }
            (answered, due_ns) = (call, next_due(now_ns));
            context.member.answer_history_call(call);
            self.signals.saves_done.store(save, Release);
            if is_leaving {
                if !context.is_provisional {
                    LEFT_AT_NS.store(now_ns, Relaxed);
                }
                let (control, identity) = (context.control.clone(), self.identity(level, true));
                let record = LastRecord {
                    control,
                    file: queue.file(),
                    has_stacks: level == RecorderLevel::Full,
                    identity,
                    recording: self.recording,
                };
                return (level != RecorderLevel::Off).then_some(record);
            }

            let before = std::mem::replace(&mut spent, host::thread_time());
            let cost_us = spent.saturating_sub(before).as_micros() as u64;
            let (usual_us, overdue_us) =
                (self.recording.usual_step_us(), self.recording.overdue_us());
            let interval = match level {
                RecorderLevel::Off => OFF_INTERVAL,
                _ => Duration::from_micros(pace.interval_us(
                    cost_us,
                    usual_us,
                    overdue_us,
                    (now_ns >> 4) as u8,
                )),
            };
            let now_ns = host::now_ns();
            planned_ns = (now_ns + interval.as_nanos() as u64).min(due_ns).max(now_ns);
            segment.wait(segment.generation(), Duration::from_nanos(planned_ns - now_ns));
        }
    }

    fn since_origin_us(&self, ns: u64) -> u64 {
        ns.saturating_sub(self.origin_ns) / 1000
    }

    fn sample(
        &mut self,
        kernel: &mut Kernel,
        reader: Option<&mut (dyn ThreadReader + '_)>,
        late_ns: u64,
    ) -> Reading {
        let RankContext { boundaries, journal, .. } = &*self.context;
        kernel.follow(boundaries.thread().1, journal);
        let (state, frames) = self.context.sample(kernel.thread(), reader);
        let events =
            own_work(&self.context.state.lock(), self.recording.step(), self.context.step());

        let passed = boundaries.read(&mut self.cursor);
        let now_ns = host::now_ns();
        let elapsed =
            Duration::from_nanos(now_ns - std::mem::replace(&mut self.read_at_ns, now_ns));
        let (mut notes, mut usage) = journal.take(now_ns);
        let sleeps_at = (state == State::Sleep).then_some((self.context.step(), &frames[..]));
        usage.merge(&kernel.usage(sleeps_at, elapsed, Duration::from_nanos(late_ns)));
        self.context.member.publish_memory(self.memory.add_to(&mut usage, now_ns));
        if kernel.thread().is_none() {
            boundaries.forget_thread();
        }
        let passed = passed.into_iter().map(|(step, at_ns, kind)| Boundary {
            step,
            at_us: self.since_origin_us(at_ns),
            kind,
        });
        let at_us = self.since_origin_us(now_ns);
        let reading = Reading { at_us, state, frames, usage };
        self.recording.advance(Vec::from_iter(passed), &reading);
        notes.events.extend(events);
        self.recording.note(notes);
        reading
    }

    /// Forgets all up to now.
    fn skip(&mut self, kernel: &mut Kernel, now_ns: u64) {
        self.context.boundaries.read(&mut self.cursor);
        self.context.journal.take(now_ns);
        self.context.member.publish_memory(Default::default());
        kernel.usage(None, Duration::MAX, Duration::ZERO);
        self.recording = Recording::new(self.context.step(), self.since_origin_us(now_ns));
        self.read_at_ns = now_ns;
    }

    fn identity(&self, level: RecorderLevel, has_left: bool) -> Identity {
        let (context, placement) = (&self.context, self.context.placement());
        let ending = context.journal.ending();
        Identity {
            token: context.member.token(),
            rank: placement.rank,
            world_size: placement.world_size,
            host: host::name().to_owned(),
            pid: std::process::id(),
            started_unix_us: self.started_unix_us,
            has_left,
            ending: if level == RecorderLevel::Full {
                ending
            } else {
                ending.map(Ending::without_stacks)
            },
            oom_kills: self.oom_kills.clone(),
            unseen: context.journal.unseen(),
        }
    }

    fn hand_over(
        &mut self,
        queue: &HistoryQueue,
        level: RecorderLevel,
        is_leaving: bool,
        is_urgent: bool,
    ) {
        if level == RecorderLevel::Steps {
            self.context.journal.add_unseen("stacks: the recorder was turned down to steps");
        }
        let now_unix_us = self.started_unix_us + self.since_origin_us(self.read_at_ns);
        if let Some(kills) = &mut self.oom_kills
            && let Some(count) = counters::oom_kills_in(Path::new(&kills.file))
        {
            kills.follow(count, now_unix_us);
        }
        let (identity, had_room) = (self.identity(level, is_leaving), queue.has_room());
        let post = |batch: &[u8]| queue.post(batch);
        self.recording.hand_over(
            identity,
            is_leaving || is_urgent,
            HistoryQueue::MAX_BATCH_BYTES,
            post,
        );
        if is_urgent {
            queue.hurry();
        }
        if is_urgent || had_room && queue.is_filling() {
            self.context.segment().wake_all();
        }
    }
}
