//! How a process joins a job.

use std::path::PathBuf;
use std::sync::Arc;

use crate::backend::{Backend, Native};
use crate::runtime::{Custom, Runtime};

/// [`init`](crate::init), with choices.
///
/// ```no_run
/// dyn_prof::Options::new().config("/etc/prof/profiler_config.json").init("run/prof");
/// ```
#[derive(Clone)]
#[must_use]
pub struct Options {
    pub(crate) config: Option<PathBuf>,
    pub(crate) backend: Arc<dyn Backend>,
    pub(crate) runtime: Arc<dyn Runtime>,
    /// Whether the process only joins until its first step.
    pub(crate) is_provisional: bool,
}

impl Options {
    /// The control directory's own request file, and the native backend.
    pub fn new() -> Self {
        Self::with_runtime(None, Arc::new(Native))
    }

    #[doc(hidden)]
    pub fn with_runtime(
        config: Option<PathBuf>,
        both: Arc<impl Backend + Runtime + 'static>,
    ) -> Self {
        Self { config, backend: both.clone(), runtime: both, is_provisional: false }
    }

    /// Takes requests from the file `path`, which may be on a read-only mount.
    pub fn config(self, path: impl Into<PathBuf>) -> Self {
        Self { config: Some(path.into()), ..self }
    }

    /// Records with `backend`.
    pub fn backend(self, backend: impl Backend + 'static) -> Self {
        Self { backend: Arc::new(backend), runtime: Arc::new(Custom), ..self }
    }
}

impl Default for Options {
    fn default() -> Self {
        Self::new()
    }
}
