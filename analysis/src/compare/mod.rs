//! Where two dumps part, and where one first holds a NaN. `docs/reference/compare.md` has the rules.
//!
//! Dumps are found (`find`), matched (`pairing`) and `read` a step and rank at a time. Their entries
//! are matched (`align`), and on a `walk` through them each `pair` is rid of its loss `scaling` and
//! put to the `judge`, which allows for `noise` and `rounding`. Then `blame` picks the cause within a
//! rank, and `ranks` the rank.

mod align;
mod blame;
mod described;
mod entry;
mod find;
mod gap;
mod json;
mod judge;
mod measure;
mod name;
mod noise;
mod non_finite;
mod observations;
mod pair;
mod pairing;
mod ranks;
mod read;
mod report;
mod rounding;
mod scaling;
mod sequence;
mod sketch;
mod statistics;
mod table;
mod tolerance;
mod walk;

use std::collections::HashMap;
use std::io::{self, Write};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use serde::Serialize;

pub use self::blame::Kind;
use self::find::{Place, Side};
use self::noise::Noise;
pub use self::observations::replay;
use self::read::{Dump, Files};
use self::report::ReportBuilder;
pub use self::tolerance::Tolerance;

/// What two tensors are compared by.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    /// All their values.
    Tensors,
    /// Their checksums, so bit for bit.
    Checksums,
    /// Their extremes, means, norms and counts.
    Statistics,
}

/// What to compare, and how strictly. The default is everything, in the best way there is.
#[derive(Debug, Clone, Default)]
pub struct Options {
    /// The mode that the dumps must allow.
    pub mode: Option<Mode>,
    /// These replace the usual ones.
    pub tolerances: Vec<Tolerance>,
    /// A gap in one value that is as good as none.
    pub absolute_tolerance: Option<f64>,
    /// Empty for all.
    pub steps: Vec<RangeInclusive<u64>>,
    /// Empty for all.
    pub ranks: Vec<u32>,
    /// How many differences the report lists.
    pub listed: usize,
}

/// What a comparison found. With one dump, a difference is a NaN or an infinity.
#[derive(Debug, Default)]
pub struct Report {
    /// The cause, or the nearest thing to it.
    pub first_difference: Option<Difference>,
    /// How many entries differ, and how many dumps one side lacks.
    pub differences: usize,
    /// The earliest of those, by step, rank and completion.
    pub listed: Vec<Difference>,
    /// The best mode that was used.
    pub mode: Option<Mode>,
    /// How many steps of ranks were looked at.
    pub dumps: usize,
    /// How many entries were looked at.
    pub entries: usize,
    /// How many tensors had values that could not be looked at.
    pub unseen: usize,
    pub warnings: Vec<String>,
}

/// An entry that differs, or a dump that one side lacks.
#[derive(Debug, Clone, Serialize)]
pub struct Difference {
    /// `None` for a whole dump.
    pub entry: Option<String>,
    /// `None` if no directory names it.
    pub step: Option<u64>,
    /// `None` if no directory names it.
    pub rank: Option<u32>,
    /// What differs, and by how much.
    pub reason: String,
    /// Where in the entry that is.
    pub kind: Kind,
    /// The value that shows it, such as `parameters.weight`.
    pub value: Option<String>,
    /// The entry that it ran in.
    pub parent: Option<String>,
    /// Innermost first.
    pub stack: Vec<String>,
}

