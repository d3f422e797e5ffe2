//! Counting steps, and driving a capture between two of them.

pub use crate::launch::is_step_asked_for;
use crate::process::Process;
pub use crate::process::Stepped;
use crate::rank::StepperLock;
pub use crate::rank::overlap::begin_request;
pub use crate::updates::{Call as OptimizerCall, Updates};

/// [`step`](crate::step), unless it would have to wait for another thread.
#[inline]
pub fn try_step() -> Stepped {
    Process::existing().map_or(Stepped::Idle, Process::try_step)
}

/// [`step`](crate::step) for a runtime that has its own way to exit.
#[inline]
pub fn step() -> Stepped {
    Process::existing().map_or(Stepped::Idle, Process::step)
}

/// Ends a step and begins `step`, whichever that is.
pub fn step_to(step: u64) -> Stepped {
    Process::current().step_to(step)
}

/// Drives the captures from here, as [`Runtime::defer`](crate::runtime::Runtime::defer) and
/// [`Runtime::interrupt`](crate::runtime::Runtime::interrupt) have asked for.
pub fn poll_capture() {
    Process::current().poll_capture();
}

/// Starts the first step's capture anew, if that step is still under way. Its probe is not stopped.
pub fn begin_capture_again() {
    Process::current().try_with_stepper(|stepper| stepper.begin_capture_again());
}

/// Makes sure that the next step is not [`Stepped::Idle`].
pub fn wake_at_next_step() {
    Process::current().rank().inspect(|rank| rank.context.wake_at_next_step());
}
