//! Explains a job again and again, from before its start until after its end.

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use dyn_prof_analysis::explain::{Explanation, Selection};
use dyn_prof_monitor::snapshot::Snapshot;
use dyn_prof_protocol::id::Token;

use super::news::{Item, News};
use super::pace::paced;
use super::{Fate, Recorded, last_reports};
use crate::failure::{Failure, Result};
use crate::history::Sources;
use crate::jobs;

/// How often it sees which ranks are alive, which costs far less than a look at their history.
const PULSE: Duration = Duration::from_millis(500);
const MIN_REST: Duration = Duration::from_millis(2100);
/// After a rank has come or gone, or while a hang or a death is held, it rests this much less.
const HASTE: u32 = 10;
/// A host with no secret answers once in 10 s, and half of that is left to people, unless it presses.
const FAR_REST: (Duration, Duration) = (Duration::from_secs(20), Duration::from_secs(10));
/// How long it waits for a restart by default: after a normal end, and after any other.
const LINGER: (Duration, Duration) = (Duration::from_secs(3), Duration::from_secs(30));
/// A job that is younger may lack a history only because its ranks are still joining.
const WARM_MS: f64 = 30e3;
const MAX_REMARKS: usize = 16;

#[derive(Debug)]
pub enum Event {
    Found(Item),
    /// What it waits for, or cannot see.
    Remark(String),
    /// The job has ended, and no restart has come. It has no fate if it left no record.
    Ended(Option<Fate>),
}

pub struct Follower {
    /// Empty until the user's only job on this host is found.
    dirs: Vec<PathBuf>,
    linger: Option<Duration>,
    started: Instant,
    news: News,
    remarks: HashSet<String>,
    last: Option<Look>,
    asked_at: Option<Instant>,
    /// The processes that were the latest, and gone, at the start.
    earlier: HashSet<Token>,
    /// Whether a job has run since the start. Till then, an end is that of an earlier one.
    has_seen_job: bool,
    /// When a job was last known to run.
    live_at: Instant,
}

struct Look {
    ended_at: Instant,
    rest: Duration,
    live: HashSet<Token>,
    /// Of the latest attempt.
    processes: HashSet<Token>,
    fate: Option<Fate>,
}

impl Follower {
    /// `linger` is how long it waits for a restart.
    pub fn new(dirs: Vec<PathBuf>, linger: Option<Duration>) -> Self {
        Self {
            dirs,
            linger,
            started: Instant::now(),
            news: News::default(),
            remarks: HashSet::new(),
            last: None,
            asked_at: None,
            earlier: HashSet::new(),
            has_seen_job: false,
            live_at: Instant::now(),
        }
    }

    /// What has happened since the last call, and when to call again. It fails only at its start.
    pub fn poll(&mut self) -> Result<(Vec<Event>, Duration)> {
        let (jobs, rest) = paced(|| self.find());
        let events = match jobs.and_then(|jobs| self.advance(&jobs)) {
            Err(failure) if self.has_seen_job && !self.dirs.is_empty() => {
                Vec::from_iter(self.remark(failure.to_string()))
            }
            events => events?,
        };
        Ok((events, rest.clamp(PULSE, MIN_REST * HASTE)))
    }

    /// In those of the directories that exist.
    fn find(&mut self) -> Result<Vec<Snapshot>> {
        let mut named = Vec::from_iter(self.dirs.iter().map(|it| Some(it.as_path())));
        named.extend(named.is_empty().then_some(None));
        let mut jobs = Vec::new();
        for dir in named {
            match jobs::control(dir) {
                Err(Failure::BadAnswer(_)) => {}
                control => jobs.push(Snapshot::take(&control?)),
            }
        }
        if self.dirs.is_empty() {
            self.dirs.extend(jobs.iter().map(|it| it.dir().to_owned()));
            // What that directory already holds has not been looked at.
            self.news = News::default();
        }
        Ok(jobs)
    }

    fn advance(&mut self, jobs: &[Snapshot]) -> Result<Vec<Event>> {
        let live: HashSet<_> = jobs.iter().flat_map(Snapshot::ranks).map(|it| it.token).collect();
        if !live.is_empty() {
            (self.has_seen_job, self.live_at) = (true, Instant::now());
        }
        let has_changed = self.last.as_ref().is_none_or(|it| it.live != live);
        let is_pressing = has_changed || self.news.is_pressing();
        let is_due = self.last.as_ref().is_none_or(|it| {
            let rest = if is_pressing { it.rest / HASTE } else { it.rest };
            it.ended_at.elapsed() >= if has_changed { rest } else { rest.max(MIN_REST) }
        });
        let far_rest = if is_pressing { FAR_REST.1 } else { FAR_REST.0 };
        // A look at only some hosts would lack the rank at fault.
        let must_wait = || {
            jobs.iter().any(lacks_ranks) && self.asked_at.is_some_and(|it| it.elapsed() < far_rest)
        };
        if is_due && !must_wait() {
            return self.look(jobs, live);
        }
        let fate = self.last.as_ref().and_then(|it| it.fate.as_ref());
        let usual = if fate.is_some_and(Fate::is_normal) { LINGER.0 } else { LINGER.1 };
        let has_ended = self.has_seen_job
            && live.is_empty()
            && !(has_changed || self.news.holds_any())
            && self.live_at.elapsed() >= self.linger.unwrap_or(usual);
        Ok(Vec::from_iter(has_ended.then(|| Event::Ended(fate.cloned()))))
    }

