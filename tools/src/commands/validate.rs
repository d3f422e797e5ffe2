//! `dyn-prof validate`.

use std::path::PathBuf;

use clap::{Args, ValueHint};
use dyn_prof_client::{Failure, Result, words};
use dyn_prof_monitor::control::{CONFIG, RULES};
use dyn_prof_protocol::request::{
    ParsedRequest, RecorderLevel, Request, Start, holds_rules, parse_rules,
};
use dyn_prof_protocol::text::counted;
use serde::Serialize;

use super::{Context, Runnable};
use crate::answer::Answer;
use crate::flags::read_request_file;
use crate::view::Page;

const EXAMPLES: &str = "\
Examples:
  dyn-prof validate run/prof/profiler_config.json
  dyn-prof validate draft.json --json    The request, with its defaults filled in";

/// Check a request file, and say what it asks for
#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub struct Validate {
    /// A file such as profiler_config.json, or rules.json
    #[arg(value_hint = ValueHint::FilePath)]
    file: PathBuf,
}

#[derive(Serialize)]
struct ShownRequest<'a> {
    #[serde(flatten)]
    request: &'a Request,
    ranks: Option<&'a [u32]>,
}

impl Runnable for Validate {
    const EMPTY_JSON: &str = r#"{"valid": false, "request": null, "warnings": [], "error": null}"#;

    fn run(self, _: &Context) -> Result<Answer> {
        let file = read_request_file(&self.file)?;
        let name = self.file.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        // A job goes by the name. A draft may have any.
        if name.ends_with(RULES) || name != CONFIG && holds_rules(&file.content) {
            return self.check_rules(&file.content);
        }
        let ParsedRequest { request, warnings } =
            file.parse(&self.file).map_err(Failure::bad_input)?;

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

impl Validate {
    fn check_rules(&self, content: &[u8]) -> Result<Answer> {
        let path = self.file.display();
        let rules = parse_rules(content);
        let rules = rules.map_err(|error| Failure::bad_input(format!("{path}: {error}")))?;
        let recorder = match rules.recorder {
            RecorderLevel::Full => "",
            RecorderLevel::Steps => "; the recorder keeps no stacks",
            RecorderLevel::Off => "; the recorder is off",
        };
        let mut page = Page::of_line(format!(
            "{path} is valid: {}, {}{recorder}",
            counted(rules.triggers.len(), "trigger"),
            counted(rules.watchpoints.len(), "watchpoint")
        ));
        if !self.file.ends_with(RULES) {
            page.line(format!("a job reads it only under the name {RULES}"));
        }
        page.warnings(&rules.warnings);
        Answer::new(page)
            .with("valid", true)?
            .with("triggers", rules.triggers)?
            .with("watchpoints", rules.watchpoints)?
            .with("recorder", rules.recorder)?
            .with("warnings", rules.warnings)
    }
}
