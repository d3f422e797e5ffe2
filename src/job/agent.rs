//! The thread that keeps a rank responsive however long its steps are. It never waits for a disk
//! or a backend.

use std::sync::atomic::Ordering::Acquire;
use std::time::{Duration, Instant};

use dyn_prof_monitor::relay;
use dyn_prof_monitor::settings::Settings;
use dyn_prof_monitor::watcher::Monitor;
use dyn_prof_protocol::receipt::Outcome;
use dyn_prof_protocol::request::Task;
use dyn_prof_protocol::status::State;

use super::Job;
use super::limits::Usage;
use crate::controller::StopReason;
use crate::log::Level;
use crate::memory;

const IDLE_TICK: Duration = Duration::from_millis(250);
/// While a request is open, which is how often limits are checked.
const BUSY_TICK: Duration = Duration::from_millis(20);
/// How long a rank that leaves waits for its last receipts to be sent to another host.
const RELAY_PATIENCE: Duration = Duration::from_secs(2);

pub struct Agent {
    settings: Settings,
    monitor: Option<Monitor>,
    reported_damage: bool,
}

impl Agent {
    pub fn new(settings: Settings) -> Self {
        Self { settings, monitor: None, reported_damage: false }
    }

    pub fn run(mut self, job: &Job) {
        while !job.closed.load(Acquire) {
            self.mend(job);
            let (seen, state) = job.at_desk(|desk| {
                job.catch_up(desk, job.member.step().saturating_add(1));
                (desk.cursor, desk.controller.status().state)
            });
            self.stand_for_monitor(job);
            check_limits(job);
            job.member
                .segment()
                .wait(seen, if state == State::Idle { IDLE_TICK } else { BUSY_TICK });
        }
        self.wait_for_relay(job);
        if let Some(monitor) = self.monitor {
            monitor.stop();
        }
    }

    /// The rank that relays may have left first, and then this one must send its own receipts.
    fn wait_for_relay(&mut self, job: &Job) {
        let end = Instant::now() + RELAY_PATIENCE;
        while self.monitor.is_none() && relay::awaits(&job.member) && Instant::now() < end {
            self.stand_for_monitor(job);
            std::thread::sleep(BUSY_TICK);
        }
    }

    /// Takes over the watching of the files, if nobody is doing it.
    pub fn stand_for_monitor(&mut self, job: &Job) {
        self.monitor.take_if(|monitor| monitor.has_ended());
        if self.monitor.is_none() && job.member.try_lead() {
            match Monitor::spawn(job.member.clone(), self.settings.clone()) {
                Ok(monitor) => {
                    job.log.write(Level::Info, "this rank is now its host's monitor");
                    self.monitor = Some(monitor);
                }
                Err(error) => {
                    job.log.write(Level::Error, &format!("cannot start the monitor: {error}"))
                }
            }
        }
    }

    fn mend(&mut self, job: &Job) {
        if job.member.is_intact() {
            return;
        }
        job.desk.lock().forget_published();
        if !std::mem::replace(&mut self.reported_damage, true) {
            let path = job.member.segment().name().path();
            let effect = if job.member.segment().is_private() {
                "cut short; requests still work, but ranks no longer agree on steps until a restart"
            } else {
                "overwritten, and has been mended"
            };
            job.log.write(
                Level::Warning,
                &format!("the shared memory {} was {effect}", path.display()),
            );
        }
    }
}

fn check_limits(job: &Job) {
    let Some(budget) = job.desk.lock().budget.as_ref().map(|it| it.1) else { return };
    let Some(resident) = memory::resident() else { return };
    // It takes many files to find out.
    let available = budget.has_grown(resident).then(memory::available).flatten();
    let available = available.map(|bytes| bytes / job.member.segment().ranks().len().max(1) as u64);
    let exceeded = job.at_desk(|desk| {
        let now = job.now(desk, job.member.step());
        let (capture, budget) = desk.budget.as_mut()?;
        let recorded =
            capture.recording_bound().map(|it| it.saturating_add(job.process.recorder.bytes()));
        if let Some(stop_reason) = budget.check(Usage { resident, recorded, available }, now.time)
        {
            desk.controller.cut_short(stop_reason);
        }
        let is_urgent = budget.is_past_grace(now.time);
        Some((capture.clone(), desk.controller.stop_reason(now)?, is_urgent))
    });
    let Some((capture, StopReason(outcome, reason), is_urgent)) = exceeded else { return };
    if capture.spec().request.task != Task::Profile {
        // Its hooks fall silent by themselves. One that is cancelled may end its step.
        if outcome == Outcome::Truncated {
            capture.end_early(outcome, reason);
        }
    } else if is_urgent {
        job.aside("dyn-prof-limit", |job| job.process.tend());
    }
}
