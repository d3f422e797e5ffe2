//! A job, as the command and the daemon see it from outside.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use dyn_prof_os::dir::Dir;
use dyn_prof_os::host;
use dyn_prof_protocol::id::{Id, Token};
use dyn_prof_protocol::message::{Command, Message};
use dyn_prof_protocol::status::{
    FORGOTTEN, HostStatus, JobStatus, NO_STORE, OtherHosts, RankStatus, SECRET_REMEDY, STALE_AFTER,
    StaleHost, millis, other_hosts_file,
};

use crate::control::{ControlDir, INBOX, STATUS, read_json, to_json};
use crate::segment::{self, LinkState, Name, Segment};

/// A report of this age has missed a heartbeat.
const LATE: Duration = Duration::from_secs(5);

/// What every host of a job said at one moment.
#[derive(Debug, Clone)]
pub struct Snapshot {
    control: ControlDir,
    /// Those read from a segment, then those read from `status/`.
    hosts: Vec<HostStatus>,
    local_hosts: usize,
    stale: Vec<StaleHost>,
    /// Those of them that do not share this directory.
    far_stale: Vec<StaleHost>,
    /// Every process that some host has told of, live or stale.
    known: HashSet<Token>,
    /// The processes that read this directory's inbox.
    near: HashSet<Token>,
    /// Whether the store carries any command to the rest.
    has_secret: bool,
    /// The hosts in the store whose secret is not this host's.
    with_other_secret: Vec<HostStatus>,
    asks_store: bool,
    is_cut_off: bool,
}

