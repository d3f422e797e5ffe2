//! `dyn-prof history`.

use std::collections::BTreeSet;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use clap::{Args, ValueHint};
use dyn_prof_analysis::excerpt::Calls;
use dyn_prof_client::{Failure, Result};
use terminal_size::terminal_size_of;

use super::{Context, Runnable};
use crate::answer::Answer;
use crate::flags::{HistoryChoice, RankList, values};
use crate::output::Output;
use crate::view::{Page, history as view};

const EXAMPLES: &str = "\
Examples:
  dyn-prof history                                 A chart of your job's step times
  dyn-prof history run/prof --since 1h --csv > steps.csv
  dyn-prof history run/prof --steps 4310 --rank-list 3 --flamegraph slow.svg
  dyn-prof history run/prof --speedscope job.json  For speedscope.app";

/// The width of the chart where there is no terminal.
const PLAIN_WIDTH: usize = 80;

/// Show a job's step times, and where its code was
#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub struct History {
    #[command(flatten)]
    history: HistoryChoice,
    /// Look only at these ranks, such as 0,2 or 0-3
    #[arg(long, value_name = "RANKS", value_parser = values::ranks)]
    rank_list: Option<RankList>,
    /// Print a row for each step of each rank, instead of the chart
    #[arg(long)]
    csv: bool,
    /// Also write the samples as a flame graph, in SVG
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    flamegraph: Option<PathBuf>,
    /// Also write the samples in speedscope's format
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    speedscope: Option<PathBuf>,
    /// Replace those files if they exist
    #[arg(long)]
    force: bool,
}

/// Writes samples under a title.
type Format = fn(&mut dyn Write, &Calls, &str) -> io::Result<()>;

impl Runnable for History {
    const EMPTY_JSON: &str = r#"{"ranks": [], "files": [], "unseen": [], "error": null}"#;

    fn run(self, context: &Context) -> Result<Answer> {
        if self.csv && !context.as_text {
            return Err(Failure::bad_input("--csv and --json both print on stdout; keep one"));
        }
        let asked =
            [(self.flamegraph, view::flamegraph as Format), (self.speedscope, view::speedscope)];
        let (paths, formats): (Vec<_>, Vec<_>) =
            asked.into_iter().filter_map(|(path, format)| Some((path?, format))).unzip();
        let outputs = paths.iter().map(|path| Output::new(path, self.force));
        let outputs = outputs.collect::<Result<Vec<_>>>()?;

        let (recorded, selection) = self.history.find()?;
        let ranks = self.rank_list.map(BTreeSet::from_iter);
        let (excerpt, mut unseen) = recorded.excerpt(&selection, ranks.as_ref())?;
        if !outputs.is_empty() {
            let (calls, title) = (recorded.calls(&excerpt)?, view::scope(&excerpt.tracks));
            for (output, format) in outputs.iter().zip(formats) {
                output.write(|file| {
                    let mut file = BufWriter::new(file);
                    let written = format(&mut file, &calls, &title).and_then(|()| file.flush());
                    written.map_err(|error| output.failure(&error))
                })?;
            }
            if !calls.has_stacks() {
                unseen.push("no Python stacks were recorded, so the samples have none".to_owned());
            }
        }

        let files = Vec::from_iter(paths.iter().map(|it| it.display().to_string()));
        if !context.as_text {
            return Ok(Answer::streamed(|out| view::json(out, &excerpt, &files, &unseen)));
        }
        let width = terminal_size_of(io::stdout()).map_or(PLAIN_WIDTH, |(it, _)| it.0.into());
        let mut page = if self.csv { Page::default() } else { view::charts(&excerpt, width) };
        view::unseen(&mut page, &unseen);
        files.iter().for_each(|file| page.line(format!("wrote {file}")));
        if self.csv {
            page.print_aside();
            return Ok(Answer::streamed(|out| view::csv(out, &excerpt)));
        }
        Ok(Answer::new(page))
    }
}
