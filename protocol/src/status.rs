//! What a job says of itself.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use dyn_prof_os::host;
use serde::{Deserialize, Serialize};

use crate::id::{Id, Ticket, Token};
use crate::pause::{Pause, PauseState};
use crate::receipt::Outcome;

/// Why a host that [is cut off](JobStatus::is_cut_off) learns nothing of the others.
pub const NO_STORE: &str = "this host cannot reach the job's store";
/// What to do about hosts that the store cannot carry a command to.
pub const SECRET_REMEDY: &str = "start every rank with the same DYN_PROF_SECRET";
/// A host that has not written its status for this long is not taken to be alive.
pub const STALE_AFTER: Duration = Duration::from_secs(10);
/// After this long, a silent host is no longer worth showing.
pub const FORGOTTEN: Duration = Duration::from_secs(600);

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "UPPERCASE")]
#[strum(serialize_all = "UPPERCASE")]
#[non_exhaustive]
pub enum State {
    /// `init` has not been called, or did not work.
    #[default]
    Uninitialized,
    /// No request.
    Idle,
    /// A request waits for its start step.
    Ready,
    /// Warming up or recording.
    Running,
    /// Held, at a boundary or within a step.
    Paused,
}

/// The part of a rank's status that changes only with requests.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RankRecord {
    pub rank: u32,
    /// The size of its job, if it knows.
    pub world_size: Option<u32>,
    /// Its process, as its own pid namespace numbers it.
    pub pid: u32,
    /// The scheduler's number for its job, if it has one.
    pub job_id: Option<u64>,
    /// Whether it has only joined until its first step, and so has no boundary to stop at.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_provisional: bool,
    pub status: State,
    /// The first step of the running or next capture, once that is known.
    pub start_step: Option<u64>,
    /// The first step that this capture does not record, once that is known.
    pub stop_step: Option<u64>,
    /// The capture that runs, or whose start step the ranks have agreed on.
    pub capture: Option<Id>,
    /// Whether its backend is still busy with the last capture.
    pub exporting: bool,
    /// The requests that it has yet to write a receipt for.
    #[serde(rename = "owes")]
    pub pending: Vec<Id>,
    /// Its receipts so far.
    pub outcomes: BTreeMap<Outcome, u64>,
    /// A fault that no receipt could report.
    pub error: Option<String>,
    /// The next ticket that it will read.
    #[serde(rename = "heard")]
    pub cursor: Ticket,
    /// What holds it, or soon will.
    #[serde(rename = "restraint")]
    pub pause_state: PauseState,
}

impl RankRecord {
    /// The requests and commands that may need a step to be agreed on.
    pub fn open_ids(&self) -> impl Iterator<Item = &Id> {
        self.pending.iter().chain(&self.pause_state.undecided)
    }

    /// Whether the rank had acted on the message with `ticket` when it wrote this.
    pub fn has_read(&self, ticket: Ticket) -> bool {
        self.cursor.wrapping_sub(ticket) as i32 > 0
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RankStatus {
    #[serde(flatten)]
    pub record: RankRecord,
    pub host: String,
    pub step: u64,
    /// The median time of its recent steps.
    pub step_ms: Option<f64>,
    pub in_step_ms: f64,
    /// Whether that is so long that it may be hung.
    pub overdue: bool,
    /// Whether its step has a reason to be long, which holds for those that wait for it too.
    pub is_excused: bool,
    pub token: Token,
    /// How much longer its pause may last.
    pub lease_left_ms: Option<f64>,
    /// How long ago all this was so. It is 0 for a rank whose segment is in sight.
    pub age_ms: f64,
    pub memory: MemoryUse,
}

/// A rank's memory, as the recorder last saw it. What it has none of, or was not seen, is `None`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct MemoryUse {
    /// What the process has to itself in RAM.
    pub resident_bytes: Option<u64>,
    /// What its loader workers have, beyond what they inherited.
    pub worker_bytes: Option<u64>,
    /// What its device's allocator has handed out, and has taken for that.
    pub device_allocated_bytes: Option<u64>,
    pub device_reserved_bytes: Option<u64>,
}

impl MemoryUse {
    pub fn each(self) -> [Option<u64>; 4] {
        [
            self.resident_bytes,
            self.worker_bytes,
            self.device_allocated_bytes,
            self.device_reserved_bytes,
        ]
    }
}

impl From<[Option<u64>; 4]> for MemoryUse {
    fn from(each: [Option<u64>; 4]) -> Self {
        let [resident_bytes, worker_bytes, device_allocated_bytes, device_reserved_bytes] = each;
        Self { resident_bytes, worker_bytes, device_allocated_bytes, device_reserved_bytes }
    }
}

impl RankStatus {
    pub fn pause(&self) -> Option<&Pause> {
        self.record.pause_state.pause.as_ref()
    }

