//! One message on its way to a job's ranks.

mod recipient;

use std::time::{Duration, Instant};

use dyn_prof_monitor::snapshot::{Sent, Snapshot};
use dyn_prof_protocol::id::Id;
use dyn_prof_protocol::message::{Command, Message};
use dyn_prof_protocol::status::{RankStatus, StaleHost};

pub use self::recipient::{Absent, Recipient};
use crate::failure::{Failure, Result};

/// A message that was sent, and what has become of it as of the latest poll.
#[derive(Debug)]
pub struct Delivery {
    pub id: Id,
    pub job: Snapshot,
    /// In the order of their ranks.
    pub recipients: Vec<Recipient>,
    /// The ranks that it concerns and has no way to get to. They are not among the recipients.
    pub unreached: Vec<Absent>,
    /// The inbox file, until all have heard it.
    file: Option<Sent>,
    sent_at: Instant,
    /// The time from the sending to the latest poll.
    pub age: Duration,
}

impl Delivery {
    /// Sends `command` to the live ranks of `job`, and follows those that it `concerns`.
    pub fn send(
        job: &Snapshot,
        command: Command,
        concerns: impl Fn(&RankStatus) -> bool,
    ) -> Result<Self> {
        Self::of(job, Message::new(command), concerns)
    }

    /// The same, for a message that has its id and audience already.
    pub fn of(
        job: &Snapshot,
        message: Message,
        concerns: impl Fn(&RankStatus) -> bool,
    ) -> Result<Self> {
        let id = message.id.clone();
        let mut far = job.out_of_reach(&message.command);
        far.retain(|(rank, _)| concerns(rank));
        far.sort_by_key(|(rank, _)| rank.record.rank);
        let is_far = |rank: &RankStatus| far.iter().any(|(it, _)| it.token == rank.token);
        let file = job.send(message).map_err(|error| unsent(job, &error))?;
        let ranks = job.status().ranks.into_iter().filter(|it| concerns(it) && !is_far(it));
        let recipients = ranks.map(|rank| {
            let (is_local, is_near) = (job.is_local(rank.token), job.is_near(rank.token));
            Recipient::new(rank, is_local, is_near)
        });
        Ok(Self {
            id,
            job: job.clone(),
            recipients: recipients.collect(),
            unreached: far.iter().map(|(rank, reason)| Absent::new(rank, reason)).collect(),
            file: Some(file),
            sent_at: Instant::now(),
            age: Duration::ZERO,
        })
    }

    /// Whether every recipient has heard it or is gone.
    pub fn is_heard(&self) -> bool {
        self.recipients.iter().all(|rank| rank.has_received || !rank.alive)
    }

    /// Polls the job until the wait `is_over`, or the message is `timeout` old.
    pub fn wait(&mut self, timeout: Option<Duration>, mut is_over: impl FnMut(&Self) -> bool) {
        while !is_over(self) && self.sleep_and_poll(timeout) {}
    }

    /// Returns false instead once the age is `timeout`.
    fn sleep_and_poll(&mut self, timeout: Option<Duration>) -> bool {
        let left = timeout.map_or(Duration::MAX, |timeout| timeout.saturating_sub(self.age));
        if left.is_zero() {
            return false;
        }
        let all_local = self.recipients.iter().all(|rank| rank.is_local);
        std::thread::sleep(poll_interval(self.age, all_local).min(left));
        self.poll();
        true
    }

    fn poll(&mut self) {
        self.age = self.sent_at.elapsed();
        self.job = self.job.retake();
        let stale = self.job.stale();
        for rank in &mut self.recipients {
            let token = rank.status.token;
            let seen = self.job.rank(token).map(|it| (it, self.job.has_received(token, &self.id)));
            rank.observe(&self.id, seen, self.age);
            rank.outage = outage(rank, self.job.outage(), stale);
        }
        let is_over =
            |rank: &Recipient| rank.has_received || (!rank.alive && rank.is_steady(self.age));
        if self.recipients.iter().all(is_over) {
            self.withdraw();
        }
    }

    /// Takes the message out of the inbox. Ranks that have heard it still act on it.
    pub fn withdraw(&mut self) {
        if let Some(file) = self.file.take() {
            file.withdraw();
        }
    }
}

/// Why no status of `rank` reaches this host. `store` is why none comes through the job's store.
fn outage(rank: &Recipient, store: Option<&str>, stale: &[StaleHost]) -> Option<String> {
    let RankStatus { record, host, .. } = &rank.status;
    let is_its_host = |it: &&StaleHost| it.host == *host && it.ranks.contains(&record.rank);
    let silent = stale.iter().find(is_its_host).filter(|_| !rank.is_local);
    match store {
        _ if rank.is_near => silent.map(ToString::to_string),
        Some(why) => Some(why.to_owned()),
        None => {
            silent.map(|it| format!("{it}: it is down, stopped, or cut off from the job's store"))
        }
    }
}

/// Adds little to the wait so far, and spares a file server that every host depends on.
fn poll_interval(age: Duration, all_local: bool) -> Duration {
    let (shortest, longest) = if all_local { (2, 100) } else { (100, 1000) };
    (age / 20).clamp(Duration::from_millis(shortest), Duration::from_millis(longest))
}

fn unsent(job: &Snapshot, error: &std::io::Error) -> Failure {
    // Our own errors come with their remedy.
    let remedy = match error.raw_os_error() {
        Some(_) => "; check that you may write in that directory, and that its disk has room",
        None => "",
    };
    Failure::bad_answer(format!("cannot send to {}: {error}{remedy}", job.dir().display()))
}
