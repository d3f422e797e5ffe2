//! The job's own thread: the step counter, and what the controller decides at a boundary.

use std::path::Path;
use std::sync::atomic::Ordering::Release;
use std::sync::{Arc, mpsc};

use dyn_prof_monitor::host;
use dyn_prof_monitor::id::Id;
use dyn_prof_monitor::message::{Command, Message, Order, Origin};
use dyn_prof_monitor::receipt::{Outcome, Receipt};
use dyn_prof_monitor::request::Start;
use dyn_prof_monitor::watch::ConfigFile;

use super::Job;
use super::clerk::Chore;
use super::desk::Desk;
use super::holding::Passage;
use super::limits::Allowance;
use super::peers::{Neighbours, was_cut_off};
use crate::capture::Active;
use crate::controller::{Action, Ask, Now, Shortfall};
use crate::log::Level;
use crate::memory;

pub struct Stepper {
    job: Arc<Job>,
    step: u64,
    active: Option<Active>,
    /// Whether a thread other than the job's own is standing in for it.
    standing_in: bool,
}

impl Stepper {
    pub fn new(job: Arc<Job>, step: u64) -> Self {
        Self { job, step, active: None, standing_in: false }
    }

    /// Ends a step, and says whether [`attend`](Self::attend) must follow. This is all of an idle step.
    #[inline]
    pub fn advance(&mut self) -> bool {
        let now_ns = host::now_ns();
        self.step += 1;
        let member = &self.job.member;
        member.reach(self.step, now_ns, now_ns.saturating_sub(member.stepped_ns()));
        self.job.needs_attention(self.step)
    }

    /// Takes the boundary before the current step. Returns an exit status if the job must end here.
    #[cold]
    pub fn attend(&mut self) -> Option<u8> {
        let job = self.job.clone();
        job.end_watched_step();
        job.run_errands();
        // Before any pause, so that a capture whose last step has ended does not wait for that.
        self.drive_captures();
        match job.pass_boundary(self.step) {
            Passage::Straight => {}
            // What was asked for during the pause may start here.
            Passage::AfterHold => {
                self.decide(|desk, now| desk.controller.jump(now, &Neighbours(&job.member)));
            }
            Passage::Exit(code) => return Some(code),
        }
        job.begin_watched_step(self.step);
        None
    }

    fn drive_captures(&mut self) {
        let job = self.job.clone();
        if let Some(active) = &mut self.active {
            if !active.is_drivable() {
                if active.is_orphaned() {
                    self.abort(Shortfall(
                        Outcome::Failed,
                        "another thread took over the steps".to_owned(),
                    ));
                } else {
                    active.note_foreign_step();
                }
                return;
            }
        } else {
            job.find_placement();
        }
        self.decide(|desk, now| {
            desk.put_off_placing(now.step);
            job.catch_up(desk, now.step);
            desk.controller.boundary(now, &Neighbours(&job.member))
        });
    }

    pub fn jump_to(&mut self, step: u64) {
        if step == self.step {
            return;
        }
        let job = self.job.clone();
        let old = std::mem::replace(&mut self.step, step);
        job.find_placement();
        self.decide(|desk, now| {
            job.member.jump_to(step, host::now_ns());
            desk.pauser.jump(old, step);
            job.catch_up(desk, step);
            desk.controller.jump(now, &Neighbours(&job.member))
        });
        self.watch_from_here();
    }

    /// Has the watchpoints, as they are now, hold for the rest of this step.
    pub fn watch_from_here(&self) {
        self.job.begin_watched_step(self.step);
    }

    pub fn start(&mut self, config: Option<&Path>) {
        let job = self.job.clone();
        let path = config.unwrap_or(&job.config);
        let file = ConfigFile::read(path).map_err(|error| ConfigFile::unreadable(path, &error));
        match file.and_then(|file| file.parse(path)) {
            Ok(reading) => drop(self.start_order(Order::new(Origin::Code, reading))),
            Err(error) => job.log.write(Level::Error, &error),
        }
    }

    /// Starts `order` now, if it is for this rank. Returns its id, and where its receipt will come.
    pub fn start_order(&mut self, mut order: Order) -> Option<(Id, mpsc::Receiver<Receipt>)> {
        let job = self.job.clone();
        job.find_placement();
        if !order.request.selects(job.placement().rank) {
            return None;
        }
        order.request.start_step = Start::Soon;
        order.warnings.retain(|warning| !warning.starts_with("start_step:"));
        let mut message = Message::new(Command::Capture(Box::new(order)));
        message.check_quota(&job.control, &job.workdir);
        let Command::Capture(order) = message.command else { return None };
        let (id, (sender, receiver)) = (message.id, mpsc::channel());
        job.awaited.lock().insert(id.clone(), sender);
        let ask = Ask { id: id.clone(), order: *order, local: true };
        self.decide(|desk, now| {
            desk.controller.start_now(ask, now).unwrap_or_else(|running| {
                job.log.write(
                    Level::Error,
                    &format!("start does nothing while capture {running} is running"),
                );
                job.awaited.lock().remove(&id);
                Vec::new()
            })
        });
        Some((id, receiver))
    }

