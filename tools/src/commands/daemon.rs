//! `dyn-prof daemon`.

use std::net::IpAddr;
use std::path::PathBuf;

use clap::{Args, ValueHint};
use dyn_prof_client::{Failure, Result, rpc};
use dyn_prof_transport::tls;

use super::{Context, Runnable};
use crate::answer::Answer;
use crate::daemon::{self, Settings};

const EXAMPLES: &str = "\
Examples:
  dyn-prof daemon                                       For callers on this host
  dyn-prof daemon --bind :: --certs-dir /etc/dyn-prof   For the network, with mutual TLS
  dyn-prof daemon --dir /mnt/prof --metrics-port 9778   Beside a container, with /metrics

It also serves unmodified PyTorch that runs with KINETO_USE_DAEMON=1. If the jobs set \
KINETO_IPC_SOCKET_DIR, set it here to the same text.";

/// Serve dynolog's and msmonitor's `dyno`, --hosts and Prometheus on this host
#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub struct Daemon {
    /// The port of the RPC; 0 takes a free one
    #[arg(long, default_value_t = rpc::PORT)]
    port: u16,
    /// The address to listen on [default: 127.0.0.1 and ::1]
    #[arg(long, value_name = "ADDRESS")]
    bind: Option<IpAddr>,
    /// Demand mutual TLS, with ca.crt, server.crt, server.key and any ca.crl from here
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    certs_dir: Option<PathBuf>,
    /// Let anyone who can reach --bind see and profile every job
    #[arg(long, conflicts_with = "certs_dir")]
    insecure: bool,
    /// A control directory, or a parent of some, for jobs in containers; repeatable
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    dir: Vec<PathBuf>,
    /// Let callers have results written under here; repeatable [default: the temporary directory]
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    allow_output: Vec<PathBuf>,
    /// Serve /metrics on this port; 0 takes a free one
    #[arg(long, value_name = "PORT")]
    metrics_port: Option<u16>,
    /// Let this user read every job's metrics on loopback
    #[arg(long, value_name = "UID", requires = "metrics_port")]
    metrics_user: Option<u32>,
    /// Accepted for dynolog's sake: Kineto is always served
    #[arg(long, alias = "enable_ipc_monitor", hide = true)]
    enable_ipc_monitor: bool,
}

impl Runnable for Daemon {
    fn run(self, _: &Context) -> Result<Answer> {
        // msmonitor's word for plain TCP.
        let certs_dir = self.certs_dir.filter(|dir| dir.as_os_str() != "NO_CERTS");
        if let Some(address) = self.bind.filter(|it| !it.to_canonical().is_loopback())
            && certs_dir.is_none()
            && !self.insecure
        {
            return Err(Failure::bad_input(format!(
                "--bind {address} opens every job to the network; add --certs-dir (see `dyn-prof certs`), or --insecure"
            )));
        }
        daemon::serve(Settings {
            bind: self.bind,
            port: self.port,
            metrics_port: self.metrics_port,
            metrics_user: self.metrics_user,
            tls: certs_dir.as_deref().map(tls::Server::load).transpose()?,
            dirs: absolute(&self.dir)?,
            output_roots: absolute(&self.allow_output)?,
        })?;
        Ok(Answer::default())
    }
}

fn absolute(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let paths: std::io::Result<_> = paths.iter().map(std::path::absolute).collect();
    paths.map_err(|error| Failure::bad_input(format!("{error}; give absolute paths")))
}
