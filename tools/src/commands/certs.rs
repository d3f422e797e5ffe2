//! `dyn-prof certs`.

use std::path::PathBuf;

use clap::{Args, ValueHint};
use dyn_prof_monitor::host;

use crate::answer::Answer;
use crate::failure::Result;
use crate::flags::hosts::{self, HostList};
use crate::tls;
use crate::view::Page;

const EXAMPLES: &str = "\
Examples:
  dyn-prof certs certs --hosts n[01-16]    A set for the daemons on sixteen hosts";

/// Make certificates for mutual TLS with the daemon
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

impl Certs {
    pub fn run(self) -> Result<Answer> {
        let mut names = match self.hosts {
            Some(hosts) => hosts.into_iter().map(|address| address.host).collect(),
            None => vec![host::name().to_owned()],
        };
        names.extend(["localhost", "127.0.0.1", "::1"].map(String::from));
        let files = tls::issue(&self.dir, &names, self.days)?;

        let mut page =
            Page::of_line(format!("wrote {}, valid for {} days", self.dir.display(), self.days));
        page.line("for each daemon: ca.crt, server.crt, server.key");
        page.line("for whoever may profile every job: ca.crt, client.crt, client.key");
        Answer::new(page).with("files", files)
    }
}
