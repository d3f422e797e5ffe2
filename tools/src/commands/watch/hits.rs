//! `dyn-prof watch hits`.

use std::collections::HashSet;
use std::io::{self, Write};
use std::time::Duration;

use clap::Args;
use dyn_prof_monitor::control::ControlDir;
use dyn_prof_monitor::hits::{HitReader, Missing};
use dyn_prof_monitor::snapshot::Snapshot;
use dyn_prof_protocol::watchpoint::{Echoes, Hit, WatchQuery};

use crate::answer::Answer;
use crate::exchange::watchpoints::{Roll, ask};
use crate::failure::Result;
use crate::jobs::JobChoice;
use crate::view::{self, Page};

/// Show the hits so far, also of a job that has ended
#[derive(Debug, Args)]
pub struct Hits {
    #[command(flatten)]
    job: JobChoice,
    /// Go on to show each new one, until the job ends
    #[arg(long)]
    follow: bool,
    /// Also show the NaNs that came from another rank, or from weights that an earlier one broke
    #[arg(long)]
    all: bool,
}

impl Hits {
    pub fn run(self, as_text: bool) -> Result<Answer> {
        let mut feed = Feed { shows_all: self.all, ..Feed::default() };
        let control = self.job.control()?;
        let (mut hits, mut live_counts) = (Vec::new(), Vec::new());
        loop {
            // Before the files, so that those of a job that ends meanwhile are read to their end.
            let job = Snapshot::take_all(&control);
            let fresh = feed.fresh(&control, &job);
            if self.follow && as_text {
                let mut page = Page::default();
                view::watchpoints::hits(&mut page, &fresh);
                if io::stdout().write_all(page.to_string().as_bytes()).is_err() {
                    return Ok(Answer::default());
                }
            } else {
                hits.extend(fresh);
            }
            if !self.follow && job.is_live() {
                match Roll::call(&job, WatchQuery::List) {
                    Ok(mut roll) => {
                        live_counts.append(&mut roll.left_out);
                        feed.warnings.extend(roll.troubles());
                    }
                    Err(failure) => feed.warnings.push(failure.to_string()),
                }
            }
            if !self.follow || !job.is_live() {
                break;
            }
            std::thread::sleep(Duration::from_millis(250));
        }

        let mut page = Page::default();
        view::watchpoints::hits(&mut page, &hits);
        if feed.seen.is_empty() {
            page.line("no hits");
        }
        if feed.hidden > 0 {
            page.line(format!(
                "and {} from other ranks, or from weights that had been broken by then; see --all",
                feed.hidden
            ));
        }
        if feed.has_inherited && !feed.has_origin {
            page.line(
                "none of these shows where a NaN began: weights or another rank had it already. \
                 Watch for tensor_overflow on all ranks, in every step",
            );
        }
        let mut missing = Missing::read(&control);
        missing.update(live_counts);
        feed.warnings.extend(view::watchpoints::missing(&missing));
        feed.warnings.append(&mut feed.files.faults);
        page.warnings(&feed.warnings);
        Answer::new(page)
            .with("hits", hits)?
            .with("inherited", feed.hidden)?
            .with("missing", missing)?
            .with("warnings", feed.warnings)
    }
}

#[derive(Default)]
struct Feed {
    shows_all: bool,
    files: HitReader,
    seen: HashSet<String>,
    echoes: Echoes,
    /// Whether any NaN or infinity has been seen to begin, and whether any has not.
    has_origin: bool,
    has_inherited: bool,
    hidden: usize,
    warnings: Vec<String>,
}

impl Feed {
    fn fresh(&mut self, control: &ControlDir, job: &Snapshot) -> Vec<Hit> {
        let mut hits = self.files.fresh(control);
        // The ranks that share no directory with us have theirs in another.
        let near = Snapshot::take(control);
        let far: Vec<_> = job
            .ranks()
            .filter(|it| near.rank(it.token).is_none())
            .map(|it| it.record.rank)
            .collect();
        if !far.is_empty() {
            let answers = ask::<Vec<Hit>>(job, WatchQuery::Hits, Some(&far)).map(|it| it.0);
            hits.extend(answers.into_iter().flatten().flat_map(|(_, hits)| hits));
        }
        hits.retain(|hit| self.seen.insert(format!("{hit:?}")));
        self.has_origin |= hits.iter().any(|hit| hit.is_overflow() && !hit.inherited);
        self.has_inherited |= hits.iter().any(|hit| hit.inherited);
        let sorted = self.echoes.sort(hits).into_iter();
        let (shown, hidden): (Vec<_>, Vec<_>) = sorted.partition(|it| self.shows_all || !it.1);
        self.hidden += hidden.len();
        shown.into_iter().map(|(hit, _)| hit).collect()
    }
}
