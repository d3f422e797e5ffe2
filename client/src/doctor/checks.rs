//! What the facts mean, and what to do about them. There is no I/O here.

use std::io::ErrorKind;
use std::path::Path;

use dyn_prof_monitor::segment::Name;
use dyn_prof_protocol::VERSION;
use dyn_prof_protocol::text::counted;

use super::facts::{Contents, HostFacts, JobFacts, Space};
use super::{Check, Level, note, ok, problem};
use crate::recorded::{Fate, for_shell};
use crate::words;

/// Room for a segment.
const SHARED_MIB: u64 = 4;
/// Room for a modest trace.
const DISK_MIB: u64 = 100;
const SAME_VERSION: &str = "use the dyn-prof of the job's own environment: python -m dyn_prof";

fn of_space(space: &Space, needed_mib: u64, purpose: &str, remedy: &str) -> Check {
    let path = space.path.display();
    match space.free_bytes.map(|bytes| bytes >> 20) {
        _ if !space.is_writable => {
            problem(format!("you may not write in {path}, which is for {purpose}"), remedy)
        }
        Some(mib) if mib < needed_mib => {
            problem(format!("{path} has only {mib} MiB free for {purpose}"), remedy)
        }
        _ => ok(format!("{path} has room for {purpose}")),
    }
}

pub fn of_host(host: &HostFacts) -> Vec<Check> {
    let enlarge = "mount a writable tmpfs with room there (docker: --shm-size)";
    let mut checks = vec![
        of_space(&host.shared_memory, SHARED_MIB, "a job's shared memory", enlarge),
        of_space(
            &host.scratch,
            DISK_MIB,
            "raw traces",
            "set the job's TMPDIR to a local disk with room",
        ),
    ];
    if !host.has_inotify {
        let text = "inotify is used up, so a new job finds requests only by polling".to_owned();
        checks.push(note(text, "raise the sysctl fs.inotify.max_user_instances"));
    }
    checks
}

/// What there is to say of the jobs that `dyn-prof status` does not list, given how many it does.
pub fn of_unnamed_jobs(host: &HostFacts, listed: usize) -> Vec<Check> {
    let hidden = host.unreadable.iter().map(|name| of_unreadable(*name, host));
    let mut checks: Vec<_> = hidden.map(|it| Check { level: Level::Note, ..it }).collect();
    if listed == 0 {
        checks.push(match host.launched.first() {
            Some((_, dir)) => not_joined(host, dir),
            None => problem(
                "you have no live job in this host's shared memory".to_owned(),
                "start one with `dyn-prof run` or dyn_prof.init(DIR); for one in a container or on another host, name its DIR",
            ),
        });
    }
    checks
}

fn of_unreadable(name: Name, host: &HostFacts) -> Check {
    if name.user == host.user || host.user == 0 {
        return problem(
            format!("{name} is the shared memory of another version of dyn_prof"),
            SAME_VERSION,
        );
    }
    let text = format!("a job on this host belongs to another user ({})", name.user);
    problem(text, "run this as that user, or have them give your group access to its directory")
}

pub fn of_job(job: &JobFacts, host: &HostFacts) -> Vec<Check> {
    let dir = job.dir.display();
    let error = match &job.contents {
        Ok(contents) => return of_contents(contents, host),
        Err(error) => error,
    };
    vec![match error.kind() {
        ErrorKind::NotFound if launched_for(host, &job.dir).next().is_some() => {
            not_joined(host, &job.dir)
        }
        ErrorKind::NotFound => problem(
            format!("{dir} does not exist"),
            "give the path that the job passed to dyn_prof.init; a relative one starts at the job's working directory",
        ),
        ErrorKind::PermissionDenied => {
            let owner = job.owner.map(|owner| format!(", which belongs to another user ({owner})"));
            problem(
                format!("you have no permission to open {dir}{}", owner.unwrap_or_default()),
                "run this as the job's user, or have them `chmod -R g+rwX` it for a group of yours",
            )
        }
        _ => {
            problem(format!("no job can use {dir}: {error}"), "mend that, and start the job again")
        }
    }]
}

