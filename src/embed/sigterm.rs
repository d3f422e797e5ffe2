//! Saving the captures of a process that has got SIGTERM.

use crate::process::Process;
pub use crate::sigterm::{
    alert_with as on_dying, freeze_main_thread, is_default as is_default_handler, is_dying,
};

/// After SIGTERM, keeps this thread from the job's code for good, unless a capture needs it to go on.
pub fn wait_for_death() {
    Process::existing().inspect(|process| process.wait_for_death());
}

/// Defers SIGTERM again if a receipt is pending, now that the job may have taken its handler back.
pub fn guard_receipts() {
    if let Some(rank) = Process::existing().and_then(Process::rank) {
        rank.context.guard_receipts(&rank.context.state.lock());
    }
}
