//! `dyn-prof watch hits`.

use std::collections::HashSet;
use std::io::{self, Write};
use std::time::Duration;

use clap::Args;
use dyn_prof_monitor::client::Snapshot;
use dyn_prof_monitor::control::ControlDir;
use dyn_prof_monitor::watchpoint::{Hit, HitReader, WatchQuery};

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
    /// Also show the NaNs that came from weights which an earlier one had broken
    #[arg(long)]
    all: bool,
}

impl Hits {
    pub fn run(self, as_text: bool) -> Result<Answer> {
        let mut feed = Feed { shows_all: self.all, ..Feed::default() };
        let control = self.job.control()?;
        let mut hits = Vec::new();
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
                feed.warnings.extend(
                    Roll::call(&job, WatchQuery::List)
                        .map_or_else(|it| vec![it.to_string()], Roll::troubles),
                );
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
                "and {} from weights that had been broken by then; see --all",
                feed.hidden
            ));
        }
        feed.warnings.append(&mut feed.files.faults);
        page.warnings(&feed.warnings);
        Answer::new(page)
            .with("hits", hits)?
            .with("inherited", feed.hidden)?
            .with("warnings", feed.warnings)
    }
}

#[derive(Default)]
struct Feed {
    shows_all: bool,
    files: HitReader,
    seen: HashSet<String>,
    /// The latest step in which a NaN or an infinity was made.
    origin: Option<u64>,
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
            hits.sort_by_key(|hit| (hit.step, hit.rank));
        }
        hits.retain(|hit| {
            if !self.seen.insert(format!("{hit:?}")) {
                return false;
            }
            let is_echo = hit.inherited && self.origin.is_some_and(|step| step + 1 == hit.step);
            if hit.is_overflow() && !is_echo {
                self.origin = Some(hit.step);
            }
            self.hidden += usize::from(is_echo && !self.shows_all);
            self.shows_all || !is_echo
        });
        hits
    }
}
