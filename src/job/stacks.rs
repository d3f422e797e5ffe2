//! Saving what this rank's threads are doing.

use dyn_prof_monitor::replies::ReplyStore;
use dyn_prof_monitor::retention::prune_stacks;
use dyn_prof_os::host;
use dyn_prof_protocol::FORMAT;
use dyn_prof_protocol::id::Id;
use dyn_prof_protocol::stacks::RankStacks;
use dyn_prof_protocol::status::millis;

use super::Job;
use crate::log::Level;

impl Job {
    /// Saves this rank's stacks under `id`. It waits for nothing, and may be called at the desk.
    pub fn save_stacks(&self, id: &Id, why: Option<String>) {
        let id = id.clone();
        self.aside("dyn-prof-stacks", move |job| job.write_stacks(id, why));
    }

    fn write_stacks(&self, id: Id, why: Option<String>) {
        let threads = self.backend.threads();
        let stacks = RankStacks {
            format: FORMAT,
            id,
            why,
            rank: self.placement().rank,
            host: host::name().to_owned(),
            pid: std::process::id(),
            token: self.member.token(),
            step: self.member.step(),
            in_step_ms: millis(self.member.in_step()),
            error: threads.as_ref().err().map(ToString::to_string),
            threads: threads.unwrap_or_default(),
        };
        match ReplyStore::Stacks.put(&self.control, &stacks.id, stacks.rank, &stacks) {
            Ok(path) => self.log.write(Level::Info, &format!("saved {}", path.display())),
            Err(error) => self.log.write(Level::Error, &format!("cannot save stacks: {error}")),
        }
        let _ = prune_stacks(&self.control, &stacks.id);
    }
}
