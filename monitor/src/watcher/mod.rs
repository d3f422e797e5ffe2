//! The monitor: the one thread per host and job that turns files into messages.

mod events;
mod inquiry;
mod rules_file;
mod status_file;

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use dyn_prof_os::dir::Dir;
use dyn_prof_os::host;
use dyn_prof_protocol::id::Id;
use dyn_prof_protocol::message::{Command, Message};
use dyn_prof_protocol::request::{ParsedRequest, Request, Start};
use dyn_prof_protocol::status::{RankStatus, median};
use dyn_prof_protocol::text::shortened;
use notify::RecommendedWatcher;

use self::events::{Hint, Targets};
use self::inquiry::Inquiry;
use self::rules_file::RulesFile;
use self::status_file::StatusFile;
use crate::config_file::ConfigFile;
use crate::control::{ControlDir, INBOX};
use crate::history;
use crate::inbox::Inbox;
use crate::relay::Relay;
use crate::replies;
use crate::saves::{Change, Detector, Saves};
use crate::segment::{JobRecord, LinkState, Member};
use crate::settings::Settings;
use crate::triggers::{self, Firing};

const FASTEST_POLL: Duration = Duration::from_millis(250);
const SLOWEST_POLL: Duration = Duration::from_secs(5);
/// How often to see to what no request waits for, unless a file event comes first.
const CHORES_EVERY: Duration = Duration::from_secs(5);
const RANKS_FRESH_FOR: Duration = Duration::from_millis(5);
/// Whoever removed the control directory may be about to make it, or to remove its parent.
const REMAKE_AFTER: Duration = Duration::from_secs(1);

/// How often to look at the files of a job whose steps take `step_time`.
pub fn poll_interval(step_time: Option<Duration>) -> Duration {
    (step_time.unwrap_or_default() / 2).clamp(FASTEST_POLL, SLOWEST_POLL)
}

/// The control directory, opened once for a look at all of its files.
type Root<'a> = Result<&'a Dir, &'a io::Error>;

/// Whoever may write the directory controls the job, so nothing is read in one that was refused.
fn read_inside(root: Root, path: &Path) -> io::Result<ConfigFile> {
    root.map_err(|error| io::Error::new(error.kind(), error.to_string()))?;
    ConfigFile::read(path)
}

/// A running monitor. It ends when it is stopped, or loses the lease.
pub struct Monitor {
    hints: SyncSender<Hint>,
    thread: JoinHandle<()>,
}

impl Monitor {
    /// Starts the monitor of a `member` that has just won the lease.
    pub fn spawn(member: Arc<Member>, settings: Settings) -> io::Result<Self> {
        let (hints, receiver) = mpsc::sync_channel(1024);
        let writer = history::WriterThread::spawn(member.clone(), &settings)?;
        let mut watch = Watcher::new(member, settings, hints.clone());
        let run = move |starting| {
            // That starts a thread too.
            watch.keep_watching();
            drop(starting);
            watch.run(&receiver);
            // It has been counted, and the next monitor knows nothing of it.
            watch.inquiry.take().into_iter().for_each(|it| watch.fire(it.into_firing()));
            // If the lease was lost to damage, ranks have that to mend.
            watch.member.segment().wake_all();
            drop(writer);
            watch.relay.into_iter().for_each(Relay::stop);
        };
        let thread = host::spawn_in_two_parts("dyn-prof-watch", run)?;
        Ok(Self { hints, thread })
    }

    /// Ends it, and waits for that. A stuck disk makes this wait too.
    pub fn stop(self) {
        let _ = self.hints.send(Hint::Stop);
        let _ = self.thread.join();
    }

    pub fn has_ended(&self) -> bool {
        self.thread.is_finished()
    }
}

struct Watcher {
    member: Arc<Member>,
    settings: Settings,
    record: JobRecord,
    /// What readers see, unless the segment was damaged.
    published: Option<JobRecord>,
    detector: Detector,
    /// Whether the host had no monitor before this one.
    is_first: bool,
    /// What is wrong with the last save, to be shown again if the file is unreadable for a while.
    invalid: Option<String>,
    /// Since when there has been no control directory.
    missing_since: Option<Instant>,
    inbox: Inbox,
    rules: RulesFile,
    inquiry: Option<Inquiry>,
    status_file: StatusFile,
    relay: Option<Relay>,
    hints: SyncSender<Hint>,
    events: Option<(Targets, Option<RecommendedWatcher>)>,
    /// The lasting errors that have been logged, so that each is logged once.
    troubles: Vec<&'static str>,
}

