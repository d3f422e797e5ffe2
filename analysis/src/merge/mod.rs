//! Makes one trace of many, each on its own tracks and all on one clock.
//!
//! A first pass outlines each trace, and the last copies its events one at a time.

mod clocks;
mod outline;
mod processes;
mod rewrite;

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Write};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use serde::Serialize;

pub use self::clocks::{Alignment, Basis};
use self::outline::Outline;
use self::rewrite::Rewriter;
use crate::parallel;
use crate::trace::choice::{Choice, Survey, pass};
use crate::trace::write::{Events, Writer};
use crate::trace::{Codec, Item, SliceError, TraceError};

/// Each reader holds its trace's launches, so this bounds memory on a host with many cores.
const MAX_READERS: usize = 4;
const SECOND_NS: i128 = 1_000_000_000;

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The steps to keep, if not the whole traces.
    pub steps: Option<RangeInclusive<u64>>,
    /// Whether the clocks are known to agree, as on one host.
    pub keeps_clocks: bool,
    pub codec: Codec,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Merged {
    /// In the order of their tracks.
    pub ranks: Vec<Part>,
    /// The steps that any of them has, in order.
    pub steps: BTreeSet<u64>,
    pub events: u64,
    pub warnings: Vec<String>,
}

/// One trace's part in a merge.
#[derive(Clone, Debug, Serialize)]
pub struct Part {
    pub rank: Option<u32>,
    pub file: String,
    /// How the names of its processes start.
    pub label: String,
    #[serde(flatten)]
    pub alignment: Alignment,
}

