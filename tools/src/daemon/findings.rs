//! Each job's findings for `/metrics`. A scrape gets the last look, and starts the next if it is due.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use dyn_prof_client::recorded::Latest;
use parking_lot::Mutex;

use super::jobs::Job;
use super::user::{self, Work};

/// A job that no scrape has met for this long is taken to have ended.
const FORGOTTEN: Duration = Duration::from_secs(900);

/// By the job's user and its directory.
#[derive(Default)]
pub struct Findings(Mutex<HashMap<(u32, PathBuf), Followed>>);

struct Followed {
    latest: Option<Latest>,
    /// A dead mount gets no second thread.
    look: Option<Work<Latest>>,
    asked_at: Instant,
}

impl Findings {
    /// Only the daemon on rank 0's host has any, so that all hosts do not read all hosts' files.
    pub fn of(&self, job: &Job) -> Option<Latest> {
        job.snapshot.ranks_here().find(|rank| rank.record.rank == 0)?;
        let (mut jobs, dir, now) = (self.0.lock(), job.snapshot.dir().to_owned(), Instant::now());
        let new = Followed { latest: None, look: None, asked_at: now };
        let followed = jobs.entry((job.user, dir.clone())).or_insert(new);
        followed.asked_at = now;
        if let Some(look) = followed.look.take_if(|it| it.thread.is_finished()) {
            followed.latest = look.wait(Duration::ZERO).ok();
        }
        if followed.look.is_none() && followed.latest.as_ref().is_none_or(|it| it.due_at <= now) {
            followed.look =
                user::start(job.user, move |report| report(Ok(Latest::look(&dir)))).ok();
        }
        let latest = followed.latest.clone();
        jobs.retain(|_, it| {
            now - it.asked_at < FORGOTTEN
                || it.look.as_ref().is_some_and(|it| !it.thread.is_finished())
        });
        latest
    }
}
