//! `dyn-prof view`.

use std::io::{self, Write};
use std::path::PathBuf;

use clap::{Args, ValueHint};
use dyn_prof_client::{Failure, Result};
use dyn_prof_os::host;
use serde_json::json;

use super::{Context, Runnable};
use crate::answer::Answer;
use crate::output::Output;
use crate::page::{self, Server, Site};
use crate::view::Page;

const EXAMPLES: &str = "\
Examples:
  dyn-prof view                            Your job on this host
  dyn-prof view run/prof --port 8765       Then, on your laptop: ssh -L 8765:localhost:8765 HOST
  dyn-prof view run/prof --html run.html   One file that works offline

It serves until Ctrl-C. The URL has a token, so give it only to those who may see the job.";

/// Show the whole run on a page, live or after its end
#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub struct View {
    /// The job's control directory, or copies of those of its hosts [default: found on this host]
    #[arg(value_name = "DIR", value_hint = ValueHint::DirPath)]
    dirs: Vec<PathBuf>,
    /// Write the page as one file, and serve nothing
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    html: Option<PathBuf>,
    /// Replace that file if it exists
    #[arg(long, requires = "html")]
    force: bool,
    /// The port on loopback [default: any that is free]
    #[arg(long, conflicts_with = "html")]
    port: Option<u16>,
    /// Also answer under this host name, which is that of a proxy; may be repeated
    #[arg(long, value_name = "NAME", conflicts_with = "html")]
    allow_host: Vec<String>,
}

impl Runnable for View {
    const EMPTY_JSON: &str = r#"{"url": null, "file": null, "error": null}"#;

    fn run(self, context: &Context) -> Result<Answer> {
        let site = Site::new(self.dirs)?;
        if let Some(path) = self.html {
            Output::new(&path, self.force)?.write_text(&page::of_job(&site)?)?;
            return Answer::new(Page::of_line(format!("wrote {}", path.display())))
                .with("file", path);
        }
        let server = Server::bind(site, self.port.unwrap_or(0), self.allow_host)?;
        let (url, port) = (server.url(), server.port());
        // On one line, since the output does not end.
        let line = json!({"url": url, "file": null, "error": null}).to_string();
        writeln!(io::stdout(), "{}", if context.as_text { url } else { line })
            .map_err(|error| Failure::bad_answer(format!("cannot write the URL: {error}")))?;
        if context.as_text {
            let tunnel = format!("ssh -L {port}:localhost:{port} {}", host::name());
            Page::of_line(format!("Ctrl-C ends this. From another machine, first run: {tunnel}"))
                .print_aside();
        }
        Err(Failure::bad_answer(format!("the page is no longer served: {}", server.run())))
    }
}
