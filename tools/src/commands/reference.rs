//! `dyn-prof reference`.

use std::path::PathBuf;

use clap::{Args, ValueHint, value_parser};
use dyn_prof_client::{Failure, Result};
use dyn_prof_transport::{Address, Listener, Server, ServerOptions};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::{Context, Runnable};
use crate::answer::Answer;
use crate::engine::Setup;
use crate::view::Page;

const EXAMPLES: &str = "\
Examples:
  dyn-prof reference                                           For jobs on this host
  dyn-prof reference --listen 0.0.0.0:9779 --certs-dir certs   For the network, with mutual TLS
  dyn-prof reference --listen /mnt/calls --import my_ops       Through a shared directory

It needs the Python package and torch, and serves until SIGINT or SIGTERM.";

/// Rerun the operator calls that jobs send with --reference
#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub struct Reference {
    /// HOST:PORT, where port 0 takes a free one, or a shared directory
    #[arg(long, value_name = "ADDR|DIR", default_value = "127.0.0.1:9779", value_parser = Address::parse)]
    listen: Address,
    /// Demand mutual TLS, with ca.crt, server.crt, server.key and any ca.crl from here
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    certs_dir: Option<PathBuf>,
    /// The torch device to rerun them on
    #[arg(long, default_value = "cpu")]
    device: String,
    /// A Python module that registers custom operators; repeatable
    #[arg(long = "import", value_name = "MODULE")]
    imports: Vec<String>,
    /// How many calls are checked at once
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = value_parser!(u16).range(1..=1024))]
    workers: u16,
    /// The largest call, in MiB
    #[arg(long, value_name = "MB", default_value_t = 512, value_parser = value_parser!(u16).range(1..))]
    max_frame_mb: u16,
    /// The most that a call's outputs may take, in MiB
    #[arg(long, value_name = "MB", default_value_t = 2048, value_parser = value_parser!(u32).range(1..))]
    max_output_mb: u32,
}

impl Runnable for Reference {
    const EMPTY_JSON: &str = r#"{"address": null, "error": null}"#;

    fn run(self, context: &Context) -> Result<Answer> {
        let engine = context.engine()?;
        // Before the engine, which takes seconds to load.
        let listener =
            Listener::bind(&self.listen, self.certs_dir.as_deref()).map_err(Failure::bad_input)?;
        let address = listener.address().to_string();
        let setup = Setup {
            device: self.device,
            imports: self.imports,
            max_output_bytes: u64::from(self.max_output_mb) << 20,
        };
        let checker = engine.start(&setup).map_err(Failure::bad_input)?;

        let mut signals = Signals::new([SIGINT, SIGTERM]).map_err(Failure::bad_answer)?;
        let options = ServerOptions {
            workers: self.workers.into(),
            max_frame_bytes: usize::from(self.max_frame_mb) << 20,
        };
        let server = Server::start(listener, options, move |call| checker.check(call), log)
            .map_err(|error| {
                Failure::bad_answer(format!("cannot start a thread: {error}; lower --workers"))
            })?;
        let security = if self.certs_dir.is_some() { ", with mutual TLS" } else { "" };
        log(format!("serving a reference on {address}{security}"));

        signals.forever().next();
        drop(server);
        log("stopped".into());
        Answer::default().with("address", address)
    }
}

fn log(line: String) {
    Page::of_line(line).print_aside();
}
