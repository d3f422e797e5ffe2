//! `dyn-prof status`.

use clap::Args;
use dyn_prof_client::jobs::{self, require_live};
use dyn_prof_client::recorded::{Fate, for_shell};
use dyn_prof_client::{Failure, Result};
use dyn_prof_monitor::retention::{removed_logs, removed_stacks};
use dyn_prof_monitor::snapshot::Snapshot;
use dyn_prof_protocol::public_status;

use super::{Context, Runnable};
use crate::answer::Answer;
use crate::flags::JobChoice;
use crate::flags::hosts::HostFlags;
use crate::view::{self, Page};

const EXAMPLES: &str = "\
Examples:
  dyn-prof status                    All your jobs on this host
  dyn-prof status run/prof --json    One job, from any host that sees its directory
  dyn-prof status --hosts n[01-16]   What the daemons on those hosts see";

/// Show what each rank of a job is doing
#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub struct Status {
    #[command(flatten)]
    job: JobChoice,
    #[command(flatten)]
    hosts: HostFlags,
}

impl Runnable for Status {
    const EMPTY_JSON: &str = r#"{"jobs": [], "ended": null, "error": null}"#;

    fn run(self, _: &Context) -> Result<Answer> {
        if self.hosts.are_given() {
            return super::remote::status(&self.hosts.daemons()?, self.job.for_daemons());
        }
        let snapshots = jobs::all(self.job.dir.as_deref())?;
        let mut jobs: Vec<_> = snapshots.iter().map(Snapshot::status).collect();
        for (job, control) in jobs.iter_mut().zip(snapshots.iter().map(Snapshot::control)) {
            job.warnings.extend(removed_logs(control).into_iter().chain(removed_stacks(control)));
        }
        jobs.retain(|job| !job.ranks.is_empty() || !job.stale.is_empty());

        let mut page = Page::default();
        // Only a job that was named can have no live rank.
        let idle = snapshots.iter().find(|it| !it.is_live());
        let ended = idle.and_then(|it| Some((it.dir(), Fate::find(it.control())?)));
        let failure = if let Some((dir, fate)) = &ended {
            view::job::fate(&mut page, dir, fate, jobs.first());
            Some(Failure::bad_answer(format!(
                "no live job in {}; `dyn-prof explain {}` has the story of the last one",
                dir.display(),
                for_shell(dir)
            )))
        } else {
            for job in &jobs {
                page.paragraph();
                view::job::describe(&mut page, job);
                view::job::absent(job).into_iter().for_each(|line| page.line(line));
            }
            idle.and_then(|it| require_live(it).err())
        };
        let jobs: Vec<_> = jobs.iter().map(public_status::job).collect();
        let answer = Answer::new(page).with("jobs", jobs)?.with("ended", ended.map(|it| it.1))?;
        Ok(answer.failing(failure))
    }
}