    fn look(&mut self, jobs: &[Snapshot], live: HashSet<Token>) -> Result<Vec<Event>> {
        let has_far_hosts = |it: &Snapshot| {
            lacks_ranks(it) && Snapshot::take_all(it.control()).far_hosts().next().is_some()
        };
        let is_asked = jobs.iter().any(has_far_hosts);
        let (explanation, rest) = paced(|| self.explain(jobs, is_asked));
        self.asked_at = is_asked.then(Instant::now).or(self.asked_at);
        let mut explanation = explanation?;
        // One may have started meanwhile.
        let is_live = !live.is_empty() || jobs.iter().any(|it| it.retake().is_live());
        if !is_live {
            let reports = jobs.iter().flat_map(|it| last_reports::read(it.control()));
            last_reports::add(&mut explanation.attempts, reports.collect());
        }

        let items = self.news.take(&explanation, is_live, self.started.elapsed());
        let mut events = Vec::from_iter(items.into_iter().map(Event::Found));
        let latest = explanation.attempts.last();
        let processes =
            HashSet::from_iter(latest.iter().flat_map(|it| &it.ends).map(|it| it.token));
        // A short job may come and go between two pulses.
        if self.last.as_ref().is_some_and(|it| !processes.is_subset(&it.processes)) {
            (self.has_seen_job, self.live_at) = (true, Instant::now());
        }
        let remarks = self.remarks_on(&explanation, jobs, &processes);
        events.extend(remarks.into_iter().filter_map(|it| self.remark(it)));
        let fate = latest.map(|it| Fate::of(it, &explanation));
        // That of an earlier job says nothing of one that has left no record.
        if self.last.is_none() && !is_live {
            self.earlier.clone_from(&processes);
        }
        let fate = fate.filter(|_| !processes.is_subset(&self.earlier));
        self.last = Some(Look { ended_at: Instant::now(), rest, live, processes, fate });
        Ok(events)
    }

    fn explain(&self, jobs: &[Snapshot], is_asked: bool) -> Result<Explanation> {
        if jobs.is_empty() {
            return Ok(Explanation::default());
        }
        let mut dirs = self.dirs.clone();
        if jobs.len() < dirs.len() {
            dirs = jobs.iter().map(|it| it.dir().to_owned()).collect();
        }
        let recorded = Recorded { sources: Sources::find(&dirs, is_asked)?, dirs };
        Ok(recorded.explain_any(&Selection::default()))
    }

    fn remarks_on(
        &self,
        explanation: &Explanation,
        jobs: &[Snapshot],
        recorded: &HashSet<Token>,
    ) -> Vec<String> {
        if !self.has_seen_job {
            let place = self.dirs.first().map(|it| format!("in {}", it.display()));
            return vec![format!("waiting for a job {}", place.unwrap_or("on this host".into()))];
        }
        let has_stepped = |it: &Snapshot| {
            it.ranks().any(|it| it.step_ms.is_some_and(|ms| ms * it.step as f64 > WARM_MS))
        };
        if recorded.is_empty() && jobs.iter().any(has_stepped) {
            return vec![
                "the job has no history, so only its being killed will be seen; \
                         DYN_PROF_RECORDER or rules.json may have turned the recorder off"
                    .to_owned(),
            ];
        }
        let is_warm = explanation
            .attempts
            .last()
            .is_some_and(|it| it.ended_unix_ms - it.started_unix_ms > WARM_MS);
        let unseen =
            explanation.unseen.iter().filter(|_| is_warm && self.remarks.len() < MAX_REMARKS);
        unseen.map(|it| format!("unseen: {it}")).collect()
    }

    /// Each is made once.
    fn remark(&mut self, text: String) -> Option<Event> {
        self.remarks.insert(text.clone()).then_some(Event::Remark(text))
    }
}

/// Whether a job has ranks here, and others that this directory knows nothing of.
fn lacks_ranks(job: &Snapshot) -> bool {
    job.ranks().any(|it| job.is_local(it.token)) && !job.status().absent_ranks().is_empty()
}
