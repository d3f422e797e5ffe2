//! `dyn-prof inspect`.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{Args, ValueHint};
use dyn_prof_analysis::inspect::{Finding, Slice};
use dyn_prof_analysis::tensor::file::Format;
use dyn_prof_monitor::control::{INBOX, REPLIES};
use dyn_prof_monitor::snapshot::Snapshot;
use dyn_prof_protocol::query::{Inspection, Query};
use serde::Serialize;

use crate::answer::Answer;
use crate::exchange::Missing;
use crate::exchange::query::{self, Replies};
use crate::failure::{Failure, Result};
use crate::flags::values;
use crate::jobs::JobChoice;
use crate::output::Output;
use crate::view::{self, Page, Progress, words};

/// A rank gives up at the timeout, and this is for its reason to arrive.
const GRACE: Duration = Duration::from_secs(3);

const EXAMPLES: &str = "\
Examples:
  dyn-prof inspect                                      The modules and their tensors
  dyn-prof inspect run/prof blocks.0                    Those under one module
  dyn-prof inspect blocks.0.up.weight --slice 0:4,0:8
  dyn-prof inspect blocks.0.up.weight.grad --rank 0-3
  dyn-prof inspect head.weight --save head.safetensors

A rank answers when its step ends, or at once while it is paused.";

/// List a running job's modules and tensors, or show one tensor
#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub struct Inspect {
    /// The job's control directory, as given to dyn_prof.init [default: found on this host]
    #[arg(value_hint = ValueHint::DirPath)]
    dir: Option<PathBuf>,
    /// A tensor, or a module to list [default: list everything]
    name: Option<String>,
    /// Show these elements, as in 0:4,0:8; at most 100,000
    #[arg(long, allow_hyphen_values = true, value_parser = slice)]
    slice: Option<String>,
    /// Save the whole tensor as a new .safetensors or .pt file
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    save: Option<PathBuf>,
    /// The ranks to ask, as in 1 or 0-3,8 [default: the first that is paused, else the first]
    #[arg(long, value_name = "RANKS", value_parser = values::ranks)]
    rank: Option<std::vec::Vec<u32>>, // Spelt out, so that clap takes it for one value.
    /// How long to wait for the step to end
    #[arg(long, value_name = "TIME", value_parser = values::timeout, default_value = "5m")]
    timeout: Duration,
}

#[derive(Serialize)]
struct RankFinding {
    rank: u32,
    #[serde(flatten)]
    finding: Finding,
}

fn slice(text: &str) -> Result<String, String> {
    text.parse::<Slice>().map(|_| text.to_owned())
}

impl Inspect {
    pub fn run(self) -> Result<Answer> {
        let (dir, name) = operands(self.dir, self.name);
        if name.is_empty() && (self.slice.is_some() || self.save.is_some()) {
            return Err(Failure::bad_input("--slice and --save need the NAME of a tensor"));
        }
        let target = self.save.as_deref().map(Target::new).transpose()?;
        let job = JobChoice::of(dir).one()?;
        let ranks = self.rank.unwrap_or_else(|| likeliest_rank(&job).into_iter().collect());
        if target.is_some() {
            check_saver(&job, &ranks)?;
        }

        let inspection = Inspection {
            name,
            slice: self.slice,
            save_as: target.as_ref().map(|it| it.format.extension().to_owned()),
            patience_ms: self.timeout.as_millis().try_into().unwrap_or(u64::MAX),
        };
        let progress = Progress::under(&Page::of_line("waiting for the step to end"));
        let timeout = self.timeout.saturating_add(GRACE);
        let Replies { answers, mut missing, warnings } =
            query::ask(&job, Query::Inspect(inspection), Some(&ranks), timeout)?;
        drop(progress);

        let (mut page, mut findings) = (Page::default(), Vec::new());
        for (rank, answer) in answers {
            match answer.and_then(|it| serde_json::from_value::<Finding>(it).map_err(unreadable)) {
                Ok(mut finding) => {
                    let saved = target.as_ref().zip(finding.file.take());
                    finding.file = saved.map(|(it, name)| it.take(&job, &name)).transpose()?;
                    view::inspect::describe(&mut page, rank, &finding);
                    findings.push(RankFinding { rank, finding });
                }
                Err(reason) => missing.push(Missing { rank, reason }),
            }
        }
        missing.sort();
        page.warnings(&warnings);
        let reasons = words::by_ranks(missing.iter().map(|it| (it.rank, &*it.reason)));
        let answer = Answer::new(page)
            .with("dir", job.dir())?
            .with("ranks", findings)?
            .with("missing", &missing)?
            .with("warnings", warnings)?;
        Ok(answer.failing((!reasons.is_empty()).then(|| Failure::bad_answer(reasons.join("; ")))))
    }
}

fn unreadable(error: serde_json::Error) -> String {
    format!("cannot read its answer ({error}); use the command that came with the job's dyn_prof")
}

/// A lone operand is the name, unless it looks like a path or is a control directory.
fn operands(dir: Option<PathBuf>, name: Option<String>) -> (Option<PathBuf>, String) {
    let is_name = |text: &&str| !text.contains('/') && !Path::new(text).join(INBOX).is_dir();
    match (dir.as_deref().and_then(Path::to_str).filter(is_name), name) {
        (Some(lone), None) => (None, lone.to_owned()),
        (_, name) => (dir, name.unwrap_or_default()),
    }
}

/// A rank that is paused within a step leaves the others waiting, where they cannot answer.
fn likeliest_rank(job: &Snapshot) -> Option<u32> {
    let order =
        job.ranks().map(|it| (it.pause().is_none(), !job.is_near(it.token), it.record.rank));
    order.min().map(|(.., rank)| rank)
}

fn check_saver(job: &Snapshot, ranks: &[u32]) -> Result<()> {
    let asked: Vec<_> = job.ranks().filter(|it| ranks.contains(&it.record.rank)).collect();
    match asked[..] {
        [_, _, ..] => Err(Failure::bad_input("--save takes one process's tensor; give one --rank")),
        [far] if !job.is_near(far.token) => Err(Failure::bad_answer(format!(
            "whole tensors do not travel through the job's store; run this on {}",
            far.host
        ))),
        _ => Ok(()),
    }
}

/// The file of `--save`. The job never learns its path.
struct Target<'a> {
    path: &'a Path,
    format: Format,
    output: Output,
}

impl<'a> Target<'a> {
    fn new(path: &'a Path) -> Result<Self> {
        let format = path.extension().and_then(|it| Format::from_extension(it.to_str()?));
        let format =
            format.ok_or(Failure::bad_input("end the FILE of --save in .safetensors or .pt"))?;
        Ok(Self { path, format, output: Output::only_new(path)? })
    }

    /// Moves the file `name` here from the job's replies, and returns this path.
    fn take(&self, job: &Snapshot, name: &str) -> Result<String> {
        let opened = job.control().part(REPLIES).and_then(|dir| dir.take(name));
        let mut source = opened.map_err(|error| {
            Failure::bad_answer(format!("cannot read what the job saved: {error}; ask again"))
        })?;
        self.output
            .write(|file| io::copy(&mut source, file).map_err(|it| self.output.failure(&it)))?;
        Ok(self.path.display().to_string())
    }
}
