//! What the `dyno` clients mean, and the replies that both of them can read. There is no I/O here.

mod config;
mod reply;

use std::path::{Path, PathBuf};

use dyn_prof_protocol::message::CaptureSpec;

pub use self::config::read;
pub use self::reply::{Dispatch, refusal, status};
use super::select::Selection;

/// A capture for some of this host's processes.
#[derive(Debug, Clone, PartialEq)]
pub struct TraceRequest {
    pub spec: CaptureSpec,
    /// A path whose only `.json` is at its end.
    pub log_file: Option<String>,
    pub selection: Selection,
    pub process_limit: usize,
}

/// The path that the clients print for the trace of `pid`.
pub fn printed_path(log_file: &str, pid: u32) -> PathBuf {
    log_file.replace(".json", &format!("_{pid}.json")).into()
}

impl TraceRequest {
    /// The directory that it names for its results.
    pub fn output_dir(&self) -> Option<&Path> {
        let parent = self.log_file.as_deref().and_then(|file| Path::new(file).parent());
        parent.or(self.spec.request.prof_dir.as_deref())
    }
}
