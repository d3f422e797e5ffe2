//! The monitor's side of `status/`.

use std::io;
use std::time::{Duration, Instant};

use dyn_prof_os::dir::Dir;
use dyn_prof_protocol::request::Request;
use dyn_prof_protocol::status::{HostStatus, RankRecord, STALE_AFTER, SegmentLocation};

use crate::control::{ControlDir, STATUS, read_json, to_json};

/// How often the file is written when nothing but the steps has changed.
const HEARTBEAT: Duration = Duration::from_secs(2);
/// After this long, a silent host is no longer worth showing.
const FORGOTTEN: Duration = Duration::from_secs(600);

#[derive(Debug, Default)]
pub struct StatusFile {
    written: Option<(Instant, Vec<RankRecord>)>,
    was_missing: bool,
}

impl StatusFile {
    pub fn is_due(&self, records: &[RankRecord], now: Instant) -> bool {
        self.written
            .as_ref()
            .is_none_or(|(at, written)| written != records || now >= *at + HEARTBEAT)
    }

    pub fn write(
        &mut self,
        control: &ControlDir,
        name: &str,
        status: &HostStatus,
    ) -> io::Result<()> {
        let is_first = self.written.is_none();
        let records = status.ranks.iter().map(|rank| rank.record.clone()).collect();
        self.written = Some((Instant::now(), records));
        let root = control.open()?;
        // Making it again at once would get in the way of an `rm -r` that is still at work.
        let dir = if self.was_missing { root.make_child(STATUS) } else { root.child(STATUS) };
        self.was_missing = dir.is_err();
        let dir = dir?;
        if is_first {
            sweep(&dir, name, status);
        }
        dir.draft_of(&to_json(status)?)?.replace(name)
    }
}

/// Whether `request` selects a live rank in any file but `own`.
pub fn selects_others(control: &ControlDir, own: &str, request: &Request) -> bool {
    let Ok(dir) = control.part(STATUS) else { return false };
    let selects = |host: HostStatus| host.ranks.iter().any(|it| request.selects(it.record.rank));
    let names = dir.names().unwrap_or_default();
    names
        .iter()
        .filter(|name| *name != own && name.ends_with(".json"))
        .any(|name| read_json(&dir, name).is_ok_and(selects) && dir.age(name) < STALE_AFTER)
}

/// Removes what killed jobs left behind.
fn sweep(dir: &Dir, own: &str, status: &HostStatus) {
    let now = dir.now();
    // A segment has one file, so another that names ours is from an earlier run.
    let is_ours = |place: Option<SegmentLocation>| place.is_some() && place == status.segment;
    for name in dir.names().unwrap_or_default().iter().filter(|name| *name != own) {
        let age = dir.modified(name).ok().and_then(|at| now.duration_since(at).ok());
        let place = read_json::<HostStatus>(dir, name).ok().and_then(|other| other.segment);
        if age.is_some_and(|age| age > FORGOTTEN) || is_ours(place) {
            let _ = dir.remove(name);
        }
    }
}
