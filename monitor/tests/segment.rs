//! The segment, the inbox and `status/`, with real shared memory and processes that really die.

#![allow(clippy::unwrap_used)]

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::process::{Child, Stdio};
use std::sync::{Arc, Barrier, Mutex};
use std::time::{Duration, Instant, SystemTime};

use dyn_prof_monitor::admission::Admission;
use dyn_prof_monitor::control::{CONFIG, ControlDir, INBOX, STATUS, to_json};
use dyn_prof_monitor::inbox::INBOX_LIFETIME;
use dyn_prof_monitor::segment::{self, JobRecord, Member, Name, Segment};
use dyn_prof_monitor::settings::{Logger, Settings};
use dyn_prof_monitor::snapshot::Snapshot;
use dyn_prof_monitor::store::{Connector, Store};
use dyn_prof_monitor::watcher::Monitor;
use dyn_prof_protocol::id::{Id, Ticket};
use dyn_prof_protocol::message::{Command, Message};
use dyn_prof_protocol::request::{self, MAX_FILE_BYTES};
use dyn_prof_protocol::status::{HostStatus, RankRecord, RankStatus};
use tempfile::TempDir;

const SLOTS: u32 = 256;
const RING_ENTRIES: usize = 64;
const LEASE: Duration = Duration::from_secs(3);
/// Only a failing test waits this long.
const TIMEOUT: Duration = Duration::from_secs(60);

fn wait_for(what: &str, mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < TIMEOUT, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

fn record(rank: u32) -> RankRecord {
    RankRecord { rank, ..RankRecord::default() }
}

/// A control directory. Its segment goes with it.
struct Job {
    control: ControlDir,
    _root: TempDir,
}

impl Job {
    fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        Self { control: ControlDir::make(root.path()).unwrap(), _root: root }
    }

    fn join(&self, rank: u32) -> Arc<Member> {
        Arc::new(Member::join(&self.control, record(rank)).unwrap())
    }

    /// Starts [`a_rank_in_a_process_of_its_own`], and waits until it has joined.
    fn spawn(&self) -> Process {
        let mut child = std::process::Command::new(std::env::current_exe().unwrap())
            .args(["--ignored", "--nocapture", "--exact", "a_rank_in_a_process_of_its_own"])
            .env("CONTROL_DIR", self.control.path())
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let mut line = String::new();
        BufReader::new(child.stderr.as_mut().unwrap()).read_line(&mut line).unwrap();
        assert_eq!(line, "joined\n");
        Process(child)
    }

    fn has_segment(&self) -> bool {
        Name::of(&self.control).path().exists()
    }

    fn watch(&self, member: &Arc<Member>) -> (Monitor, Arc<Errors>) {
        assert!(member.try_lead());
        let errors = Arc::new(Errors::default());
        let settings = Settings {
            connector: Arc::new(NoStore),
            control: self.control.clone(),
            workdir: self.control.path().to_owned(),
            admission: Admission::new(self.control.clone(), self.control.path().into(), || Ok(())),
            config: self.control.path().join(CONFIG),
            config_at_init: None,
            use_events: false,
            logger: errors.clone(),
        };
        (Monitor::spawn(member.clone(), settings).unwrap(), errors)
    }

    /// Writes a file in `part` as if that had been done `age` ago.
    fn plant(&self, part: &str, name: &str, content: &impl serde::Serialize, age: Duration) {
        let path = self.control.path().join(part).join(name);
        std::fs::write(&path, to_json(content).unwrap()).unwrap();
        File::open(path).unwrap().set_modified(SystemTime::now() - age).unwrap();
    }

    fn holds(&self, part: &str, name: &str) -> bool {
        self.control.path().join(part).join(name).exists()
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(Name::of(&self.control).path());
    }
}

struct Process(Child);

