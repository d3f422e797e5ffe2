//! `dyn-prof certs`.

use std::fs::{DirBuilder, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use clap::{Args, ValueHint};
use dyn_prof_client::{Failure, Result};
use dyn_prof_os::host;
use dyn_prof_transport::tls;

use super::{Context, Runnable};
use crate::answer::Answer;
use crate::flags::hosts::{self, HostList};
use crate::view::Page;

const EXAMPLES: &str = "\
Examples:
  dyn-prof certs certs --hosts n[01-16]    A set for the daemons on sixteen hosts";

/// Make certificates for mutual TLS with the daemon or a reference
#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub struct Certs {
    /// Where to write them
    #[arg(value_hint = ValueHint::DirPath)]
    dir: PathBuf,
    /// The names or addresses that clients will use, besides loopback [default: this host's name]
    #[arg(long, value_name = "LIST", value_parser = hosts::parse)]
    hosts: Option<HostList>,
    /// How long they are valid
    #[arg(long, default_value_t = 365, value_parser = clap::value_parser!(u16).range(1..))]
    days: u16,
}

impl Runnable for Certs {
    const EMPTY_JSON: &str = r#"{"files": [], "error": null}"#;

    fn run(self, _: &Context) -> Result<Answer> {
        let mut names = match self.hosts {
            Some(hosts) => hosts.into_iter().map(|address| address.host).collect(),
            None => vec![host::name().to_owned()],
        };
        names.extend(["localhost", "127.0.0.1", "::1"].map(String::from));
        let files = issue(&self.dir, &names, self.days)?;

        let mut page =
            Page::of_line(format!("wrote {}, valid for {} days", self.dir.display(), self.days));
        page.line("for each daemon: ca.crt, server.crt, server.key");
        page.line("for whoever may profile every job: ca.crt, client.crt, client.key");
        Answer::new(page).with("files", files)
    }
}

/// Writes a new set into `dir`, where it replaces nothing.
fn issue(dir: &Path, hosts: &[String], days: u16) -> Result<Vec<PathBuf>> {
    let files = tls::issue(hosts, days).map_err(|error| {
        Failure::bad_input(format!("cannot make the certificates: {error}; check the host names"))
    })?;
    let paths: Vec<_> = files.iter().map(|(name, _)| dir.join(name)).collect();
    if let Some(taken) = paths.iter().find(|path| path.symlink_metadata().is_ok()) {
        return Err(Failure::bad_input(format!(
            "{} exists; name a new directory",
            taken.display()
        )));
    }
    write(dir, &files).map_err(|error| {
        Failure::bad_answer(format!(
            "cannot write in {}: {error}; name another directory",
            dir.display()
        ))
    })?;
    Ok(paths)
}

fn write(dir: &Path, files: &[(String, String)]) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
    files.iter().try_for_each(|(name, text)| {
        let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(dir.join(name));
        file?.write_all(text.as_bytes())
    })
}
