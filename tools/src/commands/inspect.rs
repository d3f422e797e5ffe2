//! `dyn-prof inspect`.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{Args, ValueHint};
use dyn_prof_analysis::inspect::{Inspected, Slice};
use dyn_prof_analysis::tensor::file::Format;
use dyn_prof_client::{Failure, Result, inspect, jobs};
use dyn_prof_monitor::control::INBOX;
use dyn_prof_monitor::snapshot::Snapshot;
use dyn_prof_protocol::query::Inspection;
use serde::Serialize;

use super::{Context, Runnable};
use crate::answer::Answer;
use crate::flags::values;
use crate::output::Output;
use crate::view::{self, Page, Progress};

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
struct RankAnswer {
    rank: u32,
    #[serde(flatten)]
    answer: Inspected,
}

fn slice(text: &str) -> Result<String, String> {
    text.parse::<Slice>().map(|_| text.to_owned())
}

impl Runnable for Inspect {
    const EMPTY_JSON: &str =
        r#"{"dir": null, "ranks": [], "missing": [], "warnings": [], "error": null}"#;

    fn run(self, _: &Context) -> Result<Answer> {
        let (dir, name) = operands(self.dir, self.name);
        if name.is_empty() && (self.slice.is_some() || self.save.is_some()) {
            return Err(Failure::bad_input("--slice and --save need the NAME of a tensor"));
        }
        let target = self.save.as_deref().map(Target::new).transpose()?;
        let job = jobs::one(dir.as_deref())?;
        let ranks = self.rank.unwrap_or_else(|| inspect::default_rank(&job).into_iter().collect());
        let inspection = Inspection {
            name,
            slice: self.slice,
            save_as: target.as_ref().map(|it| it.format.extension().to_owned()),
            timeout_ms: self.timeout.as_millis().try_into().unwrap_or(u64::MAX),
        };
        let progress = Progress::under(&Page::of_line("waiting for the step to end"));
        let replies = inspect::inspect(&job, inspection, &ranks)?;
        drop(progress);

        let (mut page, mut answers, failure) = (Page::default(), Vec::new(), replies.failure());
        for (rank, mut answer) in replies.answers {
            let saved = target.as_ref().zip(answer.file.take());
            answer.file = saved.map(|(it, name)| it.take(&job, &name)).transpose()?;
            view::inspect::describe(&mut page, rank, &answer);
            answers.push(RankAnswer { rank, answer });
        }
        page.warnings(&replies.warnings);
        Answer::new(page)
            .failing(failure)
            .with("dir", job.dir())?
            .with("ranks", answers)?
            .with("missing", replies.missing)?
            .with("warnings", replies.warnings)
    }
}

/// A lone operand is the name, unless it looks like a path or is a control directory.
fn operands(dir: Option<PathBuf>, name: Option<String>) -> (Option<PathBuf>, String) {
    let is_name = |text: &&str| !text.contains('/') && !Path::new(text).join(INBOX).is_dir();
    match (dir.as_deref().and_then(Path::to_str).filter(is_name), name) {
        (Some(lone), None) => (None, lone.to_owned()),
        (_, name) => (dir, name.unwrap_or_default()),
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
        let mut source = inspect::take_saved(job, name)?;
        self.output
            .write(|file| io::copy(&mut source, file).map_err(|it| self.output.failure(&it)))?;
        Ok(self.path.display().to_string())
    }
}
