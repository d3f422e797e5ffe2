//! A job, as the command and the daemon see it from outside.

use std::io;
use std::path::Path;
use std::time::Duration;

use crate::control::{ControlDir, INBOX, STATUS, read_json, to_json};
use crate::dir::Dir;
use crate::host;
use crate::id::Id;
use crate::message::{Message, Token};
use crate::segment::{self, Place, Segment};
use crate::status::{HostStatus, JobStatus, RankStatus, StaleHost};

/// A host that has not written its status for this long is not taken to be alive.
const STALE_AFTER: Duration = Duration::from_secs(10);

/// The control directories of the live jobs on this host that this user may see.
pub fn local_jobs() -> Vec<ControlDir> {
    segment::sweep();
    let mut dirs: Vec<_> = Segment::all_live()
        .filter_map(|segment| {
            let dir = ControlDir::recorded(segment.job()?.dir);
            segment.name().is_for(&dir).then_some(dir)
        })
        .collect();
    dirs.sort_by(|a, b| a.path().cmp(b.path()));
    dirs.dedup();
    dirs
}

/// What every host of a job said at one moment.
#[derive(Debug, Clone)]
pub struct Snapshot {
    control: ControlDir,
    /// Those read from a segment, then those read from `status/`.
    hosts: Vec<HostStatus>,
    local_hosts: usize,
    stale: Vec<StaleHost>,
}

impl Snapshot {
    /// Reads this host's segments, and `status/` for the hosts whose segments are out of sight.
    pub fn take(control: &ControlDir) -> Self {
        let segments = Segment::all_live().filter(|segment| segment.name().is_for(control));
        let hosts: Vec<_> = segments.map(|segment| segment.host_status()).collect();
        let local_hosts = hosts.len();
        let mut snapshot = Self { control: control.clone(), hosts, local_hosts, stale: Vec::new() };
        if let Ok(dir) = control.part(STATUS) {
            snapshot.add_reported(&dir);
        }
        snapshot
    }

    fn add_reported(&mut self, dir: &Dir) {
        // A job that knows the directory by another path has a segment that `take` did not find.
        let is_known = |place: &Place| {
            place.is_in_sight()
                && (place.name().is_for(&self.control)
                    || Segment::all_live().all(|segment| segment.name() != place.name()))
        };
        let mut now = None;
        for name in dir.names().unwrap_or_default().iter().filter(|name| name.ends_with(".json")) {
            let Ok(status) = read_json::<HostStatus>(dir, name) else { continue };
            let Ok(written) = dir.modified(name) else { continue };
            if status.segment.as_ref().is_some_and(is_known) {
                continue;
            }
            let age =
                now.get_or_insert_with(|| dir.now()).duration_since(written).unwrap_or_default();
            if age < STALE_AFTER {
                self.hosts.push(status);
            } else {
                let ranks = status.ranks.iter().map(|rank| rank.record.rank).collect();
                self.stale.push(StaleHost { host: status.host, ranks, silent_s: age.as_secs() });
            }
        }
    }

    /// The job's control directory.
    pub fn control(&self) -> &ControlDir {
        &self.control
    }

    /// That directory's path.
    pub fn dir(&self) -> &Path {
        self.control.path()
    }

    /// The job as a whole.
    pub fn status(&self) -> JobStatus {
        JobStatus::new(self.dir().to_owned(), &self.hosts, self.stale.clone())
    }

    /// The live ranks, in no order.
    pub fn ranks(&self) -> impl Iterator<Item = &RankStatus> {
        self.hosts.iter().flat_map(|host| &host.ranks)
    }

    /// The live ranks on this host, those in other containers included.
    pub fn ranks_here(&self) -> impl Iterator<Item = &RankStatus> {
        let is_here = |status: &&HostStatus| {
            status.segment.as_ref().map_or(status.host == host::name(), Place::is_on_this_host)
        };
        self.hosts.iter().filter(is_here).flat_map(|host| &host.ranks)
    }

    /// Whether any rank is alive.
    pub fn is_live(&self) -> bool {
        self.ranks().next().is_some()
    }

    /// Whether the process `token` was seen in a segment, where news of it is never late.
    pub fn is_local(&self, token: Token) -> bool {
        let mut ranks = self.hosts[..self.local_hosts].iter().flat_map(|host| &host.ranks);
        ranks.any(|rank| rank.token == token)
    }

    /// The process `token`, if it is alive.
    pub fn rank(&self, token: Token) -> Option<&RankStatus> {
        self.ranks().find(|rank| rank.token == token)
    }

    /// Whether the process `token` has acted on the message `id`. Its record here is from after.
    ///
    /// A host remembers its last 64 messages, so callers should remember a yes.
    pub fn has_heard(&self, token: Token, id: &Id) -> bool {
        self.hosts.iter().any(|host| {
            let rank = host.ranks.iter().find(|rank| rank.token == token);
            rank.zip(host.delivered.get(id))
                .is_some_and(|(rank, ticket)| rank.record.heard.wrapping_sub(*ticket) as i32 > 0)
        })
    }

    /// Puts `message` in the inbox, for the processes that are alive in this snapshot.
    pub fn send(&self, mut message: Message) -> io::Result<Sent> {
        message.audience.get_or_insert_with(|| self.ranks().map(|rank| rank.token).collect());
        let inbox = self.control.open()?.make_child(INBOX)?;
        // Each host's daemon may send the same message to one shared directory.
        let id = &message.id;
        let names = [format!("{id}.json"), format!("{id}-{:x}.json", host::unique())];
        let path = inbox.draft_of(&to_json(&message)?)?.publish(names)?;
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        Ok(Sent { inbox, name })
    }
}

/// A message in the inbox. Unless it is withdrawn, a monitor removes it when it expires.
#[derive(Debug)]
pub struct Sent {
    inbox: Dir,
    name: String,
}

impl Sent {
    /// Removes the file. Ranks that have heard the message still act on it.
    pub fn withdraw(self) {
        let _ = self.inbox.remove(&self.name);
    }
}
