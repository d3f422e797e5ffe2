//! Profiles that follow each other too closely for the profiler to be stopped in between.
//!
//! A process has one profiler, and stopping it takes longer than the recording did. So it goes on
//! running from one such profile into the next, and its trace is divided by steps afterwards.

use std::time::Duration;

use dyn_prof_protocol::request::{Request, Task};
use serde::Serialize;

use super::waiting::Waiting;

/// What a profiler records beyond operators. It cannot change while the profiler runs.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub struct ProfilerOptions {
    record_shapes: bool,
    profile_memory: bool,
    with_flops: bool,
    with_modules: bool,
}

impl ProfilerOptions {
    fn with(self, request: &Request) -> Self {
        Self {
            record_shapes: self.record_shapes || request.record_shapes,
            profile_memory: self.profile_memory || request.profile_memory,
            with_flops: self.with_flops || request.with_flops,
            with_modules: self.with_modules || request.with_modules,
        }
    }

    pub(super) fn serve(self, request: &Request) -> bool {
        self.with(request) == self
    }
}

/// The requests that wait for a step, on one rank.
pub struct Queue<'a> {
    pub waiting: &'a [Waiting],
    pub rank: u32,
    pub step_time: Duration,
}

impl Queue<'_> {
    /// The place and start step of the profile that comes too soon after `request`, which ran for
    /// `took` and ends before `step`.
    pub fn follower(&self, request: &Request, step: u64, took: Duration) -> Option<(usize, u64)> {
        let mine = self
            .waiting
            .iter()
            .enumerate()
            .filter(|(_, it)| it.is_for(self.rank) && !it.awaits_admission);
        let (start, index) = mine
            .filter_map(|(index, it)| Some((it.fixed_start().filter(|&at| at >= step)?, index)))
            .min()?;
        let next = &self.waiting[index].queued.spec.request;
        let is_alike = next.task == Task::Profile
            && (&next.activities, next.export, next.detach_cupti)
                == (&request.activities, request.export, request.detach_cupti);
        let time_to_finish = Duration::from_millis(100) + took * 3;
        let is_near = start - step <= 1 || self.time_of(start - step) <= time_to_finish;
        (is_alike && is_near).then_some((index, start))
    }

    /// The options that serve `request`, which starts at `step`, and all that will follow it.
    pub fn options_from(&self, request: &Request, mut step: u64) -> ProfilerOptions {
        let (mut request, mut options) = (request, ProfilerOptions::default().with(request));
        while request.duration_ms.is_none() {
            let length = request.warmup.saturating_add(request.active);
            let end = step.saturating_add(length);
            let Some((index, start)) = self.follower(request, end, self.time_of(length)) else {
                break;
            };
            (request, step) = (&self.waiting[index].queued.spec.request, start);
            options = options.with(request);
        }
        options
    }

    fn time_of(&self, steps: u64) -> Duration {
        self.step_time.saturating_mul(steps.try_into().unwrap_or(u32::MAX))
    }
}
