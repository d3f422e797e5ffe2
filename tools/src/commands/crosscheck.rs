//! `dyn-prof crosscheck`.

use std::path::{self, PathBuf};

use clap::{Args, ValueHint};
use dyn_prof_client::{Failure, Result};
use dyn_prof_transport::Address;
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::capture::{self, WaitFlags};
use super::{Context, Runnable};
use crate::answer::Answer;
use crate::flags::{JobChoice, RequestFlags, Switch, given};
use crate::view;

const EXAMPLES: &str = "\
Examples:
  dyn-prof crosscheck                                  Every operator of one step, on the CPU
  dyn-prof crosscheck --active 100 --sample 0.01 --allow '*mm,mylib'
  dyn-prof crosscheck --reference trusted:9779 --certs-dir /etc/dyn-prof

It exits with 1 on any mismatch. `dyn-prof replay` runs a saved one again.";

/// Check each operator's result against a rerun in float64
#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub struct Crosscheck {
    #[command(flatten)]
    job: JobChoice,
    #[command(flatten)]
    wait: WaitFlags,
    #[command(flatten)]
    section: CheckFlags,
    #[command(flatten)]
    request: RequestFlags,
}

impl Runnable for Crosscheck {
    const EMPTY_JSON: &str = capture::EMPTY_JSON;

    fn run(self, _: &Context) -> Result<Answer> {
        let parsed = self.request.read(self.section.keys()?)?;
        if let Some(reference) = &parsed.request.crosscheck.reference {
            Address::parse(reference)
                .map_err(|why| Failure::bad_input(format!("reference: {why}")))?;
        }
        capture::run(&self.job.one()?, parsed, &self.wait, view::checks::describe)
    }
}

/// The keys of the section `crosscheck`.
#[derive(Debug, Args, Serialize)]
#[command(next_help_heading = "The check")]
struct CheckFlags {
    /// Check only these operators: names or globs [default: all]
    #[arg(long, value_name = "OPS", value_delimiter = ',')]
    allow: Option<Vec<String>>,
    /// Never check these
    #[arg(long, value_name = "OPS", value_delimiter = ',')]
    deny: Option<Vec<String>>,
    /// The share of each operator's calls to check [default: 1]
    #[arg(long, value_name = "SHARE")]
    sample: Option<String>,
    /// Which calls to save: off, auto (those that fail), list or all [default: auto]
    #[arg(long, value_name = "MODE")]
    dump_mode: Option<String>,
    /// The operators to save; it implies --dump-mode list
    #[arg(long, value_name = "OPS", value_delimiter = ',')]
    dump_list: Option<Vec<String>>,
    /// The host:port or the directory of a `dyn-prof reference` [default: each rank's own CPU]
    #[arg(long, value_name = "ADDR", value_hint = ValueHint::Other)]
    reference: Option<PathBuf>,
    /// The certificates for a reference that has TLS, as the job's hosts see them
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    certs_dir: Option<PathBuf>,
    /// Run compiled code eagerly, to check its operators; this can change the job's numbers
    #[arg(long, switch = true)]
    force_eager: Option<bool>,
}

impl CheckFlags {
    fn keys(self) -> Result<Map<String, Value>> {
        // The job would start a relative path at its own working directory.
        let absolute = |path: PathBuf| path::absolute(&path).unwrap_or(path);
        let reference = self.reference.map(|it| {
            if it.is_dir() || it.to_string_lossy().contains('/') { absolute(it) } else { it }
        });
        let flags = Self { reference, certs_dir: self.certs_dir.map(absolute), ..self };
        let section = given(serde_json::to_value(flags)?);
        Ok(given(json!({"task": "crosscheck", "crosscheck": section})))
    }
}
