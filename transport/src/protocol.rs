//! What both sides must agree on, besides the frames.

use std::time::Duration;

/// How many calls of a session may be sent whose answers are not acknowledged.
pub const WINDOW_CALLS: usize = 1024;
/// How many bytes those may have before the last of them, so that one of any size can go.
pub const WINDOW_BYTES: usize = 64 << 20;
pub const MAX_VERDICT: usize = 16 << 20;
/// How long a side that has nothing to say waits before it shows that it is alive.
pub const HEARTBEAT: Duration = Duration::from_millis(500);
/// The session that a client asks for when it wants a new one.
pub const NO_SESSION: u64 = 0;

/// Whether one more call may follow `calls` unacknowledged ones of `bytes` in all.
pub fn window_is_open(calls: usize, bytes: usize) -> bool {
    // There is always room for two, so that one travels while the other is checked.
    calls < 2 || (calls < WINDOW_CALLS && bytes < WINDOW_BYTES)
}

/// What a peer did that the protocol does not allow. It costs the link, and nothing else.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("it sent something other than frames")]
    Foreign,
    #[error("it speaks version {0} of the protocol")]
    Version(u8),
    #[error("a frame was damaged")]
    Damaged,
    #[error("a frame was over the limit")]
    TooLarge,
    #[error("a frame came out of turn")]
    OutOfTurn,
    #[error("it overran the window")]
    Overrun,
}

impl Fault {
    /// The fault that `error` was made of, if any.
    pub fn within(error: &std::io::Error) -> Option<Self> {
        error.get_ref()?.downcast_ref().copied()
    }
}

impl From<Fault> for std::io::Error {
    fn from(fault: Fault) -> Self {
        Self::new(std::io::ErrorKind::InvalidData, fault)
    }
}
