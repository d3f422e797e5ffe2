//! Torch, for the commands that need it. Only the Python package has it.

use std::collections::BTreeMap;
use std::path::PathBuf;

/// How operators are to be rerun.
#[derive(Debug, Clone)]
pub struct Setup {
    /// Where, by torch's name for it.
    pub device: String,
    /// Python modules to import first, for the operators that they register.
    pub imports: Vec<String>,
    /// The most that one call's outputs may take.
    pub max_output_bytes: u64,
}

/// A framework that is not loaded until a command needs it.
pub trait Engine: Sync {
    /// Loads it, or says what is wrong and what to do.
    fn start(&self, setup: &Setup) -> Result<Box<dyn Checker>, String>;
    /// An interpreter that has it and dyn_prof, or what is wrong and what to do.
    fn python(&self) -> Result<PathBuf, String>;
    /// The files of the top-level modules that a job needs of this installation, by name.
    fn modules(&self) -> Result<BTreeMap<String, PathBuf>, String>;
}

/// Reruns calls, on several threads at once.
pub trait Checker: Send + Sync {
    /// The report on a call that a job has sent.
    fn check(&self, payload: &[u8]) -> Vec<u8>;
    /// The report on a call that was saved.
    fn replay(&self, payload: &[u8]) -> Vec<u8>;
}
