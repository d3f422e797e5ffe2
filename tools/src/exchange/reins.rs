//! Holding, freeing and ending a job: all of its ranks, or none.

use std::time::{Duration, Instant};

use dyn_prof_monitor::snapshot::Snapshot;
use dyn_prof_protocol::message::Command;
use dyn_prof_protocol::pause::Control;
use dyn_prof_protocol::status::{JobStatus, RankStatus};

use super::{Absent, Delivery, standing};
use crate::failure::{Failure, Result};
use crate::view::words;

/// How long the job must stand still before the ranks that still run count as waiting for the rest.
const STILL: Duration = Duration::from_millis(1500);
/// The shortest lease under which hosts have time to come to one boundary.
const GATHERING: Duration = Duration::from_secs(20);
/// How long a rank has to get ready to skip an update, for which it needs the GIL.
const GUARDING: Duration = Duration::from_secs(15);

/// A job whose ranks all understand this client, as of the latest look.
#[derive(Debug)]
pub struct Reins {
    job: Snapshot,
    pub status: JobStatus,
    /// How long the job may go without a step while it is waited for.
    patience: Duration,
}

impl Reins {
    pub fn take(job: Snapshot, patience: Option<Duration>) -> Result<Self> {
        let status = job.status();
        standing::check_protocol(&status).map_err(Failure::bad_answer)?;
        let slowest_ms = status.ranks.iter().filter_map(|rank| rank.step_ms).fold(0.0, f64::max);
        let usual = Duration::from_millis(60_000_u64.saturating_add((slowest_ms * 10.0) as u64));
        Ok(Self { job, status, patience: patience.unwrap_or(usual) })
    }

    pub fn ranks(&self) -> &[RankStatus] {
        &self.status.ranks
    }

    /// Whether all ranks share this host's ballots.
    pub fn is_on_one_host(&self) -> bool {
        self.ranks().iter().all(|rank| self.job.is_local(rank.token))
    }

    /// Waits a moment, and looks at the job.
    pub fn look_again(&mut self) {
        std::thread::sleep(Duration::from_millis(if self.is_on_one_host() { 10 } else { 100 }));
        self.job = self.job.retake();
        self.status = self.job.status();
    }

    /// Refuses to `verb` the job unless every rank acknowledges a message. It changes nothing.
    pub fn call_roll(&mut self, verb: &str) -> Result<()> {
        let refusal = |why| Failure::bad_answer(format!("cannot {verb} the job: {why}"));
        standing::check_presence(&self.status).map_err(refusal)?;
        self.tell(Control::RollCall, |_| true).map_err(|silence| refusal(silence.to_string()))?;
        standing::check_presence(&self.status).map_err(refusal)
    }