    /// Ends the capture `id`, if it still runs.
    pub fn conclude(&mut self, id: &Id, raised: Option<&str>) {
        if let Some((active, raised)) =
            self.active.as_ref().filter(|it| it.ask().id == *id).zip(raised)
        {
            active.capture().fall_short(Outcome::Truncated, format!("the block raised {raised}"));
        }
        self.decide(|desk, _| desk.controller.conclude(id).into_iter().collect());
    }

    /// Does, from another thread, what cannot wait for a job that has stopped stepping.
    pub fn tend(&mut self) {
        let has_stalled = self.job.in_step() > self.job.stall_time();
        if has_stalled && self.active.as_mut().is_none_or(Active::is_drivable) {
            self.standing_in = true;
            self.decide(|desk, now| desk.controller.stalled(now));
            self.standing_in = false;
        }
    }

    /// Ends all that is open, and takes no more requests.
    pub fn close(mut self) -> Arc<Job> {
        let job = self.job.clone();
        job.find_placement();
        job.stop_watching();
        self.decide(|desk, now| {
            job.catch_up(desk, now.step + 1);
            job.closing.store(true, Release);
            desk.errands.clear();
            desk.controller.exit(now.step)
        });
        job.let_go();
        job.stop_discarding();
        job.follow_modules();
        job
    }

    fn decide(&mut self, decide: impl FnOnce(&mut Desk, Now) -> Vec<Action>) {
        let job = &self.job;
        let actions = job.at_desk(|desk| {
            let now = job.now(desk, self.step);
            let actions = decide(desk, now);
            for action in &actions {
                if let Action::Prepare(ask) = action {
                    desk.begin(&ask.id);
                }
            }
            job.send_dismissals(desk, actions)
        });
        if let Err(shortfall) = actions.into_iter().try_for_each(|action| self.perform(action)) {
            self.abort(shortfall);
        }
    }

    fn abort(&mut self, shortfall: Shortfall) {
        // A fault outranks whatever the capture was about to end for.
        if let Some(Action::Stop { lockstep, .. }) =
            self.job.at_desk(|desk| desk.controller.abort(shortfall.clone()))
        {
            self.stop(lockstep, Some(shortfall));
        }
    }

    fn perform(&mut self, action: Action) -> Result<(), Shortfall> {
        match (action, &mut self.active) {
            (Action::Prepare(ask), _) => self.prepare(ask),
            (Action::Start(step), Some(active)) => active.start(step),
            (Action::Step(step), Some(active)) => active.step(step),
            (Action::Stop { lockstep, shortfall }, _) => {
                self.stop(lockstep, shortfall);
                Ok(())
            }
            (Action::Start(_) | Action::Step(_) | Action::Dismiss(..), _) => Ok(()),
        }
    }

    fn prepare(&mut self, ask: Arc<Ask>) -> Result<(), Shortfall> {
        let job = &self.job;
        job.log.write(Level::Info, &format!("capture {} starts in step {}", ask.id, self.step));
        let active = self.active.insert(Active::new(ask.clone(), job));
        active.prepare(job, self.standing_in)?;
        let factor = active.manner().memory_factor;
        let allowance =
            memory::resident().map(|now| Allowance::new(&ask.order.request, factor, now));
        job.desk.lock().allowance = allowance;
        Ok(())
    }

    fn stop(&mut self, lockstep: bool, shortfall: Option<Shortfall>) {
        let Some(active) = self.active.take() else { return };
        let lockstep = lockstep && !was_cut_off(&self.job.member, active.ask());
        let delivery = active.stop(lockstep, shortfall);
        self.job.at_desk(|desk| desk.finish(&delivery.receipt, delivery.took));
        let (job, mut receipt) = (self.job.clone(), delivery.receipt.clone());
        if let Err(error) = host::spawn("dyn-prof-finish", move || delivery.run(&job)) {
            receipt.fall_short(
                Outcome::Failed,
                format!("cannot start a thread to finish it: {error}"),
            );
            let _ = self.job.chores.send(Chore::Answer(Box::new(receipt)));
        }
    }
}
