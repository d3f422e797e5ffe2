//! Why a call has no verdict.

/// Each text is fixed, so that calls can be counted by it, and ends with the remedy.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Dropped {
    #[error("the reference cannot be reached; check its address, and that it is running")]
    Unreachable,
    #[error("the handshake with the reference failed; give both sides one set of certificates")]
    Handshake,
    #[error("the certificates cannot be read; give a directory that `dyn-prof certs` made")]
    Certificates,
    #[error("the reference's directory cannot be written; check its path and permissions")]
    Unwritable,
    #[error("all users may write the reference's directory; run chmod o-w on it")]
    OpenToAll,
    #[error("the reference speaks another version; install the same dyn-prof on both sides")]
    Version,
    #[error("the reference has too many clients; spread the ranks over several")]
    Full,
    #[error("the reference restarted before it answered; see its log")]
    Restarted,
    #[error("the call is larger than the reference takes; raise its --max-frame-mb")]
    TooLarge,
    #[error("the reference failed on the call; see its log")]
    Failed,
    #[error("the reference stopped answering; see its log")]
    Stuck,
    #[error("the reference is too slow; check fewer calls, or raise its --workers")]
    Slow,
    #[error("the call came after the window had ended; check a longer window")]
    Closed,
}
