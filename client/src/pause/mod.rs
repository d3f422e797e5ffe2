//! Pausing, resuming and terminating a job: all of its ranks, or none.

pub mod state;

use std::time::{Duration, Instant};

use dyn_prof_monitor::snapshot::Snapshot;
use dyn_prof_protocol::message::Command;
use dyn_prof_protocol::pause::{Control, DEFAULT_LEASE};
use dyn_prof_protocol::status::{JobStatus, RankStatus};

use crate::delivery::{Absent, Delivery};
use crate::failure::{Failure, Result};
use crate::words;

/// How long the job must stand still before the ranks that still run count as waiting for the rest.
const STALLED: Duration = Duration::from_millis(1500);
/// The shortest lease under which hosts have time to come to one boundary.
const MIN_MULTI_HOST_LEASE: Duration = Duration::from_secs(20);
/// How long a rank has to get ready to skip an update, for which it needs the GIL.
const DISCARD_TIMEOUT: Duration = Duration::from_secs(15);

/// Pauses, resumes or terminates one job. Its `status` is that of the latest poll.
#[derive(Debug)]
pub struct PauseClient {
    job: Snapshot,
    pub status: JobStatus,
    /// How long the job may go without a step while it is waited for.
    step_timeout: Duration,
}

impl PauseClient {
    pub fn new(job: Snapshot, step_timeout: Option<Duration>) -> Self {
        let status = job.status();
        let slowest_ms = status.ranks.iter().filter_map(|rank| rank.step_ms).fold(0.0, f64::max);
        let usual = Duration::from_millis(60_000_u64.saturating_add((slowest_ms * 10.0) as u64));
        Self { job, status, step_timeout: step_timeout.unwrap_or(usual) }
    }

    pub fn ranks(&self) -> &[RankStatus] {
        &self.status.ranks
    }

    /// Whether all ranks share this host's segment, and so agree on a boundary at once.
    fn is_on_one_host(&self) -> bool {
        self.ranks().iter().all(|rank| self.job.is_local(rank.token))
    }

    /// Whether any rank is paused, or on its way to a pause or its exit.
    pub fn is_any_stopping(&self) -> bool {
        self.ranks().iter().any(state::is_stopping)
    }

    /// Waits a moment, and reads the job's status again.
    pub fn poll(&mut self) {
        std::thread::sleep(Duration::from_millis(if self.is_on_one_host() { 10 } else { 100 }));
        self.job = self.job.retake();
        self.status = self.job.status();
    }

    /// Refuses to `verb` the job unless every rank acknowledges a message. It changes nothing.
    fn check_reachable(&mut self, verb: &str) -> Result<()> {
        let refusal = |why| Failure::bad_answer(format!("cannot {verb} the job: {why}"));
        state::check_presence(&self.status).map_err(refusal)?;
        self.send(Control::RollCall, |_| true).map_err(|silence| refusal(silence.to_string()))?;
        state::check_presence(&self.status).map_err(refusal)
    }

    /// Sends `control` to all, and fails unless the live ranks that it `concerns` hear it.
    fn send(&mut self, control: Control, concerns: impl Fn(&RankStatus) -> bool) -> Result<()> {
        // A monitor that is stopped is replaced after 3 s, and other hosts answer by polling too.
        let polls = if self.is_on_one_host() { 2 } else { 8 };
        let slack_ms = self.status.poll_interval_ms.saturating_mul(polls).min(15_000);
        let timeout = Duration::from_millis(4000 + slack_ms);
        let mut delivery = Delivery::send(&self.job, Command::Control(control), concerns)?;
        // It polls at least once, even if the message concerns nobody.
        delivery.wait(Some(timeout), |it| !it.age.is_zero() && it.is_heard());
        delivery.withdraw();
        self.job = delivery.job.clone();
        self.status = self.job.status();

        let silent = delivery.recipients.iter().filter(|rank| rank.alive && !rank.has_received);
        let unreached = delivery.unreached.iter().map(|it| (it.rank, it.reason.as_str()));
        let remarks = words::by_ranks(unreached.chain(silent.map(|rank| {
            let remark = if rank.is_local {
                "no acknowledgement; its process may be stopped"
            } else {
                "no acknowledgement from its host; see `dyn-prof status`"
            };
            (rank.status.record.rank, remark)
        })));
        if remarks.is_empty() { Ok(()) } else { Err(Failure::bad_answer(remarks.join("; "))) }
    }

    /// Pauses every rank, at one boundary unless they are far apart, or else resumes them all.
    pub fn pause(&mut self, lease: Duration, report: impl Fn(&[Absent])) -> Result<()> {
        self.check_reachable("pause")?;
        self.pause_all(lease, report)
    }

