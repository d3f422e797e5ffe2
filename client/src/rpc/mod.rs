//! dynolog's RPC, with three functions of our own: one call and one reply per connection.

mod capture;
mod client;
pub mod frame;
mod timed;

use std::path::PathBuf;

use dyn_prof_protocol::id::Id;
use dyn_prof_protocol::status::{JobStatus, State};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub use self::capture::RemoteCapture;
pub use self::client::{Address, Daemons};
pub use self::timed::Timed;

/// dynolog's port.
pub const PORT: u16 = 1778;

/// What a client asks.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "fn", rename_all = "camelCase")]
pub enum Call {
    GetStatus,
    GetVersion,
    /// The spelling is dynolog's.
    SetKinetOnDemandRequest(TraceCall),
    DcgmProfPause,
    DcgmProfResume,
    /// Answered with a [`HostReport`].
    DynProfStatus {
        dir: Option<PathBuf>,
    },
    /// Answered with [`Accepted`].
    DynProfProfile(ProfileCall),
    /// Answered with the [`CaptureStatus`](crate::capture::CaptureStatus) of a request that was accepted.
    #[serde(rename = "dynProfTally")]
    DynProfCaptureStatus {
        id: Id,
    },
}

/// `dyno gputrace`, `nputrace` or `npu-monitor`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TraceCall {
    /// `KEY=VALUE` lines.
    pub config: String,
    pub pids: Vec<u32>,
    #[serde(default)]
    pub job_id: u64,
    pub process_limit: Option<usize>,
}

/// `dyn-prof profile`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ProfileCall {
    /// The same on every host, so that a rank which hears it by several ways acts once.
    pub id: Id,
    /// The job, unless the caller has only one.
    pub dir: Option<PathBuf>,
    /// If there are any, these processes and their descendants instead of a job.
    #[serde(default)]
    pub pids: Vec<u32>,
    /// The keys of a request file.
    pub request: Map<String, Value>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Accepted {
    pub warnings: Vec<String>,
}

/// What a caller may see of a host.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct HostReport {
    /// Each with this host's ranks only.
    pub jobs: Vec<JobStatus>,
    /// The processes that are known through Kineto alone.
    pub kineto: Vec<KinetoStatus>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct KinetoStatus {
    pub pid: u32,
    pub job_id: u64,
    pub status: State,
}

impl Call {
    /// Reads a frame's body. The error is for the client.
    pub fn parse(body: &[u8]) -> Result<Self, String> {
        serde_json::from_slice(body).map_err(|error| {
            format!("cannot read the call: {error}; note that dyno cannot send a path with a quote or a backslash")
        })
    }
}
