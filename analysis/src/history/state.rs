//! What the kernel and the interpreter say that a thread is doing.

use serde::{Deserialize, Serialize};

/// Stored files have these by position, so add only at the end.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(rename_all = "snake_case")]
pub enum State {
    /// On a core, or ready for one.
    Running,
    /// The same, but within one call of native code. A wait for a GPU looks so too.
    Native,
    /// Python's garbage collector was at work, on this thread or another.
    Collecting,
    /// Inside a boundary at which dyn_prof had work to do, or paused.
    Held,
    /// Waiting for another Python thread to give up the GIL.
    Gil,
    /// Waiting for another thread in any other way: a lock, a queue, a collective on the CPU.
    Lock,
    Sleep,
    /// In a system call on a file or a pipe.
    File,
    /// In a system call on a socket.
    Network,
    /// Waiting for any of some descriptors, as for a loader's workers or a socket with a timeout.
    Poll,
    /// Waiting for a child process.
    Child,
    /// Waiting for a page of memory.
    Paging,
    /// Blocked in some other way.
    Blocked,
    /// The kernel did not say.
    #[default]
    Unknown,
    /// Running a loop that asks whether a collective has finished.
    BusyWait,
    /// Asleep in such a loop.
    SleepWait,
    /// Blocked in the `wait` of a collective's handle.
    Handle,
    /// Blocked or asleep at such a handle, while a callback of the job's own holds it up.
    Callback,
    /// At such a handle, while a callback is at work that may or may not hold it up.
    HandleOrCallback,
}

impl State {
    /// Whether it is on a core or ready for one, outside the garbage collector.
    pub fn is_running(self) -> bool {
        matches!(self, Self::Running | Self::Native | Self::BusyWait)
    }
}