#[derive(Debug, thiserror::Error)]
pub enum MergeError {
    /// It failed while working on this trace.
    #[error("{0}: {1}")]
    At(PathBuf, #[source] SliceError),
    #[error("cannot write the trace: {0}")]
    Write(#[source] io::Error),
}

/// Writes the traces in `files` to `out` as one trace in strict JSON.
pub fn merge(files: &[PathBuf], options: Options, out: impl Write) -> Result<Merged, MergeError> {
    let Options { steps, keeps_clocks, codec } = options;
    let cores = parallel::cores();
    let outlines = parallel::map(files, cores.min(MAX_READERS), |file| {
        Outline::read(file).map_err(|error| MergeError::At(file.clone(), error.into()))
    });
    let mut outlines = outlines.into_iter().collect::<Result<Vec<_>, _>>()?;
    outlines.sort_by_key(|outline| (outline.rank.is_none(), outline.rank));

    let ranks = parts(&outlines, keeps_clocks);
    let mut merged = Merged { warnings: warnings(&outlines, &ranks), ranks, ..Merged::default() };
    let written = codec.compress(out, |out| write(&outlines, steps.as_ref(), out, &mut merged));
    written.map_err(MergeError::Write)??;
    Ok(merged)
}

fn parts(outlines: &[Outline], keeps_clocks: bool) -> Vec<Part> {
    let alignments = if keeps_clocks {
        vec![Alignment::unmoved(Basis::Kept); outlines.len()]
    } else {
        clocks::align(&Vec::from_iter(outlines.iter().map(|outline| &outline.landmarks)))
    };
    let part = |(outline, alignment): (&Outline, _)| Part {
        rank: outline.rank,
        file: outline.file.display().to_string(),
        label: label(outline, outlines),
        alignment,
    };
    outlines.iter().zip(alignments).map(part).collect()
}

/// Its rank, and as much of its path as tells it from the others.
fn label(own: &Outline, all: &[Outline]) -> String {
    let namesakes = || all.iter().filter(|other| other.rank == own.rank);
    let name = own.file.file_name();
    let is_unique = namesakes().filter(|other| other.file.file_name() == name).count() == 1;
    let file = name.filter(|_| is_unique).map_or(own.file.as_path(), Path::new).display();
    match own.rank {
        Some(rank) if namesakes().count() == 1 => format!("rank {rank}"),
        Some(rank) => format!("rank {rank} ({file})"),
        None => file.to_string(),
    }
}

fn warnings(outlines: &[Outline], parts: &[Part]) -> Vec<String> {
    let mut warnings = Vec::new();
    for same in parts.chunk_by(|a, b| a.rank == b.rank) {
        if let [Part { rank: Some(rank), .. }, _, ..] = same {
            let count = same.len();
            warnings.push(format!(
                "{count} traces are of rank {rank}, so they may be of different runs"
            ));
        }
    }
    for (outline, part) in outlines.iter().zip(parts) {
        let own = outline.warnings.iter().map(String::as_str).chain(part.alignment.basis.caveat());
        warnings.extend(own.map(|warning| format!("{}: {warning}", part.label)));
    }
    warnings
}

fn write(
    outlines: &[Outline],
    steps: Option<&RangeInclusive<u64>>,
    out: &mut dyn Write,
    merged: &mut Merged,
) -> Result<(), MergeError> {
    let base_ns = base_ns(outlines, &merged.ranks);
    let mut events = start(out, base_ns).map_err(unwritable)?;
    let mut lacking = Vec::new();
    let mut first_pid = 1;
    for (index, (outline, part)) in outlines.iter().zip(&merged.ranks).enumerate() {
        let tracks = outline.processes.tracks(&part.label, first_pid);
        first_pid += tracks.len();
        let shift_ns = outline.base_ns + part.alignment.offset_ns - base_ns;
        let rewriter = Rewriter::new(index, tracks, shift_ns);
        match copy(&outline.file, steps, rewriter, &mut events, &mut merged.steps) {
            Ok(()) => {}
            Err(error @ SliceError::Trace(_)) => {
                return Err(MergeError::At(outline.file.clone(), error));
            }
            Err(error) => {
                merged.warnings.push(format!("{} is left out: {error}", part.label));
                lacking.push(MergeError::At(outline.file.clone(), error));
            }
        }
    }
    if !lacking.is_empty() && lacking.len() == outlines.len() {
        return Err(lacking.swap_remove(0));
    }
    merged.events = events.finish().map_err(unwritable)?;
    Ok(())
}

/// The second of the earliest event. Viewers drop negative times, and round large ones.
fn base_ns(outlines: &[Outline], parts: &[Part]) -> i128 {
    let starts = outlines.iter().zip(parts).filter_map(|(outline, part)| {
        Some(outline.base_ns + i128::from(outline.earliest_ns?) + part.alignment.offset_ns)
    });
    starts.min().map_or(0, |earliest| earliest - earliest.rem_euclid(SECOND_NS))
}

fn start(out: &mut dyn Write, base_ns: i128) -> Result<Events<'_>, TraceError> {
    let mut writer = Writer::new(out)?;
    writer.member("baseTimeNanoseconds", &base_ns.to_string())?;
    writer.events()
}

fn unwritable(error: TraceError) -> MergeError {
    MergeError::Write(match error {
        TraceError::Write(error) => error,
        error => io::Error::other(error),
    })
}

/// Adds the events of `file`, or of those `steps` of it, and notes which steps they had.
fn copy(
    file: &Path,
    steps: Option<&RangeInclusive<u64>>,
    mut rewriter: Rewriter,
    events: &mut Events<'_>,
    copied_steps: &mut BTreeSet<u64>,
) -> Result<(), SliceError> {
    let mut source = File::open(file).map_err(TraceError::Read)?;
    let mut choice = steps.map(|steps| choose(&mut source, steps.clone())).transpose()?;
    rewriter.headings().try_for_each(|heading| events.add(heading.as_bytes()))?;
    pass(&mut source, |item| {
        if let Item::Event(event) = item
            && choice.as_mut().is_none_or(|choice| choice.keeps(event))
            && let Some(json) = rewriter.rewrite(event)
        {
            events.add(json)?;
            copied_steps.extend(event.step());
        }
        Ok(())
    })?;
    Ok(())
}

/// Surveys the trace again, since to keep every rank's launches would take memory without bound.
fn choose(source: &mut File, steps: RangeInclusive<u64>) -> Result<Choice, SliceError> {
    let mut choice = Survey::of(source, |_| {})?.choose(steps)?;
    pass(source, |item| {
        if let Item::Event(event) = item {
            choice.prepare(event);
        }
        Ok(())
    })?;
    Ok(choice)
}
