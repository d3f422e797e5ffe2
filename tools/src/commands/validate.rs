//! `dyn-prof validate`.

use std::path::PathBuf;

use clap::{Args, ValueHint};
use dyn_prof_monitor::request::{Reading, Request, Start};
use serde::Serialize;

use crate::answer::Answer;
use crate::failure::{Failure, Result};
use crate::flags::read_request_file;
use crate::view::{Page, words};

const EXAMPLES: &str = "\
Examples:
  dyn-prof validate run/prof/profiler_config.json
  dyn-prof validate draft.json --json    The request, with its defaults filled in";

/// Check a request file, and say what it asks for
#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub struct Validate {
    /// A file such as profiler_config.json
    #[arg(value_hint = ValueHint::FilePath)]
    file: PathBuf,
}

#[derive(Serialize)]
struct ShownRequest<'a> {
    #[serde(flatten)]
    request: &'a Request,
    ranks: Option<&'a [u32]>,
}

impl Validate {
    pub fn run(self) -> Result<Answer> {
        let Reading { request, warnings } =
            read_request_file(&self.file)?.parse(&self.file).map_err(Failure::bad_input)?;

        let meaning = words::request(&request);
        let mut page = Page::of_line(format!("{} is valid: {meaning}", self.file.display()));
        page.warnings(&warnings);
        let shown = ShownRequest { request: &request, ranks: request.ranks() };
        Answer::new(page)
            .with("valid", true)?
            .with("request", (request.start_step != Start::Off).then_some(shown))?
            .with("warnings", warnings)
    }
}