    fn pause_all(&mut self, lease: Duration, report: impl Fn(&[Absent])) -> Result<()> {
        let first_lease =
            if self.is_on_one_host() { lease } else { lease.max(MIN_MULTI_HOST_LEASE) };
        let paused = self
            .send(Control::Pause { lease_ms: whole_millis(first_lease) }, |_| true)
            .and_then(|()| self.wait_until_paused(true, report))
            .and_then(|()| self.renew(lease));
        paused.map_err(|failure| {
            let _ = self.resume();
            Failure::bad_answer(format!("the pause was called off: {failure}"))
        })
    }

    /// Starts each held rank's lease anew, and tells it whether any other may be waiting for it.
    pub fn renew(&mut self, lease: Duration) -> Result<()> {
        let (lease_ms, all_at) = (whole_millis(lease), state::common_boundary(&self.status));
        self.send(Control::Renew { lease_ms, all_at }, state::is_stopping)?;
        // One of them may have resumed before it heard.
        if all_at.is_some() && state::common_boundary(&self.status).is_none() {
            self.send(Control::Renew { lease_ms, all_at: None }, state::is_stopping)?;
        }
        Ok(())
    }

    pub fn resume(&mut self) -> Result<()> {
        self.send(Control::Resume, state::is_stopping)
    }

    /// Runs a paused job for `steps` or to `module`, and pauses it again.
    pub fn run_until(
        &mut self,
        steps: Option<u64>,
        module: Option<String>,
        report: impl Fn(&[Absent]),
    ) -> Result<()> {
        self.earliest_pause()?;
        self.check_reachable("step")?;
        let (from, is_within) = self.earliest_pause()?;
        // A module that this step has passed comes in the next.
        let count = steps.unwrap_or(1 + u64::from(is_within));
        let is_seeking = module.is_some();
        self.send(Control::Steps { from, count, module }, |_| true)?;
        self.wait_until_paused(false, report)?;
        if state::common_boundary(&self.status).is_some() {
            let leases = self.ranks().iter().filter_map(|rank| Some(rank.pause()?.lease_ms));
            self.renew(Duration::from_millis(leases.max().unwrap_or_default()))?;
        }

        let pauses = || self.ranks().iter().filter_map(|rank| rank.pause());
        match pauses().next() {
            Some(first) if is_seeking && pauses().all(|pause| pause.module.is_none()) => {
                let why = &first.why;
                Err(Failure::bad_answer(format!("the job is paused at a boundary instead: {why}")))
            }
            _ => Ok(()),
        }
    }

    /// The step of the held rank that is furthest behind, and whether it is within that.
    fn earliest_pause(&self) -> Result<(u64, bool)> {
        let places =
            self.ranks().iter().filter_map(|it| Some((it.step, it.pause()?.module.is_some())));
        places
            .min()
            .ok_or_else(|| Failure::bad_answer("the job is not paused; `dyn-prof pause` holds it"))
    }

    /// Has every rank exit with `code` at one boundary, and says what has become of the step.
    pub fn terminate(&mut self, code: u8, report: impl Fn(&[Absent]) + Copy) -> Result<String> {
        self.check_reachable("terminate")?;
        let mut outcome = state::describe_exit(&self.status);
        // All must be ready before the rank that was hit goes on, and hands them its gradients.
        if let Some(step) = state::damaged_step(&self.status) {
            let late = self.discard(step).map_err(|failure| {
                Failure::bad_answer(format!(
                    "the job was not terminated: {failure}; ranks that heard skip the update of \
                     step {step}, so terminate it again before it resumes"
                ))
            })?;
            if !late.is_empty() {
                outcome += &format!(", but {} may have applied it already", words::ranks(late));
            }
        }
        // Hosts can miss the boundary that they chose. A pause can be put right, and an exit cannot.
        if !self.is_on_one_host() && state::common_boundary(&self.status).is_none() {
            if self.is_any_stopping() {
                let from = self.ranks().iter().map(|rank| rank.step).min().unwrap_or_default();
                self.send(Control::Steps { from, count: 0, module: None }, |_| true)?;
                self.wait_until_paused(true, report)?;
            } else {
                self.pause_all(DEFAULT_LEASE, report)?;
            }
        }
        let (at, why) =
            (state::common_boundary(&self.status), "asked by dyn-prof terminate".into());
        let sent = self.send(Control::Terminate { code, at, why }, |_| true);
        sent.and_then(|()| self.wait_until_exited(report)).map(|()| outcome).map_err(|failure| {
            Failure::bad_answer(format!(
                "{failure}; ranks that heard it exit at their next boundary"
            ))
        })
    }

