//! The flight recorder: a thread that samples the job for as long as the rank lasts.
//!
//! The job's own thread only notes its [boundaries](crate::context::Boundaries). What the samples
//! come to is decided by [`Recording`](dyn_prof_analysis::history::Recording).

mod clocks;
mod kernel;
mod last_record;
mod memory;
mod nvml;
mod sampler;
mod sleeps;
mod sources;
mod stalls;

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread::JoinHandle;
use std::time::Duration;

use dyn_prof_analysis::history::{Event, EventKind};
use dyn_prof_monitor::history::Writer;
use dyn_prof_os::host;
use dyn_prof_protocol::request::{RecorderLevel, Rules};
use parking_lot::Mutex;

pub use self::last_record::LastRecord;
use self::sampler::Sampler;
use super::Service;
use crate::context::{RankContext, RankState};

const VARIABLE: &str = "DYN_PROF_RECORDER";

pub struct RecorderService {
    context: Arc<RankContext>,
    signals: Arc<Signals>,
    thread: Mutex<Option<JoinHandle<Option<LastRecord>>>>,
    last_record: Mutex<Option<LastRecord>>,
}

/// What the service tells its thread.
#[derive(Default)]
struct Signals {
    is_leaving: AtomicBool,
    /// How often it has been asked to hand over all that it has, and the latest that it has done.
    saves_asked: AtomicU64,
    saves_done: AtomicU64,
}

impl RecorderService {
    pub fn new(context: &Arc<RankContext>) -> Self {
        Self {
            context: context.clone(),
            signals: Arc::default(),
            thread: Mutex::default(),
            last_record: Mutex::default(),
        }
    }

    pub fn is_running(&self) -> bool {
        self.thread.lock().as_ref().is_some_and(|it| !it.is_finished())
    }

    /// Writes all up to now, and goes on recording. A stuck disk makes this wait.
    pub fn save(&self) {
        if !self.context.journal.is_on() {
            return;
        }
        self.make_room();
        let save = self.signals.saves_asked.fetch_add(1, AcqRel) + 1;
        self.wake_until(|| self.signals.saves_done.load(Acquire) >= save || !self.is_running());
        let _ = self.write();
    }

    /// There is one once the rank has left, unless nothing was being recorded.
    pub fn take_last_record(&self) -> Option<LastRecord> {
        self.last_record.lock().take()
    }

    /// The last batch must fit in the queue.
    fn make_room(&self) {
        if self.context.segment().history().is_filling() {
            let _ = self.write();
        }
    }

    fn wake_until(&self, is_done: impl Fn() -> bool) {
        while !is_done() {
            self.context.segment().wake_all();
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    fn write(&self) -> io::Result<bool> {
        Writer::default().write(&self.context.control, self.context.segment())
    }

    fn level_in_environment(&self) -> RecorderLevel {
        let Some(text) = std::env::var_os(VARIABLE).filter(|it| !it.is_empty()) else {
            return RecorderLevel::default();
        };
        // Whoever sets it wants less than the default.
        RecorderLevel::parse(&text.to_string_lossy()).unwrap_or_else(|error| {
            self.context
                .log
                .error(format!("nothing is recorded, as {VARIABLE} is unclear: {error}"));
            RecorderLevel::Off
        })
    }

    fn note_captures(&self) {
        let step = self.context.step();
        let events = own_work(&self.context.state.lock(), step, step);
        events.into_iter().for_each(|event| self.context.journal.add_event(event));
    }
}

/// What dyn_prof is doing to the job, as events over these steps.
fn own_work(state: &RankState, first_step: u64, last_step: u64) -> Vec<Event> {
    let finishing = state.receipts.newest_first().next().cloned();
    let capture = state.controller.status().capture.or(finishing);
    let capture = capture.map(|id| EventKind::Capture { id: id.to_string() });
    let kinds = capture.into_iter().chain(state.is_paused().then_some(EventKind::Pause));
    kinds.map(|kind| Event { first_step, last_step, kind }).collect()
}

impl Service for RecorderService {
    fn start(&self, rules: Option<&Rules>) {
        let context = &self.context;
        // Before the monitor has read them, or a short job would be recorded against its rules.
        rules.inspect(|it| context.segment().history().set_level(it.recorder));
        let level = self.level_in_environment();
        if level == RecorderLevel::Off {
            return context.member.answer_history_call(u64::MAX);
        }
        context.journal.set_on(context.segment().history().level() != RecorderLevel::Off);
        let sampler = Sampler::new(context.clone(), self.signals.clone(), level);
        match host::spawn("dyn-prof-record", move || sampler.run()) {
            Ok(thread) => *self.thread.lock() = Some(thread),
            Err(error) => context.log.error(format!("cannot start the recorder: {error}")),
        }
    }

    fn end_step(&self) {
        self.context.journal.set_in_boundary(true);
    }

    fn begin_step(&self, _: u64) {
        self.context.journal.set_in_boundary(false);
        self.note_captures();
    }

    /// A rank that leaves writes its last steps itself, since the monitor may have left already.
    fn flush(&self, is_last: bool) {
        let Some(thread) = self.thread.lock().take_if(|_| is_last) else { return };
        let RankContext { control, log, .. } = &*self.context;
        self.make_room();
        self.signals.is_leaving.store(true, Release);
        self.wake_until(|| thread.is_finished());
        *self.last_record.lock() = thread.join().ok().flatten();
        if let (Err(error), false) = (self.write(), control.is_missing()) {
            log.warn(format!(
                "cannot write the job's history in {}: {error}",
                control.path().display()
            ));
        }
    }
}