    /// Sends `control` to all, and fails unless the live ranks that it `concerns` hear it.
    pub fn tell(&mut self, control: Control, concerns: impl Fn(&RankStatus) -> bool) -> Result<()> {
        // A monitor that is stopped is replaced after 3 s, and other hosts answer by polling too.
        let polls = if self.is_on_one_host() { 2 } else { 8 };
        let slack_ms = self.status.poll_interval_ms.saturating_mul(polls).min(15_000);
        let patience = Duration::from_millis(4000 + slack_ms);
        let mut delivery = Delivery::send(&self.job, Command::Control(control), concerns)?;
        while delivery.look_again(Some(patience)) && !delivery.is_heard() {}
        delivery.withdraw();
        self.job = delivery.job().clone();
        self.status = self.job.status();

        let silent = delivery.recipients().iter().filter(|rank| rank.alive && !rank.heard);
        let unreached = delivery.unreached().iter().map(|it| (it.rank, it.reason.as_str()));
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

    /// Holds every rank, at one boundary unless they are far apart, or else frees them all.
    pub fn pause(&mut self, lease: Duration, report: impl Fn(&[Absent])) -> Result<()> {
        let first_lease = if self.is_on_one_host() { lease } else { lease.max(GATHERING) };
        let paused = self
            .tell(Control::Pause { lease_ms: whole_millis(first_lease) }, |_| true)
            .and_then(|()| self.settle(true, report))
            .and_then(|()| self.renew(lease));
        paused.map_err(|failure| {
            let _ = self.resume();
            Failure::bad_answer(format!("the pause was called off: {failure}"))
        })
    }

    /// Starts each held rank's lease anew, and tells it whether any other may be waiting for it.
    pub fn renew(&mut self, lease: Duration) -> Result<()> {
        let (lease_ms, all_at) = (whole_millis(lease), standing::common_boundary(&self.status));
        self.tell(Control::Renew { lease_ms, all_at }, standing::is_engaged)?;
        // One of them may have resumed before it heard.
        if all_at.is_some() && standing::common_boundary(&self.status).is_none() {
            self.tell(Control::Renew { lease_ms, all_at: None }, standing::is_engaged)?;
        }
        Ok(())
    }

    pub fn resume(&mut self) -> Result<()> {
        self.tell(Control::Resume, standing::is_engaged)
    }

    /// Has every rank skip its updates from `step` on. Returns those that may be too late for that.
    pub fn discard(&mut self, step: u64) -> Result<Vec<u32>> {
        let fastest = self.ranks().iter().map(|rank| rank.step).max().unwrap_or(step);
        self.tell(Control::discard(step, fastest), |_| true)?;
        let is_ready = |rank: &RankStatus| rank.record.pause_state.guards_updates;
        let started = Instant::now();
        while !self.ranks().iter().all(is_ready) && started.elapsed() < GUARDING {
            self.look_again();
        }
        let late = self.ranks().iter().filter(|rank| !is_ready(rank) || rank.step > step);
        Ok(late.map(|rank| rank.record.rank).collect())
    }

    /// Waits until no rank is on its way to a pause, or those that are cannot get there.
    ///
    /// Hosts may have chosen different boundaries. `levels` brings them all to the latest.
    pub fn settle(&mut self, levels: bool, report: impl Fn(&[Absent])) -> Result<()> {
        let levels = levels && !self.is_on_one_host();
        let mut stillness = Stillness::of(self.ranks());
        loop {
            let still = stillness.observe(self.ranks());
            let bound = self.bound();
            let level =
                standing::level_to_reach(self.ranks()).filter(|_| levels && !self.is_at_hit());
            let is_any_alone =
                self.ranks().iter().any(|it| it.pause().is_some_and(|it| it.is_alone));
            if let Some(from) = level.filter(|_| bound.is_empty() || still > STILL) {
                self.tell(Control::Steps { from, count: 0, module: None }, |_| true)?;
                stillness = Stillness::of(self.ranks());
            } else if bound.is_empty() || is_any_alone && still > STILL {
                return self.require_pause(is_any_alone);
            } else if still > self.patience {
                return Err(stuck(&bound));
            }
            report(&bound);
            self.look_again();
        }
    }

    /// Waits until every rank has reached the boundary at which it exits, and a little for it to go.
    pub fn see_off(&mut self, report: impl Fn(&[Absent])) -> Result<()> {
        let mut stillness = Stillness::of(self.ranks());
        loop {
            let (still, bound) = (stillness.observe(self.ranks()), self.bound());
            if self.ranks().is_empty() || bound.is_empty() && still > STILL * 2 {
                return Ok(());
            } else if !bound.is_empty() && still > self.patience {
                return Err(stuck(&bound));
            } else if bound.is_empty() && stillness.age() > self.patience {
                return Ok(()); // The job has caught the SystemExit, and steps on.
            }
            report(&bound);
            self.look_again();
        }
    }

    /// Whether a rank is held after a hit, and would train on if it were run to another boundary.
    fn is_at_hit(&self) -> bool {
        let mut restraints = self.ranks().iter().map(|rank| &rank.record.pause_state);
        restraints
            .any(|it| !it.guards_updates && it.pause.as_ref().is_some_and(|it| it.is_after_hit))
    }

    fn bound(&self) -> Vec<Absent> {
        let bound = self.ranks().iter().filter(|rank| rank.record.pause_state.is_bound);
        let absent = |rank: &RankStatus| Absent {
            rank: rank.record.rank,
            host: rank.host.clone(),
            pid: rank.record.pid,
            reason: format!("in step {}", rank.step),
        };
        bound.map(absent).collect()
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

fn stuck(bound: &[Absent]) -> Failure {
    Failure::bad_answer(format!(
        "timed out {}; `dyn-prof stacks` shows where, and --wait allows for longer steps",
        words::waiting(bound)
    ))
}

fn whole_millis(time: Duration) -> u64 {
    time.as_millis().try_into().unwrap_or(u64::MAX)
}

/// For how long no rank has stepped or stopped.
struct Stillness {
    seen: Vec<(u64, bool)>,
    since: Instant,
    began: Instant,
}

impl Stillness {
    fn of(ranks: &[RankStatus]) -> Self {
        Self { seen: Self::marks(ranks), since: Instant::now(), began: Instant::now() }
    }

    fn marks(ranks: &[RankStatus]) -> Vec<(u64, bool)> {
        ranks.iter().map(|rank| (rank.step, rank.record.pause_state.is_bound)).collect()
    }

    fn observe(&mut self, ranks: &[RankStatus]) -> Duration {
        let marks = Self::marks(ranks);
        if marks != self.seen {
            (self.seen, self.since) = (marks, Instant::now());
        }
        self.since.elapsed()
    }

    fn age(&self) -> Duration {
        self.began.elapsed()
    }
}
