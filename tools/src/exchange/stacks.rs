//! A request for stacks, from the sending to the last answer.

use std::time::Duration;

use dyn_prof_monitor::control::ControlDir;
use dyn_prof_monitor::replies::{Collector, ReplyStore};
use dyn_prof_monitor::snapshot::Snapshot;
use dyn_prof_protocol::id::Id;
use dyn_prof_protocol::message::Command;
use dyn_prof_protocol::stacks::RankStacks;

use super::Absent;
use super::gathering::{Gathering, Missing};
use crate::failure::Result;

/// The ranks' answers to one request for stacks.
#[derive(Debug)]
pub struct Survey {
    pub id: Id,
    /// Those that could read their stacks, in order.
    pub ranks: Vec<RankStacks>,
    /// The others, in order.
    pub missing: Vec<Missing>,
    pub warnings: Vec<String>,
}

impl Survey {
    /// What has been saved under `id`.
    pub fn read(control: &ControlDir, id: Id) -> Self {
        let mut collector = Collector::new(ReplyStore::Stacks, id.clone());
        let answers = collector.collect(control).into_iter().map(|(_, stacks)| stacks).collect();
        Self::new(Gathering { id, answers, missing: Vec::new(), warnings: collector.faults() })
    }

    /// Asks the ranks of `job`, and waits up to `timeout`. `watch` sees who is still waited for.
    pub fn ask(job: &Snapshot, timeout: Duration, watch: impl Fn(&[Absent])) -> Result<Self> {
        let command = Command::Stacks { why: None };
        let mut survey = Self::new(Gathering::ask(job, command, None, timeout, watch)?);
        let (live, size) = (job.ranks().count(), job.status().world_size);
        if live < size as usize {
            survey.warnings.push(format!(
                "only {live} of the job's {size} ranks are live; the others may be why it hangs"
            ));
        }
        Ok(survey)
    }

    fn new(Gathering { id, mut answers, mut missing, warnings }: Gathering<RankStacks>) -> Self {
        answers.sort_by_key(|it| (it.rank, it.token));
        let mut ranks = Vec::new();
        for answer in answers {
            match answer.error {
                Some(reason) => missing.push(Missing { rank: answer.rank, reason }),
                None => ranks.push(answer),
            }
        }
        missing.sort();
        Self { id, ranks, missing, warnings }
    }
}
