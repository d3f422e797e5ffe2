//! `dyn-prof completions`.

use clap::Args;
use clap_complete::Shell;
use dyn_prof_client::Result;

use super::{Context, Runnable};
use crate::answer::Answer;
use crate::view::Page;

const EXAMPLES: &str = "\
Examples:
  dyn-prof completions bash > ~/.local/share/bash-completion/completions/dyn-prof
  dyn-prof completions zsh > ~/.zfunc/_dyn-prof
  dyn-prof completions fish > ~/.config/fish/completions/dyn-prof.fish";

/// Print a shell's completion script
#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub struct Completions {
    /// The shell that will read it
    shell: Shell,
}

impl Runnable for Completions {
    fn run(self, context: &Context) -> Result<Answer> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut (context.cli)(), "dyn-prof", &mut script);
        // clap_complete 4.6 spells our hyphen in two ways for bash, and then completes no flag.
        let script = String::from_utf8_lossy(&script).replace("dyn__subcmd__prof", "dyn__prof");
        Answer::new(Page::verbatim(&script)).with("script", script)
    }
}
