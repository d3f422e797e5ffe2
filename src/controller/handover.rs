//! Profiles that follow each other too closely for the profiler to be stopped in between.
//!
//! A process has one profiler, and stopping it takes longer than the recording did. So it goes on
//! running from one such profile into the next, and its trace is divided by steps afterwards.

use std::time::Duration;

use dyn_prof_protocol::request::{Request, TaskKind};
use serde::Serialize;

use super::waiting::Waiting;
use super::{Controller, Now, QueuedRequest};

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

impl Controller {
    /// The place and start step of the profile that comes too soon after `request`, which ran for
    /// `took` and ends before `step`.
    pub(super) fn follower(
        &self,
        request: &Request,
        step: u64,
        took: Duration,
        now: Now,
    ) -> Option<(usize, u64)> {
        let is_mine = |it: &Waiting| it.is_for(self.rank) && !it.awaits_admission;
        let mine = self.waiting.iter().enumerate().filter(|(_, it)| is_mine(it));
        let (start, index) = mine
            .filter_map(|(index, it)| Some((it.fixed_start.filter(|&at| at >= step)?, index)))
            .min()?;
        let next = &self.waiting[index].queued.spec.request;
        let is_alike = next.task == TaskKind::Profile
            && (&next.activities, next.export, next.detach_cupti)
                == (&request.activities, request.export, request.detach_cupti);
        let time_to_finish = Duration::from_millis(100) + took * 3;
        let is_near = start - step <= 1 || time_of(start - step, now) <= time_to_finish;
        (is_alike && is_near).then_some((index, start))
    }

    /// The options that serve `queued`, which starts at `now.step`, and all that will follow it.
    pub fn profiler_options(&self, queued: &QueuedRequest, now: Now) -> ProfilerOptions {
        let (mut request, mut step) = (&queued.spec.request, now.step);
        let mut options = ProfilerOptions::default().with(request);
        while request.duration_ms.is_none() {
            let length = request.warmup.saturating_add(request.active);
            let end = step.saturating_add(length);
            let Some((index, start)) = self.follower(request, end, time_of(length, now), now)
            else {
                break;
            };
            (request, step) = (&self.waiting[index].queued.spec.request, start);
            options = options.with(request);
        }
        options
    }
}

fn time_of(steps: u64, now: Now) -> Duration {
    now.step_time.unwrap_or_default().saturating_mul(steps.try_into().unwrap_or(u32::MAX))
}
