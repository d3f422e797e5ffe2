//! How a process joins a job.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::backend::{Backend, Native};
use crate::process::{self, Process};
use crate::runtime::{Custom, Runtime};

/// [`init`](crate::init), with choices.
///
/// ```no_run
/// dyn_prof::Options::new().config("/etc/prof/profiler_config.json").init("run/prof");
/// ```
#[derive(Clone)]
#[must_use]
pub struct Options {
    config: Option<PathBuf>,
    runtime: Arc<dyn Runtime>,
}

impl Options {
    /// The control directory's own request file, and the native backend.
    pub fn new() -> Self {
        Self { config: None, runtime: Arc::new(Native) }
    }

    /// Takes requests from the file `path`, which may be on a read-only mount.
    pub fn config(self, path: impl Into<PathBuf>) -> Self {
        Self { config: Some(path.into()), ..self }
    }

    /// Records with `backend`.
    pub fn backend(self, backend: impl Backend + 'static) -> Self {
        Self { runtime: Arc::new(Custom(backend)), ..self }
    }

    /// Joins the job whose control directory is `path`, and says whether that worked.
    pub fn init(self, path: impl AsRef<Path>) -> bool {
        process::shut_down_at_exit();
        Process::current().init(path.as_ref(), self.config, self.runtime)
    }
}

impl Default for Options {
    fn default() -> Self {
        Self::new()
    }
}
