//! `dyn-prof watch hits`.

use std::io::{self, Write};
use std::time::Duration;

use clap::Args;
use dyn_prof_client::hits::{self, HitFeed};
use dyn_prof_client::{Result, jobs};
use dyn_prof_monitor::snapshot::Snapshot;

use crate::answer::Answer;
use crate::flags::JobChoice;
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
        let control = jobs::control(self.job.dir.as_deref())?;
        let (mut feed, mut hits) = (HitFeed::default(), Vec::new());
        let job = loop {
            // Before the files, so that those of a job that ends meanwhile are read to their end.
            let job = Snapshot::take_all(&control);
            let fresh = feed.fresh(&job, self.all);
            if self.follow && as_text {
                let mut page = Page::default();
                view::watchpoints::hits(&mut page, &fresh);
                if io::stdout().write_all(page.to_string().as_bytes()).is_err() {
                    return Ok(Answer::default());
                }
            } else {
                hits.extend(fresh);
            }
            if !self.follow || !job.is_live() {
                break job;
            }
            std::thread::sleep(Duration::from_millis(250));
        };

        let mut page = Page::default();
        view::watchpoints::hits(&mut page, &hits);
        if feed.is_empty() {
            page.line("no hits");
        }
        if feed.hidden > 0 {
            page.line(format!(
                "and {} from other ranks, or from weights that had been broken by then; see --all",
                feed.hidden
            ));
        }
        if feed.lacks_origin() {
            page.line(
                "none of these shows where a NaN began: weights or another rank had it already. \
                 Watch for tensor_overflow on all ranks, in every step",
            );
        }
        let (missing, mut warnings) = hits::missing(&job);
        warnings.extend(view::watchpoints::missing(&missing));
        warnings.append(&mut feed.files.faults);
        page.warnings(&warnings);
        Answer::new(page)
            .with("hits", hits)?
            .with("inherited", feed.hidden)?
            .with("missing", missing)?
            .with("warnings", warnings)
    }
}
