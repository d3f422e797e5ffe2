//! Services: work that lasts as long as the rank.
//!
//! To add one, write a module here that implements [`Service`], and list it in [`Services`].

mod broadcast;
mod pause;
mod recorder;
mod watchpoints;

use std::sync::Arc;

use dyn_prof_protocol::message::Message;
use dyn_prof_protocol::request::Rules;

pub use self::pause::BoundaryOutcome;
use self::pause::PauseService;
pub use self::recorder::LastRecord;
use self::recorder::RecorderService;
pub use self::watchpoints::WatchpointService;
use crate::context::{RankContext, RankState};

/// What the rank tells a service. It is told of a boundary only if something has asked for that one,
/// so it must ask for those that it needs with [`RankState::wake_at`].
pub trait Service {
    /// The rank has joined its job, whose `rules.json` has these rules if it is valid.
    fn start(&self, _: Option<&Rules>) {}
    /// Any thread may call this, with the rank's state locked, so it must not wait.
    fn receive(&self, _: &mut RankState, _: &Message) {}
    /// On the job's own thread, before the boundary drives the capture or pauses.
    fn end_step(&self) {}
    /// On the job's own thread, after that, and again if the step is renumbered.
    fn begin_step(&self, _step: u64) {}
    /// On the I/O thread, at least every 2 s, and a last time as the rank leaves.
    fn flush(&self, _is_last: bool) {}
    /// The rank is about to end its capture and leave.
    fn stop(&self) {}
}

#[derive(Clone)]
pub struct Services {
    pub pause: Arc<PauseService>,
    pub watchpoints: Arc<WatchpointService>,
    pub recorder: Arc<RecorderService>,
}

impl Services {
    pub fn new(context: &Arc<RankContext>) -> Self {
        let pause = Arc::new(PauseService::new(context));
        let recorder = Arc::new(RecorderService::new(context));
        Self { watchpoints: WatchpointService::new(context, &pause), pause, recorder }
    }

    pub fn each(&self, call: impl FnMut(&dyn Service)) {
        [&*self.pause as &dyn Service, &*self.watchpoints, &*self.recorder]
            .into_iter()
            .for_each(call);
    }
}
