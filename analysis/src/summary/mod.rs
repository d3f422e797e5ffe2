//! What traces say: [`summarise`] reads one into a [`Rank`], and a [`Summary`] judges them together.

mod baseline;
mod intervals;
mod model;
mod nesting;
mod rank;
mod role;
mod rules;
mod straggler;
mod timeline;

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::thread;

use crate::parallel;
use crate::trace::{self, TraceError};
pub use baseline::{Change, Changes};
pub use model::{Breakdown, Device, Op, Rank, Step, Summary, Total};
use timeline::Timeline;

const FORMAT: u32 = 1;
/// Each reader holds its trace's times, so this bounds memory on a host with many cores.
const MAX_READERS: usize = 8;

/// Reads the trace in `source`, which came from `file`. One that is cut short gets a warning.
pub fn summarise(source: impl Read, file: &Path) -> Result<Rank, TraceError> {
    let mut timeline = Timeline::default();
    let read = trace::read(source, |item| {
        timeline.add(item);
        Ok(())
    });
    let mut warnings = timeline.warnings();
    match read {
        Err(TraceError::CutShort) if timeline.events > 0 => {
            warnings.push("the trace is cut short, and is summarised as far as it goes".into());
        }
        read => read?,
    }
    Ok(Rank { file: file.display().to_string(), warnings, ..rank::measure(timeline) })
}

/// Summarises `files` in parallel, and answers in their order.
pub fn summarise_files(files: &[PathBuf]) -> Vec<Result<Rank, TraceError>> {
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let read = |file: &PathBuf| summarise(File::open(file).map_err(TraceError::Read)?, file);
    parallel::map(files, cores.min(MAX_READERS), read)
}

impl Summary {
    /// Judges `ranks` as one capture.
    pub fn of(mut ranks: Vec<Rank>) -> Self {
        ranks.sort_by_key(|rank| rank.rank);
        let (straggler, warnings) = match straggler::find(&ranks) {
            Ok(straggler) => (straggler, Vec::new()),
            Err(unseen) => (None, vec![format!("no straggler was looked for: {unseen}")]),
        };
        let capture = rules::Capture { ranks: &ranks, straggler };
        let finding_details: Vec<_> = rules::RULES.iter().flat_map(|rule| rule(&capture)).collect();
        let sentences = finding_details.iter().map(|it| format!("{}: {}", it.title(), it.body()));
        let (findings, straggler) = (sentences.collect(), straggler.map(|it| it.rank));
        Self { format: FORMAT, ranks, straggler, findings, finding_details, warnings }
    }
}

/// The middle value, or the mean of the two there.
fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    Some(values.get(values.len() / 2)?.midpoint(values[(values.len() - 1) / 2]))
}