impl Watcher {
    fn new(member: Arc<Member>, settings: Settings, hints: SyncSender<Hint>) -> Self {
        let inherited = member.segment().job();
        let is_first = inherited.is_none();
        let record = inherited.unwrap_or_else(|| JobRecord {
            dir: settings.control.path().to_owned(),
            status_file: format!("{}-{:x}.json", host::name(), host::unique()),
            poll_interval_ms: FASTEST_POLL.as_millis() as u64,
            saves: Saves::starting_from(settings.config_at_init),
            ..JobRecord::default()
        });
        member.publish_job(&record);
        Self {
            detector: Detector::new(record.saves.clone()),
            published: None,
            is_first,
            invalid: None,
            missing_since: None,
            inbox: Inbox::default(),
            rules: RulesFile::new(record.triggers.clone(), member.segment().generation()),
            inquiry: None,
            status_file: StatusFile::default(),
            relay: None,
            events: None,
            troubles: Vec::new(),
            member,
            settings,
            record,
            hints,
        }
    }

    fn run(&mut self, hints: &Receiver<Hint>) {
        self.check_first_config();
        let (mut next_look, mut next_chores) = (Instant::now(), Instant::now());
        while self.member.keep_leading() {
            // First, or what was asked during a takeover would stay on this host.
            let mut ranks = self.member.segment().ranks();
            self.keep_relaying(&ranks);
            let now = Instant::now();
            if now >= next_chores {
                self.do_chores();
                next_chores = now + CHORES_EVERY;
            }
            if now >= next_look {
                next_look = self.read_files(now).unwrap_or(now + SLOWEST_POLL);
            }
            self.hand_out_watchpoints();
            // A disk or a request may have taken its time.
            if now.elapsed() > RANKS_FRESH_FOR {
                ranks = self.member.segment().ranks();
            }
            let tick = self.pull_triggers(&ranks).min(FASTEST_POLL);
            let interval = self.report(ranks, now);
            next_look = next_look.min(now + interval);

            let rest = next_look.saturating_duration_since(Instant::now()).min(tick);
            for hint in hints.recv_timeout(rest).into_iter().chain(hints.try_iter().take(1024)) {
                match hint {
                    Hint::Stop => return,
                    Hint::Config(writer) => self.detector.hear(writer),
                    Hint::WatchLost => self.events = None,
                    Hint::Look => {}
                }
                (next_look, next_chores) = (now, now);
            }
        }
    }

    fn do_chores(&mut self) {
        self.keep_watching();
        replies::sweep_replies(&self.settings.control);
        self.published = None;
    }

    /// Returns when to look again, if that should be before the next poll.
    fn read_files(&mut self, now: Instant) -> Option<Instant> {
        let root = self.settings.control.open();
        let root = root.as_ref();
        let remake_at = self.keep_directory(root, now);
        self.read_inbox(root, now);
        let rules_at = self.rules.read(root, &self.settings, self.member.segment(), now);
        [remake_at, rules_at, self.read_config(root, now)].into_iter().flatten().min()
    }

    /// A file that was there before the job is no request, but its faults are worth knowing.
    fn check_first_config(&mut self) {
        let path = &self.settings.config;
        let file = ConfigFile::read(path).ok().filter(|it| self.detector.saves().has(it.stamp));
        match file.map(|file| file.parse(path)) {
            Some(Err(error)) => self.invalid = Some(error),
            Some(Ok(parsed)) if self.is_first => {
                self.log_warnings(&parsed);
                if parsed.request.start_step == Start::Soon && parsed.request.last_step().is_none()
                {
                    self.settings.logger.note(&format!(
                        "{}: a start_step of -1 from before init does not fire; save it again",
                        path.display()
                    ));
                }
            }
            _ => {}
        }
    }