fn of_contents(contents: &Contents, host: &HostFacts) -> Vec<Check> {
    let (status, dir) = (&contents.status, contents.control.path());
    let remedy = "free some space, or run this as the job's user or in its directory's group";
    let mut checks = vec![of_space(&contents.inbox, DISK_MIB, "requests and traces", remedy)];

    if status.ranks.is_empty() {
        let hidden = host.unreadable.iter().find(|name| name.is_for(&contents.control));
        match (hidden, &contents.fate) {
            (Some(name), _) => checks.push(of_unreadable(*name, host)),
            (None, Some(fate)) => checks.extend(of_fate(fate, host, dir)),
            (None, None) => checks.push(not_joined(host, dir)),
        }
    } else {
        checks.extend(of_ranks(contents));
    }
    if let Some(other) = contents.reports.iter().find(|report| report.version != VERSION) {
        let text = format!(
            "the job on {} has version {}, and this command {VERSION}",
            other.host, other.version
        );
        checks.push(note(text, SAME_VERSION));
    }
    // That every host of a job is silent after its end is no news.
    for stale in status.stale.iter().filter(|_| contents.fate.is_none()) {
        let text = format!("{} has been silent for {} s", stale.host, stale.silent_s);
        checks
            .push(note(text, "its job has ended or is stopped, or it cannot write this directory"));
    }
    if let Some(error) = status.last_error.as_ref().or(contents.config_error.as_ref()) {
        checks.push(problem(error.clone(), "mend that, and ask again"));
    }
    checks.extend(status.warnings.iter().map(|it| Check {
        level: Level::Note,
        text: it.clone(),
        remedy: None,
    }));
    checks
}

fn of_fate(fate: &Fate, host: &HostFacts, dir: &Path) -> Vec<Check> {
    let text = format!("no live job in {}: the last one {}", dir.display(), fate.when());
    let remedy = format!(
        "`dyn-prof explain {}` has its story; if you have started another, look in its stderr for `dyn_prof error`",
        for_shell(dir)
    );
    let mut checks = vec![problem(text, &remedy)];
    let reasons = fate.reasons().into_iter();
    checks.extend(reasons.map(|text| Check { level: Level::Note, text, remedy: None }));
    checks.extend(launched_for(host, dir).next().map(|_| not_joined(host, dir)));
    checks
}

fn of_ranks(contents: &Contents) -> Vec<Check> {
    let status = &contents.status;
    let live = counted(status.ranks.len(), "live rank");
    let mut checks = vec![ok(format!("{} has {live}", status.dir.display()))];
    if status.ranks.len() < status.world_size as usize {
        let text = format!("the job has {} ranks, and only these will answer", status.world_size);
        checks.push(note(
            text,
            "`dyn-prof explain` says if the others have died; else call dyn_prof.init on every rank, with the same directory on a host",
        ));
    }
    let without_steps: Vec<_> = status.ranks.iter().filter(|rank| rank.step_ms.is_none()).collect();
    if let Some(first) = without_steps.first() {
        let ranks = words::ranks(without_steps.iter().map(|rank| rank.record.rank));
        checks.push(problem(
            format!("no step has ended on {ranks} in {:.0} s, and captures start between steps", first.in_step_ms / 1e3),
            "wait if it is starting up; else call dyn_prof.step() in the loop, or ask for a --duration",
        ));
    }
    let mut places = contents.reports.iter().filter_map(|report| report.segment.as_ref());
    if !contents.is_in_sight && places.any(dyn_prof_monitor::segment::is_on_this_host) {
        checks.push(note(
            "the job is on this host, but in a container with a /dev/shm of its own, or under another user".to_owned(),
            "commands work, more slowly, if you name its DIR; give the daemon --dir",
        ));
    }
    checks
}

fn launched_for(host: &HostFacts, dir: &Path) -> impl Iterator<Item = u32> {
    host.launched.iter().filter(move |(_, theirs)| theirs == dir).map(|(pid, _)| *pid)
}

fn not_joined(host: &HostFacts, dir: &Path) -> Check {
    match launched_for(host, dir).next() {
        Some(pid) => problem(
            format!("process {pid} was started for {}, but has made no step yet", dir.display()),
            "wait for its first optimizer step, or use --step-on if it has none; check that its Python has dyn-prof installed",
        ),
        None => problem(
            format!("no live job has joined {}", dir.display()),
            "check that the job runs, and look in its stderr for a line that starts with `dyn_prof error`",
        ),
    }
}
