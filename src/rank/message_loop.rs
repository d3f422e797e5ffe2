//! The thread that keeps a rank responsive however long its steps are. It never waits for a disk
//! or a backend.

use std::sync::atomic::Ordering::Acquire;
use std::time::{Duration, Instant};

use dyn_prof_monitor::relay;
use dyn_prof_monitor::settings::Settings;
use dyn_prof_monitor::watcher::Monitor;
use dyn_prof_protocol::receipt::Outcome;
use dyn_prof_protocol::request::TaskKind;
use dyn_prof_protocol::status::State;

use super::{Rank, io_worker};
use crate::capture::Usage;
use crate::controller::StopReason;
use crate::memory;

/// How soon the place of a monitor that has died is taken.
const IDLE_TICK: Duration = Duration::from_millis(250);
/// In the monitor's own process, where only damage to the segment comes unannounced.
const MONITOR_TICK: Duration = Duration::from_secs(2);
/// While a request is open, which is how often limits are checked.
const BUSY_TICK: Duration = Duration::from_millis(20);
/// How long a rank that leaves waits for its last receipts to be sent to another host.
const RELAY_TIMEOUT: Duration = Duration::from_secs(2);

pub struct MessageLoop {
    settings: Settings,
    monitor: Option<Monitor>,
    reported_damage: bool,
}

impl MessageLoop {
    pub fn new(settings: Settings) -> Self {
        Self { settings, monitor: None, reported_damage: false }
    }

    pub fn run(mut self, rank: &Rank) {
        let mut was_idle = true;
        while !rank.context.closed.load(Acquire) {
            self.repair_segment(rank);
            let (seen, is_idle) = rank.context.update(|state| {
                rank.catch_up(state, rank.context.step().saturating_add(1));
                (state.cursor, state.controller.status().state == State::Idle)
            });
            if std::mem::replace(&mut was_idle, is_idle) && !is_idle {
                io_worker::wake(rank);
            }
            self.try_become_monitor(rank);
            check_limits(rank);
            let leads = self.monitor.is_some() && rank.context.member.leads();
            let idle_tick = if leads { MONITOR_TICK } else { IDLE_TICK };
            rank.context.segment().wait(seen, if is_idle { idle_tick } else { BUSY_TICK });
        }
        self.wait_for_relay(rank);
        if let Some(monitor) = self.monitor {
            monitor.stop();
        }
    }

    /// The rank that relays may have left first, and then this one must send its own receipts.
    fn wait_for_relay(&mut self, rank: &Rank) {
        let end = Instant::now() + RELAY_TIMEOUT;
        while self.monitor.is_none() && relay::awaits(&rank.context.member) && Instant::now() < end
        {
            self.try_become_monitor(rank);
            std::thread::sleep(BUSY_TICK);
        }
    }

    /// Takes over the watching of the files, if nobody is doing it.
    pub fn try_become_monitor(&mut self, rank: &Rank) {
        self.monitor.take_if(|monitor| monitor.has_ended());
        if self.monitor.is_none() && rank.context.member.try_lead() {
            match Monitor::spawn(rank.context.member.clone(), self.settings.clone()) {
                Ok(monitor) => {
                    rank.context.log.info("this rank is now its host's monitor");
                    self.monitor = Some(monitor);
                }
                Err(error) => rank.context.log.error(format!("cannot start the monitor: {error}")),
            }
        }
    }

    fn repair_segment(&mut self, rank: &Rank) {
        if rank.context.member.is_intact() {
            return;
        }
        rank.context.state.lock().published = None;
        if !std::mem::replace(&mut self.reported_damage, true) {
            let path = rank.context.segment().name().path();
            let effect = if rank.context.segment().is_private() {
                "cut short; requests still work, but ranks no longer agree on steps until a restart"
            } else {
                "overwritten, and has been mended"
            };
            rank.context.log.warn(format!("the shared memory {} was {effect}", path.display()));
        }
    }
}

fn check_limits(rank: &Rank) {
    let Some(budget) = rank.context.state.lock().memory_budget.as_ref().map(|it| it.1) else {
        return;
    };
    let Some(resident) = memory::resident() else { return };
    // It takes many files to find out.
    let available = budget.has_grown(resident).then(memory::available).flatten();
    let available =
        available.map(|bytes| bytes / rank.context.segment().ranks().len().max(1) as u64);
    let exceeded = rank.context.update(|state| {
        let now = rank.context.now(state, rank.context.step());
        let (capture, budget) = state.memory_budget.as_mut()?;
        let recorded =
            capture.recording_bound().map(|it| it.saturating_add(rank.context.markers.bytes()));
        if let Some(stop_reason) = budget.check(Usage { resident, recorded, available }, now.time) {
            state.controller.cut_short(stop_reason);
        }
        let is_urgent = budget.is_past_grace(now.time);
        Some((capture.clone(), state.controller.stop_reason(now)?, is_urgent))
    });
    let Some((capture, StopReason(outcome, reason), is_urgent)) = exceeded else { return };
    if capture.spec().request.task != TaskKind::Profile {
        // Its hooks stop recording by themselves. One that is cancelled may end its step.
        if outcome == Outcome::Truncated {
            capture.end_early(outcome, reason);
        }
    } else if is_urgent {
        rank.spawn("dyn-prof-limit", Rank::poll_capture);
    }
}