    fn log_warnings(&self, parsed: &ParsedRequest) {
        let path = self.settings.config.display();
        for warning in &parsed.warnings {
            self.settings.logger.warning(&format!("{path}: {warning}"));
        }
    }

    /// Makes the control directory again if it was removed. Returns when to, if that is still ahead.
    fn keep_directory(&mut self, root: Root, now: Instant) -> Option<Instant> {
        let control = &self.settings.control;
        if root.is_ok() || !control.is_missing() {
            self.missing_since = None;
            return None;
        }
        let due = *self.missing_since.get_or_insert(now) + REMAKE_AFTER;
        if now < due {
            return Some(due);
        }
        if ControlDir::make(control.path()).is_ok() {
            let text = format!("{} was removed, and has been made again", control.path().display());
            self.settings.logger.warning(&text);
        }
        None
    }

    fn keep_watching(&mut self) {
        if !self.settings.use_events {
            return;
        }
        let inbox = self.settings.control.path().join(INBOX);
        let targets = Targets::find(&self.settings.config, &inbox);
        if self.events.as_ref().is_some_and(|(watched, _)| *watched == targets) {
            return;
        }
        let watcher = targets.watch(self.hints.clone());
        let trouble = watcher.as_ref().err().map(|error| {
            format!("no file events ({error}), so requests are found by polling alone; check the fs.inotify limits")
        });
        self.note_trouble("events", trouble);
        self.events = Some((targets, watcher.ok()));
    }

    fn read_inbox(&mut self, root: Root, now: Instant) {
        let Ok(Ok(dir)) = root.map(|it| it.child(INBOX)) else { return };
        for message in self.inbox.collect(&dir, now) {
            let posted = message.and_then(|message| {
                self.relay.iter().for_each(|relay| relay.share(&message));
                self.post(message)
            });
            if let Err(error) = posted {
                self.settings.logger.error(&error.to_string());
            }
        }
    }

    /// Returns when to look again, if a save is under way.
    fn read_config(&mut self, root: Root, now: Instant) -> Option<Instant> {
        let path = self.settings.config.clone();
        let (mut problem, mut look_again) = (None, None);
        let is_inside = path.parent() == Some(self.settings.control.path());
        match if is_inside { read_inside(root, &path) } else { ConfigFile::read(&path) } {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => problem = Some(ConfigFile::unreadable(&path, &error)),
            Ok(file) => match self.detector.judge(file.stamp, || file.parse(&path).is_ok(), now) {
                Change::Unchanged => {}
                Change::LookAgain(at) => look_again = Some(at),
                Change::Saved(id) => {
                    self.invalid = self.post_save(id, &file).err();
                    // The same mistake saved again is logged again.
                    self.record.last_error = None;
                }
            },
        }
        let error = problem.or(self.invalid.clone()).map(|text| shortened(&text, 1500));
        if let Some(text) = error.as_ref().filter(|_| error != self.record.last_error) {
            self.settings.logger.error(text);
        }
        self.record.last_error = error;
        self.record.saves = self.detector.saves().clone();
        look_again
    }

    fn post_save(&self, id: Id, file: &ConfigFile) -> Result<(), String> {
        let path = self.settings.config.display();
        let parsed = file.parse(&self.settings.config)?;
        self.log_warnings(&parsed);
        let message = Message::of_save(id, parsed);
        if self.relay.as_ref().is_some_and(|relay| !relay.share_once(&message, file.stamp.digest)) {
            return Ok(());
        }
        self.post(message).map_err(|error| format!("{path}: {error}"))
    }

    fn hand_out_watchpoints(&mut self) {
        let Some(watchpoints) = self.rules.watchpoints.take() else { return };
        if let Err(error) =
            self.post(Message { local: true, ..Message::new(Command::Rules(watchpoints)) })
        {
            self.settings.logger.error(&format!("the rules' watchpoints were not set: {error}"));
        }
    }

