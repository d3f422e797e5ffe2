//! A rank's watchpoints together: observations in, hits out. Pure.

use dyn_prof_analysis::conditions::{Moment, Observation};

use super::tracker::Tracker;
use super::{Action, Hit, LeftOut, MAX_WATCHPOINTS, Watchpoint, WatchpointStatus};

/// A hit that is to be recorded. It has yet to say which process it is from.
#[derive(Debug)]
pub struct NewHit {
    pub hit: Hit,
    /// Whether the job's log should have a line for it.
    pub is_logged: bool,
}

/// What the watchpoints need of a tensor, beyond its statistics.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Need {
    pub values: bool,
    /// What it was made from, if it is not finite.
    pub origin: bool,
    /// A verdict before the job goes on, even if that means waiting for a device.
    pub at_once: bool,
}

#[derive(Default)]
pub struct Judge {
    trackers: Vec<Tracker>,
    /// What the latest watchpoints to be removed had left out.
    removed: Vec<LeftOut>,
    /// What `rules.json` last held.
    rules: Vec<Watchpoint>,
    /// The step that is being watched, and how many of the watchpoints were there at its start.
    step: Option<(u64, usize)>,
}

impl Judge {
    pub fn is_empty(&self) -> bool {
        self.trackers.is_empty()
    }

    /// Adds those of `watchpoints` that it lacks, or none.
    pub fn add(&mut self, watchpoints: Vec<Watchpoint>) -> Result<(), String> {
        if self.trackers.len() + watchpoints.iter().filter(|it| !self.has(it)).count()
            > MAX_WATCHPOINTS
        {
            return Err(format!("a rank keeps at most {MAX_WATCHPOINTS} watchpoints; remove some"));
        }
        watchpoints.into_iter().for_each(|watchpoint| self.track(watchpoint, false));
        Ok(())
    }

    pub fn remove(&mut self, ids: &[String]) {
        self.retain(|tracker| !ids.contains(&tracker.status.id));
    }

    /// Puts `rules` in place of the last ones, unless they are the same.
    pub fn set_rules(&mut self, rules: Vec<Watchpoint>) {
        if rules != self.rules {
            self.retain(|tracker| !tracker.is_rule || rules.contains(tracker.watchpoint()));
            rules.iter().for_each(|rule| self.track(rule.clone(), true));
            self.rules = rules;
        }
    }

    /// Each watchpoint, and how it has fared.
    pub fn statuses(&self) -> Vec<WatchpointStatus> {
        self.trackers.iter().map(|tracker| tracker.status.clone()).collect()
    }

    /// What its watchpoints have not recorded. It has yet to say which process it is from.
    pub fn left_out(&self) -> Vec<LeftOut> {
        let present = self.trackers.iter().map(|tracker| &tracker.status.left_out);
        self.removed.iter().chain(present).filter(|it| it.count > 0).cloned().collect()
    }

    /// The same watchpoints with no past, which look at any step and only record.
    pub fn without_history(&self) -> Self {
        let trackers = self.trackers.iter().map(|tracker| {
            let (every, on_hit) = (std::num::NonZeroU64::MIN, Action::Log);
            let mut fresh =
                Tracker::new(Watchpoint { every, on_hit, ..tracker.watchpoint().clone() }, false);
            fresh.status.id.clone_from(&tracker.status.id);
            fresh
        });
        Self { trackers: trackers.collect(), ..Self::default() }
    }

    /// Begins `step`, and says whether any watchpoint looks at it.
    pub fn begin_step(&mut self, step: u64) -> bool {
        for tracker in self.trackers.iter_mut().filter(|it| it.watchpoint().condition.is_initial())
        {
            if step > 0 && tracker.status.steps == 0 {
                tracker.warn(
                    "it looks only at step 0, which has passed; set it in rules.json".to_owned(),
                );
            }
        }
        self.step = Some((step, self.trackers.len()));
        self.due().next().is_some()
    }