/// Why there is no report. The text names the remedy.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {path}: {kind}; name a dump.json, or a directory of dumps")]
    Unreadable { path: PathBuf, kind: io::ErrorKind },
    #[error("there is no dump.json under {0}; name a capture's directory, or a step's or rank's")]
    NoneFound(PathBuf),
    #[error("{path} has {has}, and none of the steps and ranks asked for; ask for others")]
    NoneSelected { path: PathBuf, has: String },
    #[error("{path} has several dumps of {place}; choose one of {choices}")]
    Ambiguous { path: PathBuf, place: String, choices: String },
    #[error("{a} and {b} cannot be paired; name a step's or a rank's directory on each side")]
    Unpaired { a: String, b: String },
    #[error("{path} is not a dump: {why}; name a whole dump.json")]
    NoDump { path: PathBuf, why: String },
    #[error(
        "{path} has {mib} MiB of JSON, and the limit is {limit} MiB; dump less, with `scope` or `list`"
    )]
    TooLarge { path: PathBuf, mib: u64, limit: u64 },
    #[error(
        "{path} needs {mib} MiB of memory, which this process may not have; raise its limit, or \
         dump less, with `scope` or `list`"
    )]
    NoMemory { path: PathBuf, mib: u64 },
    #[error("{path} has format {format}, which is newer than this dyn-prof; upgrade it")]
    Newer { path: PathBuf, format: u64 },
    #[error(
        "the dumps have no {} in common{}; use --mode {}, or dump again",
        asked.name(),
        unreadable.as_ref().map(|why| format!(" ({why})")).unwrap_or_default(),
        best.name(),
    )]
    NoSuchMode { asked: Mode, best: Mode, unreadable: Option<String> },
    #[error(
        "there are no values to look at; dump again, with the same level and filters for each run"
    )]
    NothingSeen,
    #[error("cannot write the CSV file: {0}")]
    Csv(io::Error),
}

/// Compares the dumps under `b` with those under `a`, the reference. `csv` gets a row per value.
pub fn compare(
    a: &Path,
    b: &Path,
    options: &Options,
    csv: Option<&mut dyn Write>,
) -> Result<Report, Error> {
    let (a, b) = (Side::find(a, options)?, Side::find(b, options)?);
    let mut builder = ReportBuilder::new(options, csv)?;
    let mut noises: HashMap<_, Noise> = HashMap::new();
    for pair in pairing::pairs([&a, &b], &mut builder.report.warnings)? {
        builder.enter(pair.place);
        match pair.files {
            [Some(a), Some(b)] => {
                let [a, b] = &Files::read([a, b])?;
                let dumps = [&Dump::new(a)?, &Dump::new(b)?];
                let noise = noises.entry(pair.place.rank).or_default();
                let faults = walk::differences(dumps, options, noise, &mut builder)?;
                builder.faults(&faults, &dumps);
            }
            [None, _] => builder.missing_dump("A")?,
            [_, None] => builder.missing_dump("B")?,
        }
    }
    builder.close()
}

/// Looks for NaN and infinity in the dumps under `path`. `csv` gets a row per tensor.
pub fn find_non_finite(
    path: &Path,
    options: &Options,
    csv: Option<&mut dyn Write>,
) -> Result<Report, Error> {
    let mut builder = ReportBuilder::new(options, csv)?;
    for (place, file) in Side::find(path, options)?.dumps {
        builder.enter(place);
        let [files] = &Files::read([&file])?;
        let dump = Dump::new(files)?;
        let faults = non_finite::faults(&dump, &mut builder)?;
        builder.faults(&faults, &[&dump]);
    }
    builder.close()
}

impl Mode {
    /// From the one that sees most.
    pub const ALL: [Self; 3] = [Self::Tensors, Self::Checksums, Self::Statistics];

    /// As the command takes and prints it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Tensors => "tensors",
            Self::Checksums => "checksums",
            Self::Statistics => "statistics",
        }
    }
}

impl Options {
    /// The modes to try on each tensor, in order, for runs that should round alike or for others.
    fn modes(&self, round_alike: bool) -> &'static [Mode] {
        use Mode::{Checksums, Statistics, Tensors};
        // Checksums know no tolerance.
        let is_tolerant = !self.tolerances.is_empty() || self.absolute_tolerance.is_some();
        match self.mode {
            None if round_alike && !is_tolerant => &Mode::ALL,
            None | Some(Tensors) => &[Tensors, Statistics, Checksums],
            Some(Checksums) => &[Checksums, Statistics],
            Some(Statistics) => &[Statistics, Checksums],
        }
    }

    fn selects(&self, Place { step, rank }: Place) -> bool {
        let has_step = |step| self.steps.iter().any(|range| range.contains(&step));
        (self.steps.is_empty() || step.is_none_or(has_step))
            && (self.ranks.is_empty() || rank.is_none_or(|rank| self.ranks.contains(&rank)))
    }
}

impl Error {
    fn unreadable(path: &Path, error: &io::Error) -> Self {
        Self::Unreadable { path: path.to_owned(), kind: error.kind() }
    }
}