    /// Returns how soon they need another look at the ranks.
    fn pull_triggers(&mut self, ranks: &[RankStatus]) -> Duration {
        let segment = self.member.segment();
        let firing = self.rules.look(segment, ranks, self.inquiry.is_some());
        self.record.triggers = self.rules.triggers.history().clone();
        if let Some(inquiry) = self.inquiry.take_if(|it| it.is_over(segment)) {
            self.fire(inquiry.into_firing());
        }
        match firing.map(|it| (it.unexplained.clone(), it)) {
            Some((Some(run), firing)) => {
                let (member, control) = (self.member.clone(), self.settings.control.clone());
                self.inquiry = Some(Inquiry::begin(firing, run, member, control));
                return triggers::TICK;
            }
            Some((None, firing)) => self.fire(firing),
            None => {}
        }
        self.rules.triggers.tick()
    }

    fn fire(&self, Firing { name, occasion, command, .. }: Firing) {
        let (is_shared, message) = (matches!(command, Command::Capture(_)), Message::new(command));
        if is_shared
            && self.relay.as_ref().is_some_and(|relay| !relay.share_once(&message, occasion))
        {
            return;
        }
        self.settings.logger.note(&format!("the trigger {name} fired, as {}", message.id));
        if let Err(error) = self.post(message) {
            self.settings.logger.error(&format!("the trigger {name} did nothing: {error}"));
        }
    }

    /// Hands the ranks a message from this host's files.
    fn post(&self, message: Message) -> io::Result<()> {
        let segment = self.member.segment();
        if let Command::Capture(spec) = &message.command
            && !message.local
            && self.is_apart_from_some(&spec.request)
        {
            segment.set_apart(&message.id);
        }
        self.settings.post(&self.member, message).map(drop)
    }

    /// Whether `request` may select ranks on other hosts, with which no step can be agreed.
    fn is_apart_from_some(&self, request: &Request) -> bool {
        match self.member.segment().link().state() {
            LinkState::Up => self.relay.is_none(),
            LinkState::Lost => true,
            LinkState::Absent => status_file::selects_others(
                &self.settings.control,
                &self.record.status_file,
                request,
            ),
        }
    }

    /// Starts the relay once the job is known to have ranks elsewhere.
    fn keep_relaying(&mut self, ranks: &[RankStatus]) {
        if self.relay.is_some() {
            return;
        }
        let world_size = ranks.iter().filter_map(|rank| rank.record.world_size).max();
        if world_size.is_some_and(|size| size as usize > ranks.len()) {
            let name = self.record.status_file.clone();
            self.relay = Relay::spawn(self.member.clone(), self.settings.clone(), name).ok();
        }
    }

    /// Tells readers how the job is, and returns how often its files should be polled.
    fn report(&mut self, ranks: Vec<RankStatus>, now: Instant) -> Duration {
        let step_times = ranks.iter().filter_map(|rank| rank.step_ms);
        let step_times = step_times.filter_map(|ms| Duration::try_from_secs_f64(ms / 1e3).ok());
        let interval = poll_interval(median(step_times.collect()));
        self.record.poll_interval_ms = interval.as_millis() as u64;
        let rules_error = self.rules.error.as_deref().map(|text| shortened(text, 1500));
        let last_error = self.record.last_error.clone().or(rules_error);
        let record = JobRecord { last_error, ..self.record.clone() };
        if self.published.as_ref() != Some(&record) {
            self.member.publish_job(self.published.insert(record));
        }

        let records: Vec<_> = ranks.into_iter().map(|rank| rank.record).collect();
        if self.status_file.is_due(&records, now) {
            let (control, status) = (&self.settings.control, self.member.segment().host_status());
            let written = self.status_file.write(control, &self.record.status_file, &status);
            let trouble = written.err().map(|error| {
                format!("cannot write the job's status in {}: {error}", control.path().display())
            });
            self.note_trouble("status", trouble);
        }
        interval
    }

    fn note_trouble(&mut self, kind: &'static str, trouble: Option<String>) {
        match trouble {
            Some(text) if !self.troubles.contains(&kind) => {
                self.settings.logger.warning(&text);
                self.troubles.push(kind);
            }
            Some(_) => {}
            None => self.troubles.retain(|known| *known != kind),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn polling_follows_the_step_time_within_bounds() {
        let interval = |ms| poll_interval(Some(Duration::from_millis(ms))).as_millis();
        assert_eq!([1, 1200, 60_000].map(interval), [250, 600, 5000]);
        assert_eq!(poll_interval(None), FASTEST_POLL);
    }
}