    /// Whether any watchpoint may look at what is seen at `moment` of this step.
    pub fn concerns(&mut self, moment: Moment) -> bool {
        self.due().any(|tracker| tracker.watchpoint().concerns(moment))
    }

    /// Whether an observation at `moment` need not be made if its tensors are all finite.
    pub fn ignores_finite(&mut self, moment: Moment) -> bool {
        self.due().all(|tracker| !tracker.watchpoint().concerns(moment) || tracker.ignores_finite())
    }

    /// Whether a hit in this step would pause or end the job.
    pub fn may_stop_job(&mut self) -> bool {
        self.due().any(|tracker| tracker.watchpoint().on_hit.stops_job())
    }

    /// What is needed of the tensor `name` of the call `entry`, if anything looks at it.
    pub fn need(&mut self, moment: Moment, entry: &str, name: &str) -> Option<Need> {
        let watchpoints = self.due().map(|tracker| &tracker.status.watchpoint);
        watchpoints.filter(|it| it.chooses(moment, entry, name)).fold(None, |need, it| {
            let need: Need = need.unwrap_or_default();
            Some(Need {
                values: need.values || it.condition.needs_values(),
                origin: need.origin || it.condition.is_overflow(),
                at_once: need.at_once || it.on_hit != Action::Log && !moment.is_exchange(),
            })
        })
    }

    pub fn look(&mut self, observation: &Observation) -> Vec<NewHit> {
        self.collect(|tracker| tracker.look(observation))
    }

    pub fn end_pass(&mut self) -> Vec<NewHit> {
        self.collect(Tracker::end_pass)
    }

    /// Notes that a scaler has skipped this step's update, so that there is none to be seen.
    pub fn skip_update(&mut self) {
        self.due().for_each(Tracker::skip_update);
    }

    pub fn end_step(&mut self) {
        let Some((step, whole)) = self.step.take() else { return };
        let trackers = self.trackers.iter_mut().take(whole);
        trackers.filter(|tracker| tracker.watchpoint().is_due(step)).for_each(Tracker::end_step);
    }

    /// Notes something that keeps all watchpoints from seeing.
    pub fn warn(&mut self, text: &str) {
        self.trackers.iter_mut().for_each(|tracker| tracker.warn(text.to_owned()));
    }

    /// The warnings since the last call.
    pub fn fresh_warnings(&mut self) -> Vec<String> {
        self.trackers.iter_mut().flat_map(Tracker::fresh_warnings).collect()
    }

    fn collect(&mut self, mut find: impl FnMut(&mut Tracker) -> Vec<NewHit>) -> Vec<NewHit> {
        let step = self.step.map_or(0, |(step, _)| step);
        self.due().flat_map(|tracker| find(tracker.at(step))).collect()
    }

    fn due(&mut self) -> impl Iterator<Item = &mut Tracker> {
        let step = self.step;
        self.trackers
            .iter_mut()
            .filter(move |it| step.is_some_and(|(step, _)| it.watchpoint().is_due(step)))
    }

    fn has(&self, watchpoint: &Watchpoint) -> bool {
        self.trackers.iter().any(|tracker| tracker.watchpoint() == watchpoint)
    }

    fn track(&mut self, watchpoint: Watchpoint, is_rule: bool) {
        if !self.has(&watchpoint) {
            let mut tracker = Tracker::new(watchpoint, is_rule);
            if let Some(at) = self.removed.iter().position(|it| it.watchpoint == tracker.status.id)
            {
                tracker.status.left_out = self.removed.remove(at);
            }
            self.trackers.push(tracker);
        }
    }

    fn retain(&mut self, keeps: impl Fn(&Tracker) -> bool) {
        if let Some((_, whole)) = &mut self.step {
            *whole = self.trackers.iter().take(*whole).filter(|tracker| keeps(tracker)).count();
        }
        let removed = self.trackers.extract_if(.., |tracker| !keeps(tracker));
        self.removed
            .extend(removed.map(|tracker| tracker.status.left_out).filter(|it| it.count > 0));
        self.removed.drain(..self.removed.len().saturating_sub(4 * MAX_WATCHPOINTS));
    }
}