impl Process {
    fn kill(mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

#[derive(Default)]
struct Errors(Mutex<Vec<String>>);

struct NoStore;

impl Connector for NoStore {
    fn is_ready(&self) -> bool {
        true
    }

    fn connect(&self) -> std::io::Result<Option<Box<dyn Store>>> {
        Ok(None)
    }
}

impl Logger for Errors {
    fn note(&self, _: &str) {}

    fn warning(&self, _: &str) {}

    fn error(&self, text: &str) {
        self.0.lock().unwrap().push(text.to_owned());
    }
}

const SPAWNED_RANK: u32 = 1000;

#[test]
#[ignore = "the other tests start it"]
fn a_rank_in_a_process_of_its_own() {
    let Some(dir) = std::env::var_os("CONTROL_DIR") else { return };
    let control = ControlDir::find(Path::new(&dir)).unwrap();
    let member = Member::join(&control, record(SPAWNED_RANK)).unwrap();
    member.reach(7, 0, 1000);
    member.segment().post(&Message::new(Command::Withdraw)).unwrap();
    if member.try_lead() {
        member.publish_job(&JobRecord { poll_interval_ms: 7, ..JobRecord::default() });
    }
    eprintln!("joined");
    let _ = std::io::stdin().read(&mut [0]);
}

fn ranks(segment: &Segment) -> Vec<u32> {
    segment.ranks().iter().map(|rank| rank.record.rank).collect()
}

fn heard_since(segment: &Segment, from: Ticket) -> Vec<Message> {
    segment.messages(from, segment.generation()).map(|(_, message)| message).collect()
}

/// A save of a file whose one metadata value is `text`.
fn save_with(text: &str) -> Message {
    let file = format!(r#"{{"start_step":-1,"metadata":{{"a":"{text}"}}}}"#);
    Message::of_save(Id::fresh(), request::parse(file.as_bytes()).unwrap())
}

#[test]
fn one_of_many_candidates_is_elected() {
    let job = Job::new();
    let members: Vec<_> = (0..8).map(|rank| job.join(rank)).collect();
    let (start, started) = (Barrier::new(members.len()), Instant::now());
    let stand = |member: &Member| {
        start.wait();
        member.try_lead()
    };
    let winners = std::thread::scope(|scope| {
        let polls: Vec<_> = members.iter().map(|member| scope.spawn(|| stand(member))).collect();
        polls.into_iter().map(|poll| u32::from(poll.join().unwrap())).sum::<u32>()
    });
    // On a machine that stalls for a whole lease, a second winner is right.
    assert!(winners == 1 || started.elapsed() >= LEASE, "{winners} winners");
}

#[test]
fn a_killed_monitor_is_succeeded_without_a_wait_and_its_record_stays() {
    let job = Job::new();
    let (monitor, heir) = (job.spawn(), job.join(0));
    assert!(!heir.keep_leading());
    monitor.kill();
    assert!(heir.try_lead() && heir.keep_leading());
    assert_eq!(heir.segment().job().unwrap().poll_interval_ms, 7);
}

#[test]
fn a_silent_monitor_is_replaced_only_after_its_lease_and_learns_of_it() {
    let job = Job::new();
    let (silent, heir, started) = (job.join(0), job.join(1), Instant::now());
    assert!(silent.try_lead());
    wait_for("the takeover", || heir.try_lead());
    assert!(started.elapsed() >= LEASE);
    assert_eq!((silent.keep_leading(), heir.keep_leading()), (false, true));
}

#[test]
fn a_full_segment_refuses_until_a_rank_dies_and_its_slot_comes_clean() {
    let job = Job::new();
    let doomed = job.spawn();
    let members: Vec<_> = (1..SLOTS).map(|rank| job.join(rank)).collect();
    let refusal = Member::join(&job.control, record(0)).err().unwrap();
    assert!(refusal.to_string().contains("256 processes"), "{refusal}");
    assert_eq!(ranks(members[0].segment())[0], SPAWNED_RANK);

    doomed.kill();
    assert_eq!(ranks(members[0].segment()), Vec::from_iter(1..SLOTS));
    let heir = job.join(0);
    assert_eq!(ranks(heir.segment()), Vec::from_iter(0..SLOTS));
    assert_eq!((heir.step(), heir.step_time()), (0, None));
    assert_eq!(heard_since(heir.segment(), heir.joined_at()), []);
}

#[test]
fn the_last_one_out_removes_the_segment_though_another_was_killed() {
    let job = Job::new();
    let (maker, last) = (job.join(0), job.join(1));
    job.spawn().kill();
    assert_eq!((maker.leave(), job.has_segment()), (false, true));
    assert_eq!((last.leave(), job.has_segment()), (true, false));
}

#[test]
fn a_restarted_job_inherits_nothing() {
    let job = Job::new();
    job.spawn().kill();
    let member = job.join(0);
    assert_eq!((member.segment().generation(), member.segment().job()), (0, None));
}

#[test]
fn a_sweep_removes_the_dead_and_spares_the_living() {
    let (dead, live) = (Job::new(), Job::new());
    let (doomed, _member) = (dead.spawn(), live.join(0));
    assert!(dead.has_segment());
    doomed.kill();
    // A sweep passes over what another is looking at.
    wait_for("the removal", || {
        segment::sweep();
        !dead.has_segment()
    });
    assert!(live.has_segment());
}

#[test]
fn a_lapped_reader_gets_the_newest_messages_whole_and_in_order() {
    // Small messages run out of entries, and large ones out of room.
    for (bytes, count, kept) in [(1, 150, RING_ENTRIES), (600_000, 5, 3)] {
        let job = Job::new();
        let member = job.join(0);
        let posted: Vec<_> = (0..count).map(|_| save_with(&"x".repeat(bytes))).collect();
        posted.iter().for_each(|message| _ = member.segment().post(message).unwrap());
        assert!(heard_since(member.segment(), 0) == posted[count - kept..], "{bytes} bytes");
    }
}

#[test]
fn the_largest_file_arrives_wherever_the_ring_stands() {
    let job = Job::new();
    let member = job.join(0);
    let around = r#"{"start_step":-1,"metadata":{"a":""}}"#.len();
    let largest = save_with(&"x".repeat(MAX_FILE_BYTES - around));
    for _ in 0..3 {
        let ticket = member.segment().post(&largest).unwrap();
        assert!(heard_since(member.segment(), ticket) == [largest.clone()]);
    }
}

#[test]
fn a_number_arrives_to_its_last_digit() {
    let job = Job::new();
    let member = job.join(0);
    let file = br#"{"start_step": -1, "metadata": {"lr": 0.0009452706955539223}}"#;
    let sent = Message::of_save(Id::fresh(), request::parse(file).unwrap());
    member.segment().post(&sent).unwrap();
    assert_eq!(heard_since(member.segment(), 0), [sent]);
}

#[test]
fn a_message_that_cannot_fit_is_refused_and_harms_no_other() {
    let job = Job::new();
    let (member, small) = (job.join(0), save_with("x"));
    member.segment().post(&small).unwrap();
    let huge = Message { audience: Some(vec![u64::MAX; 200_000]), ..small.clone() };
    assert!(member.segment().post(&huge).unwrap_err().to_string().contains("too large"));
    assert_eq!(heard_since(member.segment(), 0), [small]);
}

#[test]
fn an_inbox_message_binds_only_those_alive_when_it_was_sent() {
    let job = Job::new();
    let early = job.join(0);
    let _sent = Snapshot::take(&job.control).send(Message::new(Command::Cancel(None))).unwrap();
    let late = job.join(1);
    let (monitor, _) = job.watch(&late);
    wait_for("the message", || late.segment().generation() > 0);
    monitor.stop();
    let [message] = &heard_since(late.segment(), late.joined_at())[..] else { panic!() };
    assert_eq!((message.binds(early.token()), message.binds(late.token())), (true, false));
}

#[test]
fn an_expired_message_is_removed_unheard_and_one_with_no_audience_is_refused() {
    let job = Job::new();
    let member = job.join(0);
    let addressed = || Message { audience: Some(vec![member.token()]), ..save_with("") };
    let fresh = addressed();
    job.plant(INBOX, "expired.json", &addressed(), INBOX_LIFETIME * 2);
    job.plant(INBOX, "fresh.json", &fresh, Duration::ZERO);
    job.plant(INBOX, "unaddressed.json", &save_with(""), Duration::ZERO);

    let (monitor, errors) = job.watch(&member);
    wait_for("the removal", || !job.holds(INBOX, "expired.json"));
    monitor.stop();
    let heard = heard_since(member.segment(), 0);
    assert_eq!(Vec::from_iter(heard.iter().map(|it| &it.id)), [&fresh.id]);
    assert!(job.holds(INBOX, "fresh.json"), "other hosts have yet to read it");
    let [error] = &errors.0.lock().unwrap()[..] else { panic!() };
    assert!(error.contains("unaddressed.json: it names no audience"), "{error}");
}

#[test]
fn a_silent_host_is_shown_as_stale_and_in_the_end_forgotten() {
    let job = Job::new();
    let report = |host: &str, rank: u32, age| {
        let rank = RankStatus { record: record(rank), token: rank.into(), ..RankStatus::default() };
        let status = HostStatus { host: host.into(), ranks: vec![rank], ..HostStatus::default() };
        job.plant(STATUS, &format!("{host}.json"), &status, Duration::from_secs(age));
    };
    report("gone", 3, 3600);
    report("silent", 2, 60);
    report("live", 1, 0);
    let status = Snapshot::take(&job.control).status();
    assert_eq!(Vec::from_iter(status.ranks.iter().map(|it| it.record.rank)), [1]);
    let stale = status.stale.iter().map(|it| (it.host.as_str(), &it.ranks[..]));
    assert_eq!(Vec::from_iter(stale), [("gone", &[3][..]), ("silent", &[2])]);

    let (monitor, _) = job.watch(&job.join(0));
    wait_for("the removal", || !job.holds(STATUS, "gone.json"));
    monitor.stop();
    assert!(job.holds(STATUS, "silent.json") && job.holds(STATUS, "live.json"));
}