    /// Has every rank skip its updates from `step` on. Returns those that may be too late for that.
    fn discard(&mut self, step: u64) -> Result<Vec<u32>> {
        let fastest = self.ranks().iter().map(|rank| rank.step).max().unwrap_or(step);
        self.send(Control::discard(step, fastest), |_| true)?;
        let is_ready = |rank: &RankStatus| rank.record.pause_state.guards_updates;
        let started = Instant::now();
        while !self.ranks().iter().all(is_ready) && started.elapsed() < DISCARD_TIMEOUT {
            self.poll();
        }
        let late = self.ranks().iter().filter(|rank| !is_ready(rank) || rank.step > step);
        Ok(late.map(|rank| rank.record.rank).collect())
    }

    /// Waits until no rank is on its way to a pause, or those that are cannot get there.
    ///
    /// Hosts may have chosen different boundaries. `aligns` brings them all to the latest.
    fn wait_until_paused(&mut self, aligns: bool, report: impl Fn(&[Absent])) -> Result<()> {
        let aligns = aligns && !self.is_on_one_host();
        let mut timer = StallTimer::of(self.ranks());
        loop {
            let stalled = timer.observe(self.ranks());
            let pending = self.pending();
            let boundary =
                state::catch_up_boundary(self.ranks()).filter(|_| aligns && !self.is_at_hit());
            let is_any_alone =
                self.ranks().iter().any(|it| it.pause().is_some_and(|it| it.is_alone));
            if let Some(from) = boundary.filter(|_| pending.is_empty() || stalled > STALLED) {
                self.send(Control::Steps { from, count: 0, module: None }, |_| true)?;
                timer = StallTimer::of(self.ranks());
            } else if pending.is_empty() || is_any_alone && stalled > STALLED {
                return self.require_pause(is_any_alone);
            } else if stalled > self.step_timeout {
                return Err(timed_out(&pending));
            }
            report(&pending);
            self.poll();
        }
    }

    /// Waits until every rank has reached the boundary at which it exits, and a little for it to go.
    fn wait_until_exited(&mut self, report: impl Fn(&[Absent])) -> Result<()> {
        let mut timer = StallTimer::of(self.ranks());
        loop {
            let (stalled, pending) = (timer.observe(self.ranks()), self.pending());
            if self.ranks().is_empty() || pending.is_empty() && stalled > STALLED * 2 {
                return Ok(());
            } else if !pending.is_empty() && stalled > self.step_timeout {
                return Err(timed_out(&pending));
            } else if pending.is_empty() && timer.age() > self.step_timeout {
                return Ok(()); // The job has caught the SystemExit, and steps on.
            }
            report(&pending);
            self.poll();
        }
    }

    /// Whether a rank is held after a hit, and would train on if it were run to another boundary.
    fn is_at_hit(&self) -> bool {
        let mut states = self.ranks().iter().map(|rank| &rank.record.pause_state);
        states.any(|it| !it.guards_updates && it.pause.as_ref().is_some_and(|it| it.is_after_hit))
    }

    fn pending(&self) -> Vec<Absent> {
        let pending = self.ranks().iter().filter(|rank| rank.record.pause_state.is_bound);
        pending.map(|rank| Absent::new(rank, format!("in step {}", rank.step))).collect()
    }

    fn require_pause(&self, is_any_alone: bool) -> Result<()> {
        let free: Vec<_> = self.ranks().iter().filter(|rank| rank.pause().is_none()).collect();
        if self.ranks().is_empty() {
            return Err(Failure::bad_answer("the job ended first"));
        }
        if free.is_empty() || is_any_alone {
            return Ok(());
        }
        Err(Failure::bad_answer(format!(
            "{} resumed before all were held; the job's log says why",
            words::ranks(free.iter().map(|rank| rank.record.rank))
        )))
    }
}

fn timed_out(pending: &[Absent]) -> Failure {
    Failure::bad_answer(format!(
        "timed out {}; `dyn-prof stacks` shows where, and --wait allows for longer steps",
        words::waiting(pending)
    ))
}

fn whole_millis(time: Duration) -> u64 {
    time.as_millis().try_into().unwrap_or(u64::MAX)
}

/// For how long no rank has stepped or stopped.
struct StallTimer {
    seen: Vec<(u64, bool)>,
    since: Instant,
    began: Instant,
}

impl StallTimer {
    fn of(ranks: &[RankStatus]) -> Self {
        Self { seen: Self::positions(ranks), since: Instant::now(), began: Instant::now() }
    }

    fn positions(ranks: &[RankStatus]) -> Vec<(u64, bool)> {
        ranks.iter().map(|rank| (rank.step, rank.record.pause_state.is_bound)).collect()
    }

    fn observe(&mut self, ranks: &[RankStatus]) -> Duration {
        let positions = Self::positions(ranks);
        if positions != self.seen {
            (self.seen, self.since) = (positions, Instant::now());
        }
        self.since.elapsed()
    }

    fn age(&self) -> Duration {
        self.began.elapsed()
    }
}
