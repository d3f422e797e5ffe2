//! Reads what a part of the page needs, and has a view show it.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use dyn_prof_client::capture::Stored;
use dyn_prof_client::recorded::Reading;
use dyn_prof_client::{Failure, Result, jobs, stacks, traces};
use dyn_prof_monitor::control::ControlDir;
use dyn_prof_monitor::hits::HitReader;
use dyn_prof_monitor::replies::saved_ids;
use dyn_prof_monitor::snapshot::Snapshot;
use dyn_prof_protocol::id::Id;
use dyn_prof_protocol::watchpoint::{Duplicates, Hit};
use parking_lot::Mutex;

use super::route::Route;
use super::views;
use crate::view::summary::{self, Report};

/// About the pixels of a plot.
const COLUMNS: usize = 1000;
/// The latest are listed.
const MAX_LISTED: usize = 100;
const MAX_SUMMARIES: usize = 16;
/// A look at the ranks may ask the job's store, so all tabs share one for this long.
const STATUS_REST: Duration = Duration::from_secs(2);

pub struct Site {
    dirs: Vec<PathBuf>,
    /// That of the first.
    control: ControlDir,
    job: Mutex<Option<(Instant, Snapshot)>>,
    reading: Mutex<Option<Arc<Reading>>>,
    /// It is held while the next reading is made, so that the last still answers.
    refreshing: Mutex<()>,
    readings: AtomicU64,
    /// The markup of each capture's summary, by its id and its number of traces.
    summaries: Mutex<HashMap<(Id, usize), String>>,
}

impl Site {
    /// For the job in `dirs`; else the user's only live one on this host.
    pub fn new(mut dirs: Vec<PathBuf>) -> Result<Self> {
        let control = jobs::control(dirs.first().map(PathBuf::as_path))?;
        dirs.iter().try_for_each(|it| jobs::control(Some(it)).map(drop))?;
        dirs.extend(dirs.is_empty().then(|| control.path().to_owned()));
        let (job, reading, refreshing, readings, summaries) = Default::default();
        Ok(Self { dirs, control, job, reading, refreshing, readings, summaries })
    }

    pub(super) fn title(&self) -> String {
        self.control.path().display().to_string()
    }

    pub(super) fn job(&self) -> Snapshot {
        let mut latest = self.job.lock();
        latest.take_if(|(taken_at, _)| taken_at.elapsed() > STATUS_REST);
        latest.get_or_insert_with(|| (Instant::now(), Snapshot::take_all(&self.control))).1.clone()
    }

    pub(super) fn reading(&self) -> Result<Arc<Reading>> {
        let mut latest = self.reading.lock();
        match &*latest {
            Some(reading) => Ok(reading.clone()),
            None => Ok(latest.insert(Reading::new(&self.dirs, &self.job(), true)?.into()).clone()),
        }
    }

    /// Reads the history again, if that is due.
    pub(super) fn refresh(&self, job: &Snapshot) {
        let Some(_alone) = self.refreshing.try_lock() else { return };
        if self.reading().is_ok_and(|it| it.is_stale(job))
            && let Ok(next) = Reading::new(&self.dirs, job, false)
        {
            *self.reading.lock() = Some(next.into());
            self.readings.fetch_add(1, Relaxed);
        }
    }

    /// It changes with each new reading.
    pub(super) fn version(&self) -> u64 {
        self.readings.load(Relaxed)
    }

    /// Its markup.
    pub(super) fn part(&self, route: &Route) -> Result<String> {
        Ok(match route {
            Route::Overview => views::overview(&*self.reading()?, &self.job().status()),
            Route::Timeline(attempt) => views::timeline(
                &self.reading()?.explanation,
                *attempt,
                &self.captures(),
                &self.hits(),
            ),
            Route::Plot(attempt, steps) => {
                let plot = self.reading()?.timelines.plot(*attempt, steps.clone(), COLUMNS);
                plot.as_ref().map(views::plots).unwrap_or_default()
            }
            Route::Flame(choice) => {
                views::flames(&*self.reading()?, std::slice::from_ref(choice)).concat()
            }
            Route::Captures => views::captures(&self.captures(), &self.hits()),
            Route::Capture(id) => {
                let capture = self.capture(id)?;
                views::capture(&capture, &self.summary(&capture))
            }
            Route::LastStacks(attempt) => {
                views::last_stacks(&*self.reading()?, *attempt, &self.stack_ids())
            }
            Route::Stacks(id) => {
                let replies = stacks::read(&self.control, Some(id.clone()))?;
                views::saved_stacks(&replies, &self.stack_ids())
            }
        })
    }

    /// Newest first.
    pub(super) fn captures(&self) -> Vec<Stored> {
        Stored::latest(&self.control, MAX_LISTED)
    }

    pub(super) fn capture(&self, id: &Id) -> Result<Stored> {
        Stored::read(&self.control, id.clone()).ok_or_else(|| {
            Failure::bad_input(format!("capture {id} has no receipt; it may not have ended yet"))
        })
    }

    /// Newest first.
    pub(super) fn stack_ids(&self) -> Vec<Id> {
        saved_ids(&self.control).into_iter().rev().collect()
    }

    /// The first, since later ones often follow from those.
    fn hits(&self) -> Vec<Hit> {
        let sorted = Duplicates::default().sort(HitReader::default().fresh(&self.control));
        sorted.into_iter().filter(|it| !it.1).map(|(hit, _)| hit).take(MAX_LISTED).collect()
    }

    /// Nothing, unless it is a profile.
    fn summary(&self, capture: &Stored) -> String {
        let files = Vec::from_iter(capture.traces().into_iter().map(|(_, file)| file));
        if files.is_empty() {
            return String::new();
        }
        let (mut known, key) = (self.summaries.lock(), (capture.id.clone(), files.len()));
        if known.len() >= MAX_SUMMARIES {
            known.clear();
        }
        let markup = || match traces::summarise(&files) {
            Ok(summary) => summary::html(Report { summary: &summary, changes: None }),
            Err(failure) => views::notice(&failure.to_string()),
        };
        known.entry(key).or_insert_with(markup).clone()
    }
}