    /// Stops the clock of its step while it is paused. Only the rank's own host can tell the time.
    pub fn allow_for_pause(mut self) -> Self {
        if let Some(&Pause { since_ns, until_ns, .. }) = self.pause() {
            let left = Duration::from_nanos(until_ns.saturating_sub(host::now_ns()));
            self.in_step_ms = (self.in_step_ms - millis(host::since(since_ns))).max(0.0);
            (self.lease_left_ms, self.overdue) = (Some(millis(left)), false);
        }
        self
    }
}

/// One host's part of a job: the content of a file in `status/`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct HostStatus {
    pub format: u32,
    /// The version of dyn_prof that wrote it.
    pub version: String,
    pub host: String,
    /// Where its segment is, unless that was removed or cut short under the job.
    pub segment: Option<SegmentLocation>,
    /// How often its monitor looks at the files.
    pub poll_interval_ms: u64,
    /// What is wrong with the config file.
    pub last_error: Option<String>,
    pub ranks: Vec<RankStatus>,
    /// The tickets of the messages that its ranks were handed lately.
    pub delivered: BTreeMap<Id, Ticket>,
}

/// Which `/dev/shm` a segment is in, and under what name.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SegmentLocation {
    pub boot: String,
    /// The file system's device number, which differs between containers.
    pub device: u64,
    pub name: String,
}

/// The name, in `status/`, of what the host with `status_file` gathered.
pub fn other_hosts_file(status_file: &str) -> String {
    format!("{status_file}.others")
}

/// The job's other hosts, as one of them found them in the store.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct OtherHosts {
    pub format: u32,
    /// Each host's latest status, and for how many milliseconds it has been silent.
    pub hosts: Vec<(HostStatus, u64)>,
    /// Whether these hosts share a secret, so that the store carries any command to them.
    #[serde(rename = "is_sealed")]
    pub has_secret: bool,
    /// What the live hosts whose secret differs say of themselves. It cannot be verified.
    #[serde(rename = "strangers")]
    pub with_other_secret: Vec<HostStatus>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct StaleHost {
    pub host: String,
    pub ranks: Vec<u32>,
    pub silent_s: u64,
}

impl fmt::Display for StaleHost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} has been silent for {} s", self.host, self.silent_s)
    }
}

/// A job, from all its hosts. Users get it through [`public_status`](crate::public_status).
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct JobStatus {
    pub dir: PathBuf,
    /// The number of ranks that the job says it has, else the number that are live.
    pub world_size: u32,
    /// The longest interval at which a monitor looks at the files.
    pub poll_interval_ms: u64,
    /// What is wrong with the config file, or with a rank's output.
    pub last_error: Option<String>,
    /// The live ranks, in order.
    pub ranks: Vec<RankStatus>,
    pub stale: Vec<StaleHost>,
    /// Whether this host has lost the job's store.
    pub is_cut_off: bool,
    pub warnings: Vec<String>,
}

impl JobStatus {
    pub fn new(dir: PathBuf, hosts: &[HostStatus], stale: Vec<StaleHost>) -> Self {
        let mut ranks: Vec<_> = hosts.iter().flat_map(|host| host.ranks.clone()).collect();
        ranks.sort_by_key(|rank| (rank.record.rank, rank.token));
        ranks.dedup_by_key(|rank| rank.token);
        // The others may be waiting for one that is paused.
        if ranks.iter().any(|rank| rank.pause().is_some() || rank.is_excused) {
            ranks.iter_mut().for_each(|rank| rank.overdue = false);
        }
        let warnings = ranks
            .chunk_by(|a, b| a.record.rank == b.record.rank)
            .filter(|same| same.len() > 1)
            .map(|same| {
                format!(
                    "rank {} is repeated in {} processes; if they are separate runs, give each its own directory",
                    same[0].record.rank,
                    same.len()
                )
            })
            .collect();
        let declared = ranks.iter().filter_map(|rank| rank.record.world_size).max();
        let host_errors = hosts.iter().filter_map(|host| host.last_error.clone());
        let rank_errors = ranks.iter().filter_map(|rank| rank.record.error.clone());
        Self {
            dir,
            world_size: declared.unwrap_or(ranks.len() as u32),
            poll_interval_ms: hosts.iter().map(|host| host.poll_interval_ms).max().unwrap_or(0),
            last_error: host_errors.chain(rank_errors).next(),
            ranks,
            stale,
            is_cut_off: false,
            warnings,
        }
    }

    /// Why `rank`, which is not listed as live, may be running all the same.
    pub fn why_unseen(&self, rank: u32) -> Option<String> {
        let silent = self.stale.iter().find(|host| host.ranks.contains(&rank));
        if self.is_cut_off { Some(NO_STORE.to_owned()) } else { silent.map(ToString::to_string) }
    }

    /// The ranks that the job is known to have, and that are not live.
    pub fn absent_ranks(&self) -> Vec<u32> {
        /// A record may claim any size.
        const MOST: u32 = 1 << 20;
        let declared = self.ranks.iter().filter_map(|rank| rank.record.world_size).max();
        let mut known: BTreeSet<u32> = match declared {
            Some(size) => (0..size.min(MOST)).collect(),
            None => self.stale.iter().flat_map(|host| host.ranks.iter().copied()).collect(),
        };
        for rank in &self.ranks {
            known.remove(&rank.record.rank);
        }
        known.into_iter().collect()
    }
}

pub fn median(mut times: Vec<Duration>) -> Option<Duration> {
    times.sort_unstable();
    times.get(times.len().saturating_sub(1) / 2).copied()
}

/// A time as the milliseconds that status and receipts show, to the nanosecond.
pub fn millis(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e6
}
