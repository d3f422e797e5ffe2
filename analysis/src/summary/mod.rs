//! What traces say: [`summarise`] reads one into a [`Rank`], and a [`Summary`] judges them together.

mod allocations;
mod baseline;
mod checked;
mod device;
mod flop_rates;
mod flops;
mod fold;
mod header;
mod intervals;
mod launches;
mod lines;
mod memory;
mod model;
mod module_names;
mod modules;
mod nesting;
mod owners;
mod parts;
mod rank;
mod role;
mod rules;
mod segments;
mod steps;
mod timeline;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use crate::finding::Finding;
use crate::parallel;
use crate::trace::{self, TraceError};
pub use baseline::{Change, Changes, Run, Verdict};
use checked::Trace;
pub use fold::{Block, fold};
pub(crate) use header::Header;
pub use model::{
    Allocation, Breakdown, Device, DeviceLoss, Function, Line, Memory, Module, Op, Rank, Spike,
    Step, Summary, Total,
};
pub(crate) use role::{Role, Source};
use timeline::Timeline;

const FORMAT: u32 = 1;
/// Each reader holds its trace's times, so this bounds memory on a host with many cores.
const MAX_READERS: usize = 8;
/// A smaller part of a file is not worth a thread.
const MIN_PART_BYTES: u64 = 4 << 20;

/// Reads the trace in `source`, which came from `file`. One that is cut short gets a warning.
pub fn summarise(source: impl Read, file: &Path) -> Result<Rank, TraceError> {
    let mut timeline = Timeline::default();
    let read = trace::read(source, |item| {
        timeline.add(item);
        Ok(())
    });
    measure(timeline, read, file)
}

/// The same, with the file read in up to `count` parts at once.
pub fn summarise_in_parts(path: &Path, count: usize) -> Result<Rank, TraceError> {
    let file = File::open(path).map_err(TraceError::Read)?;
    let (parts, read) = trace::read_in_parts(&file, count, Timeline::add);
    let mut parts = parts.into_iter();
    let mut timeline = parts.next().unwrap_or_default();
    parts.for_each(|part| timeline.append(part));
    measure(timeline, read, path)
}

/// Summarises `files` in parallel, and answers in their order.
pub fn summarise_files(files: &[PathBuf]) -> Vec<Result<Rank, TraceError>> {
    let readers = parallel::cores().min(MAX_READERS);
    parallel::map(files, readers, |file| {
        let most = file.metadata().map_or(0, |it| it.len() / MIN_PART_BYTES) as usize;
        summarise_in_parts(file, (readers / files.len()).min(most))
    })
}

fn measure(
    timeline: Timeline,
    read: Result<(), TraceError>,
    file: &Path,
) -> Result<Rank, TraceError> {
    let warning = match read {
        Err(TraceError::CutShort) if timeline.events > 0 => {
            Some("the trace is cut short, and is summarised as far as it goes".to_owned())
        }
        read => read.map(|()| None)?,
    };
    let mut rank =
        Rank { file: file.display().to_string(), ..rank::measure(&Trace::new(timeline)) };
    rank.warnings.extend(warning);
    Ok(rank)
}

impl Summary {
    /// Judges `ranks` as one capture.
    pub fn of(mut ranks: Vec<Rank>) -> Self {
        ranks.sort_by_key(|rank| rank.rank);
        let rules::Judgement { straggler, findings: finding_details, warnings } =
            rules::judge(&ranks);
        let findings = finding_details.iter().map(Finding::sentence).collect();
        Self { format: FORMAT, ranks, straggler, findings, finding_details, warnings }
    }

    /// What each trace lacks, after its path.
    pub fn trace_warnings(&self) -> impl Iterator<Item = String> {
        let ranks = self.ranks.iter();
        ranks.flat_map(|rank| rank.warnings.iter().map(|it| format!("{}: {it}", rank.file)))
    }

    /// Puts `finding` before the others.
    pub fn lead_with(&mut self, finding: Finding) {
        self.findings.insert(0, finding.sentence());
        self.finding_details.insert(0, finding);
    }
}

/// The key with the most time, if any has some.
fn largest<K: Copy>(times: &BTreeMap<K, i64>) -> Option<K> {
    times.iter().filter(|it| *it.1 > 0).max_by_key(|it| it.1).map(|it| *it.0)
}

fn micros(nanos: impl Into<i128>) -> f64 {
    nanos.into() as f64 / 1e3
}
