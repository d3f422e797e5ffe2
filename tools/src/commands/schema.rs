//! `dyn-prof schema`.

use clap::Args;
use dyn_prof_client::Result;
use dyn_prof_protocol::request;

use super::{Context, Runnable};
use crate::answer::Answer;
use crate::view::Page;

const EXAMPLES: &str = "\
Examples:
  dyn-prof schema > schema.json    Then add \"$schema\": \"schema.json\" to a request file";

/// Print the JSON Schema of a request file, for editors
#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub struct Schema;

impl Runnable for Schema {
    fn run(self, _: &Context) -> Result<Answer> {
        let schema = request::schema();
        Answer::new(Page::of_lines(&format!("{schema:#}"))).with_fields(schema)
    }
}