/// Has the relay of `segment` fetch the other hosts' status, and returns that file's name and age.
fn gathered_by(segment: &Segment) -> Option<(String, Duration)> {
    const FRESH: Duration = Duration::from_secs(1);
    /// By then a relay that was stopped has been replaced, and a silent store counts as lost.
    const TIMEOUT: Duration = Duration::from_secs(6);
    let (link, started) = (segment.link(), Instant::now());
    while link.state() == LinkState::Up && started.elapsed() < TIMEOUT {
        link.watch();
        if link.since_gathered().is_some_and(|age| age < FRESH) {
            break;
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    let age = link.since_gathered().filter(|&age| age < FORGOTTEN)?;
    Some((other_hosts_file(&segment.job()?.status_file), age))
}

fn other_secret(host: &str) -> String {
    format!("the secret of {host} is not this host's, or one of them has none; {SECRET_REMEDY}")
}

impl Snapshot {
    /// Reads this host's segments, and `status/` for the hosts whose segments are out of sight.
    pub fn take(control: &ControlDir) -> Self {
        Self::new(control, false)
    }

    /// Like [`take`](Self::take), but also asks the job's store for its other hosts. That is work
    /// for the store, so it is for a person's command, and not for something that runs on each host.
    pub fn take_all(control: &ControlDir) -> Self {
        Self::new(control, true)
    }

    /// Another look at the same hosts.
    pub fn retake(&self) -> Self {
        Self::new(&self.control, self.asks_store)
    }

    fn new(control: &ControlDir, asks_store: bool) -> Self {
        let segments: Vec<_> = Segment::all_live().filter(|it| it.name().is_for(control)).collect();
        let relayed: Vec<_> =
            segments.iter().filter(|_| asks_store).filter_map(gathered_by).collect();
        let mut snapshot = Self {
            control: control.clone(),
            hosts: segments.iter().map(Segment::host_status).collect(),
            local_hosts: segments.len(),
            stale: Vec::new(),
            far_stale: Vec::new(),
            known: HashSet::new(),
            near: HashSet::new(),
            has_secret: false,
            with_other_secret: Vec::new(),
            asks_store,
            is_cut_off: segments.iter().any(|it| it.link().state() == LinkState::Lost),
        };
        snapshot.known = snapshot.ranks().map(|rank| rank.token).collect();
        snapshot.near = snapshot.known.clone();
        if let Ok(dir) = control.part(STATUS) {
            let mut others = Vec::new();
            for (name, age) in relayed {
                let Ok(read) = read_json::<OtherHosts>(&dir, &name) else { continue };
                snapshot.has_secret |= read.has_secret;
                snapshot
                    .with_other_secret
                    .extend(read.with_other_secret.into_iter().filter(|_| age < STALE_AFTER));
                others.extend(
                    read.hosts.into_iter().map(|(it, ms)| (it, Duration::from_millis(ms) + age)),
                );
            }
            // A host that is silent in the store may still be writing to `status/`.
            let (fresh, silent): (Vec<_>, Vec<_>) =
                others.into_iter().partition(|it| it.1 < LATE && !snapshot.is_cut_off);
            fresh.into_iter().for_each(|(status, silence)| snapshot.add(status, silence));
            snapshot.add_reported(&dir);
            silent.into_iter().for_each(|(status, silence)| snapshot.add(status, silence));
        }
        snapshot
    }

    /// Adds another host, unless it was found by a quicker way.
    fn add(&mut self, mut status: HostStatus, silence: Duration) {
        if status.ranks.iter().filter(|rank| self.known.insert(rank.token)).count() == 0 {
            return;
        }
        // An export may hold the GIL, which a report through the store needs.
        let is_exporting = status.ranks.iter().any(|rank| rank.record.exporting);
        if silence < STALE_AFTER * if is_exporting { 3 } else { 1 } {
            status.ranks.iter_mut().for_each(|rank| rank.age_ms = millis(silence).ceil());
            self.hosts.push(status);
        } else {
            let mut ranks: Vec<_> = status.ranks.iter().map(|rank| rank.record.rank).collect();
            ranks.sort_unstable();
            let is_far = self.is_far(&status);
            let host = StaleHost { host: status.host, ranks, silent_s: silence.as_secs() };
            self.far_stale.extend(is_far.then(|| host.clone()));
            self.stale.push(host);
        }
    }

    fn add_reported(&mut self, dir: &Dir) {
        // A job that knows the directory by another path has a segment that `take` did not find.
        let control = self.control.clone();
        let is_known = |name: Name| {
            name.is_for(&control) || Segment::all_live().all(|segment| segment.name() != name)
        };
        let mut now = None;
        for name in dir.names().unwrap_or_default().iter().filter(|name| name.ends_with(".json")) {
            let Ok(status) = read_json::<HostStatus>(dir, name) else { continue };
            let Ok(written) = dir.modified(name) else { continue };
            if status.segment.as_ref().and_then(segment::visible_name).is_some_and(is_known) {
                continue;
            }
            let age =
                now.get_or_insert_with(|| dir.now()).duration_since(written).unwrap_or_default();
            self.near.extend(status.ranks.iter().map(|rank| rank.token));
            self.add(status, age);
        }
    }

    pub fn control(&self) -> &ControlDir {
        &self.control
    }

    pub fn dir(&self) -> &Path {
        self.control.path()
    }

    pub fn status(&self) -> JobStatus {
        let mut status = JobStatus::new(self.dir().to_owned(), &self.hosts, self.stale.clone());
        status.is_cut_off = self.is_cut_off;
        status.warnings.extend(self.is_cut_off.then(|| format!("{NO_STORE}, so it works alone")));
        status.warnings.extend(self.with_other_secret.iter().map(|it| other_secret(&it.host)));
        status
    }

    /// The hosts that have stopped reporting.
    pub fn stale(&self) -> &[StaleHost] {
        &self.stale
    }

    /// The live hosts that do not share this directory.
    pub fn far_hosts(&self) -> impl Iterator<Item = &HostStatus> {
        self.hosts.iter().filter(|host| self.is_far(host))
    }

    /// Those that do not share it, and have stopped reporting.
    pub fn far_stale(&self) -> &[StaleHost] {
        &self.far_stale
    }

    fn is_far(&self, host: &HostStatus) -> bool {
        host.ranks.iter().any(|rank| !self.is_near(rank.token))
    }

    /// The live ranks, in no order.
    pub fn ranks(&self) -> impl Iterator<Item = &RankStatus> {
        self.hosts.iter().flat_map(|host| &host.ranks)
    }

    /// The live ranks on this host, those in other containers included.
    pub fn ranks_here(&self) -> impl Iterator<Item = &RankStatus> {
        let is_here = |status: &&HostStatus| {
            status.segment.as_ref().map_or(status.host == host::name(), segment::is_on_this_host)
        };
        self.hosts.iter().filter(is_here).flat_map(|host| &host.ranks)
    }

    /// The latest step times, oldest first, of each process whose segment is in sight.
    pub fn step_times(&self) -> HashMap<Token, Vec<Duration>> {
        let mut times = HashMap::new();
        for segment in Segment::all_live().filter(|it| it.name().is_for(&self.control)) {
            times.extend(segment.ranks().iter().map(|it| (it.token, segment.step_times(it.token))));
        }
        times
    }

    pub fn is_live(&self) -> bool {
        self.ranks().next().is_some()
    }

    /// Whether the process `token` was seen in a segment, where its status is never late.
    pub fn is_local(&self, token: Token) -> bool {
        let mut ranks = self.hosts[..self.local_hosts].iter().flat_map(|host| &host.ranks);
        ranks.any(|rank| rank.token == token)
    }

    /// Whether the process `token` has this same control directory.
    pub fn is_near(&self, token: Token) -> bool {
        self.near.contains(&token)
    }

    /// Why nothing comes through the job's store, if nothing does.
    pub fn outage(&self) -> Option<&'static str> {
        let is_deserted = self.local_hosts == 0;
        let deserted =
            is_deserted.then_some("no rank is left on this host to read the job's store");
        self.is_cut_off.then_some(NO_STORE).or(deserted)
    }

    /// The ranks that `command` cannot get to from here, each with the reason and its remedy.
    pub fn out_of_reach(&self, command: &Command) -> Vec<(&RankStatus, String)> {
        let is_barred = self.is_cut_off || command.needs_secret() && !self.has_secret;
        let barred = self.ranks().filter(|_| is_barred).map(|rank| {
            let host = &rank.host;
            (
                rank,
                match self.is_cut_off {
                    true => format!("{NO_STORE}; ask on {host}"),
                    false => format!(
                        "{host} does not share this directory; ask there, or {SECRET_REMEDY}"
                    ),
                },
            )
        });
        let with_other_secret = self.with_other_secret.iter().flat_map(|host| &host.ranks);
        let all = barred.chain(with_other_secret.map(|rank| (rank, other_secret(&rank.host))));
        let far = all.filter(|(rank, _)| !self.is_near(rank.token));
        far.map(|(rank, why)| (rank, format!("cannot be asked: {why}"))).collect()
    }

    /// The process `token`, if it is alive.
    pub fn rank(&self, token: Token) -> Option<&RankStatus> {
        self.ranks().find(|rank| rank.token == token)
    }

    /// Whether the process `token` has acted on the message `id`. Its record here is from after.
    ///
    /// A host remembers its last 64 messages, so callers should remember a yes.
    pub fn has_received(&self, token: Token, id: &Id) -> bool {
        self.hosts.iter().any(|host| {
            let rank = host.ranks.iter().find(|rank| rank.token == token);
            rank.zip(host.delivered.get(id))
                .is_some_and(|(rank, ticket)| rank.record.has_read(*ticket))
        })
    }

    /// Puts `message` in the inbox, for the processes that are alive in this snapshot.
    pub fn send(&self, mut message: Message) -> io::Result<Sent> {
        message.audience.get_or_insert_with(|| self.ranks().map(|rank| rank.token).collect());
        // The job makes its directory again, so that it is the owner.
        let started = Instant::now();
        while self.control.is_missing() && self.is_live() && started.elapsed() < STALE_AFTER {
            std::thread::sleep(Duration::from_millis(20));
        }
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
