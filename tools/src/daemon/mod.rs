//! The daemon: it serves one host's jobs to dynolog's clients, `--hosts` and Prometheus.
//!
//! ```text
//! listen → caller → calls → dyno → select ─┬→ jobs: the inbox, as the job's user ─┬→ requests
//!              └──→ metrics → findings     └→ kineto: the reply to a poll ────────┘
//! ```
//!
//! It keeps nothing that a job needs. Jobs are found anew for each call, Kineto's processes make
//! themselves known again, and `requests` only repeats what receipts and files say.

mod caller;
mod calls;
mod dyno;
mod findings;
mod jobs;
mod kineto;
mod listen;
mod metrics;
mod outputs;
mod requests;
mod select;
mod targets;
mod user;

use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;

use dyn_prof_client::{Failure, Result};
use dyn_prof_os::host;
use dyn_prof_transport::tls;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use self::findings::Findings;
use self::jobs::Finder;
use self::kineto::KinetoServer;
use self::listen::Listener;
use self::outputs::Outputs;
use self::requests::Requests;
use crate::view::Page;

#[derive(Debug)]
pub struct Settings {
    /// `None` is loopback, in both families.
    pub bind: Option<IpAddr>,
    pub port: u16,
    pub metrics_port: Option<u16>,
    /// A local user who may read every job's metrics.
    pub metrics_user: Option<u32>,
    pub tls: Option<tls::Server>,
    pub dirs: Vec<PathBuf>,
    pub output_roots: Vec<PathBuf>,
}

/// What all connections share.
struct Daemon {
    finder: Finder,
    findings: Findings,
    kineto: Option<Arc<KinetoServer>>,
    requests: Requests,
    outputs: Outputs,
    metrics_user: Option<u32>,
}

/// Serves until SIGTERM or SIGINT.
pub fn serve(settings: Settings) -> Result<()> {
    // A container's first process has no default action for these.
    let mut signals = Signals::new([SIGINT, SIGTERM]).map_err(Failure::bad_answer)?;
    let open = |port, flag| Listener::open(settings.bind, port, flag, settings.tls.clone());
    let rpc = open(settings.port, "--port")?;
    let metrics = settings.metrics_port.map(|port| open(port, "--metrics-port")).transpose()?;
    let kineto = KinetoServer::start().inspect_err(|error| {
        log(format!("warning: {error}; only jobs that call dyn_prof.init can be traced"));
    });
    let daemon = Arc::new(Daemon {
        finder: Finder::new(settings.dirs),
        findings: Findings::default(),
        kineto: kineto.ok(),
        requests: Requests::default(),
        outputs: Outputs::new(settings.output_roots),
        metrics_user: settings.metrics_user,
    });
    if let Some(listener) = metrics {
        listener.serve(
            "metrics",
            &daemon,
            listen::Protocol { read: metrics::read, reply: metrics::reply },
        )?;
    }
    rpc.serve("RPC", &daemon, listen::Protocol { read: calls::read, reply: calls::reply })?;

    signals.forever().next();
    log(format!("stopping on {}; captures in dyn_prof jobs go on", host::name()));
    Ok(())
}

/// Writes one line on stderr, where the service manager adds the time.
fn log(text: impl AsRef<str>) {
    Page::of_line(text).print_aside();
}

/// The parsers of outside bytes, for the fuzzer. Each panics if it finds a promise broken.
pub mod fuzzing {
    use dyn_prof_client::rpc::{Call, frame};

    pub use super::kineto::fuzz as datagram;

    /// Takes `bytes` as a connection, and as a call, as far as the text that Kineto would get.
    pub fn rpc(bytes: &[u8]) {
        let body = frame::read(&mut &*bytes, bytes.len()).unwrap_or_else(|_| bytes.to_vec());
        if let Ok(Call::SetKinetOnDemandRequest(call)) = Call::parse(&body)
            && let Ok(wanted) = super::dyno::read(&call, 0)
        {
            super::kineto::check_config(&wanted);
        }
    }
}
