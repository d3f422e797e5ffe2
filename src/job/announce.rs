//! Commands that a rank gives to its whole job.

use std::io;
use std::time::{Duration, Instant};

use dyn_prof_monitor::snapshot::Snapshot;
use dyn_prof_protocol::message::{Command, Message};
use dyn_prof_protocol::pause::Control;

use super::Job;
use crate::log::Level;

/// How long the ranks have to hear a message: a few of the longest intervals between polls.
const PATIENCE: Duration = Duration::from_secs(15);
const LOOK: Duration = Duration::from_millis(100);

impl Job {
    /// Sends `command` to all the job's ranks, as `dyn-prof` would. It waits for nothing.
    pub fn announce(&self, command: Command) {
        let message = Message::new(command);
        // A capture must pass the monitor, which checks the quota.
        let is_posted = matches!(message.command, Command::Control(_))
            && self.member.segment().post(&message).is_ok();
        if !is_posted || self.has_ranks_elsewhere() {
            self.in_background("a command may not have reached every rank", |job| {
                job.deliver(message)
            });
        }
    }

    pub(super) fn has_ranks_elsewhere(&self) -> bool {
        let here = self.member.segment().ranks().len();
        self.placement().world_size.is_some_and(|size| size as usize > here)
    }

    pub(super) fn in_background(
        &self,
        failure: &'static str,
        work: impl FnOnce(&Self) -> io::Result<()> + Send + 'static,
    ) {
        self.aside("dyn-prof-announce", move |job| {
            if let Err(error) = work(job) {
                job.log.write(Level::Error, &format!("{failure}: {error}"));
            }
        });
    }

    /// Puts `message` in the inbox, and waits until every rank has heard it.
    pub(super) fn deliver(&self, message: Message) -> io::Result<()> {
        let (id, mut job) = (message.id.clone(), Snapshot::take_all(&self.control));
        let is_roll_call = message.command == Command::Control(Control::RollCall);
        if is_roll_call && !job.status().absent_ranks().is_empty() {
            return Err(io::Error::other("some of its ranks are absent"));
        }
        let mut unheard: Vec<_> = job.ranks().map(|rank| rank.token).collect();
        let (sent, started) = (job.send(message)?, Instant::now());
        while !unheard.is_empty() && started.elapsed() < PATIENCE {
            std::thread::sleep(LOOK);
            job = job.retake();
            let is_excused = |token| !is_roll_call && job.rank(token).is_none();
            unheard.retain(|&token| !job.has_heard(token, &id) && !is_excused(token));
        }
        sent.withdraw();
        if unheard.is_empty() {
            return Ok(());
        }
        Err(io::Error::other(
            "some ranks did not hear it; hosts that share no directory need DYN_PROF_SECRET",
        ))
    }
}
