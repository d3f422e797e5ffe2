//! Pausing at a module, within a step.

use crate::process::Process;

/// Pauses this rank here, at `module`, within a step.
pub fn hold(why: &str, module: &str) {
    Process::current().hold(why, module);
}

/// Whether the rank should [`hold`] at a module that has one of these `names`.
pub fn seeks(names: &[&str]) -> bool {
    Process::current().rank().is_some_and(|rank| rank.services.pause.seeks(names))
}
