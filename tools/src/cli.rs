//! The command line as a whole.

use std::ffi::{OsStr, OsString};

use clap::error::ErrorKind;
use clap::{CommandFactory, FromArgMatches, Parser};
use dyn_prof_client::Result;

use crate::answer::{Answer, Format};
use crate::commands::{self, Command, Context};
use crate::engine::Engine;
use crate::view::Page;

const NAME: &str = "dyn-prof";

const EXAMPLES: &str = "\
Examples:
  dyn-prof status                      Show your jobs on this host
  dyn-prof view run/prof               Show the whole run on a page
  dyn-prof explain run/prof            Say why a job was slow, hung or died
  dyn-prof profile --active 3          Record three steps on every rank
  dyn-prof profile run/prof --duration 5s --rank-list 0

A job joins with dyn_prof.init(DIR), and calls dyn_prof.step() after each step.

Exit status: 0 fine; 1 it ran and the answer is bad; 2 bad usage or input.";

/// Look inside a running training job without restarting it
#[derive(Debug, Parser)]
#[command(name = NAME, bin_name = NAME, version, after_help = EXAMPLES, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Print one JSON document on stdout, on failure too
    #[arg(long, global = true, overrides_with = "json", display_order = 900)]
    json: bool,
}

/// One run's arguments, which need not parse.
#[derive(Debug)]
pub struct Invocation(Vec<OsString>);

impl Invocation {
    pub fn new(args: impl IntoIterator<Item = OsString>) -> Self {
        Self(args.into_iter().collect())
    }

    /// Does what the arguments ask.
    pub fn answer(&self, engine: Option<&dyn Engine>) -> Answer {
        let parsed =
            grouped().try_get_matches_from(&self.0).and_then(|it| Cli::from_arg_matches(&it));
        let answer = match parsed {
            Ok(cli) => cli.command.run(&Context { as_text: !cli.json, engine, cli: Cli::command }),
            Err(error) => answer_unparsed(error),
        };
        answer.unwrap_or_else(Answer::from)
    }

    /// Found without the parser, since its errors are printed in this format too.
    pub fn format(&self) -> Format {
        if !self.own_words().any(|word| word == "--json") {
            return Format::Text;
        }
        let command =
            self.own_words().filter_map(OsStr::to_str).find(|word| !word.starts_with('-'));
        Format::Json { empty_json: commands::empty_json(command.unwrap_or_default()) }
    }

    fn own_words(&self) -> impl Iterator<Item = &OsStr> {
        self.0.iter().skip(1).map(OsString::as_os_str).take_while(|word| *word != "--")
    }
}

/// The command line, with the commands under headings in its help. Clap has only one list.
fn grouped() -> clap::Command {
    let cli = Cli::command();
    let mut groups = String::new();
    for (heading, names) in commands::GROUPS {
        groups += &format!("{heading}:\n");
        for name in *names {
            let about = cli.find_subcommand(name).and_then(clap::Command::get_about);
            groups +=
                &format!("  {name:<13}{}\n", about.map(ToString::to_string).unwrap_or_default());
        }
        groups.push('\n');
    }
    cli.help_template(format!(
        "{{about}}\n\nUsage: {{usage}}\n\n{groups}Options:\n{{options}}{{after-help}}"
    ))
}

/// The parser reports a call for help or for the version as an error.
fn answer_unparsed(error: clap::Error) -> Result<Answer> {
    let text = error.to_string();
    let answer = Answer::new(Page::of_lines(&text));
    match error.kind() {
        ErrorKind::DisplayHelp => answer.with("help", text),
        ErrorKind::DisplayVersion => answer.with("version", env!("CARGO_PKG_VERSION")),
        _ => Ok(error.into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn format_of(line: &str) -> Format {
        Invocation::new(line.split(' ').map(OsString::from)).format()
    }

    #[test]
    fn the_flags_of_all_commands_fit_together() {
        Cli::command().debug_assert();
    }

    #[test]
    fn every_commands_json_is_an_object() {
        for command in Cli::command().get_subcommands() {
            assert!(commands::empty_json(command.get_name()).is_object(), "{command}");
        }
    }

    #[test]
    fn json_is_found_on_either_side_of_the_command_but_not_among_operands() {
        let json = Format::Json { empty_json: commands::empty_json("status") };
        assert_eq!(format_of("dyn-prof --json status"), json);
        assert_eq!(format_of("dyn-prof status --no-such-flag --json"), json);
        assert_eq!(format_of("dyn-prof validate -- --json"), Format::Text);
    }

    #[test]
    fn every_example_in_the_help_parses() {
        let root = Cli::command();
        let helps = root.get_subcommands().chain([&root]).map(|it| it.get_after_help().unwrap());
        for help in helps.map(ToString::to_string) {
            let examples: Vec<_> =
                help.lines().filter(|it| it.starts_with("  dyn-prof ")).collect();
            assert!(!examples.is_empty(), "{help}");
            for example in examples {
                let typed = example.trim().split("  ").next().unwrap().split(" > ").next().unwrap();
                Cli::try_parse_from(typed.split(' ')).unwrap_or_else(|it| panic!("{typed}: {it}"));
            }
        }
    }
}
