//! The daemon: a host's door for dynolog's clients, `--hosts` and Prometheus.
//!
//! ```text
//! listen → caller → calls → dyno → select ─┬→ jobs: the inbox, as the job's user ─┬→ ledger
//!              └──→ metrics                └→ kineto: the reply to a poll ────────┘
//! ```
//!
//! It keeps nothing that a job needs. Jobs are found anew for each call, Kineto's processes make
//! themselves known again, and the ledger only repeats what receipts and files say.

mod caller;
mod calls;
mod dyno;
mod jobs;
mod kineto;
mod ledger;
mod listen;
mod metrics;
mod outputs;
mod procfs;
mod select;
mod survey;
mod user;

use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;

use dyn_prof_os::host;
use dyn_prof_transport::tls;

use self::jobs::Finder;
use self::kineto::Fabric;
use self::ledger::Ledger;
use self::listen::Door;
use self::outputs::Outputs;
use crate::failure::Result;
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
    fabric: Option<Arc<Fabric>>,
    ledger: Ledger,
    outputs: Outputs,
    metrics_user: Option<u32>,
}

/// Serves until SIGTERM or SIGINT.
pub fn serve(settings: Settings) -> Result<()> {
    let endings = block_endings();
    let open = |port, flag| Door::open(settings.bind, port, flag, settings.tls.clone());
    let rpc = open(settings.port, "--port")?;
    let metrics = settings.metrics_port.map(|port| open(port, "--metrics-port")).transpose()?;
    let fabric = Fabric::start().inspect_err(|error| {
        log(format!("warning: {error}; only jobs that call dyn_prof.init can be traced"));
    });
    let daemon = Arc::new(Daemon {
        finder: Finder::new(settings.dirs),
        fabric: fabric.ok(),
        ledger: Ledger::default(),
        outputs: Outputs::new(settings.output_roots),
        metrics_user: settings.metrics_user,
    });
    if let Some(door) = metrics {
        door.serve(
            "metrics",
            &daemon,
            listen::Protocol { read: metrics::read, reply: metrics::reply },
        )?;
    }
    rpc.serve("RPC", &daemon, listen::Protocol { read: calls::read, reply: calls::reply })?;

    // SAFETY: both pointers are to live values.
    unsafe { libc::sigwait(&endings, &mut 0) };
    log(format!("stopping on {}; captures in dyn_prof jobs go on", host::name()));
    Ok(())
}

/// Keeps the signals that end us for `sigwait`. A container's first process has no default for them.
fn block_endings() -> libc::sigset_t {
    // SAFETY: all zeros is a valid set, and each call gets a pointer to that live set.
    unsafe {
        let mut endings = std::mem::zeroed();
        libc::sigaddset(&mut endings, libc::SIGTERM);
        libc::sigaddset(&mut endings, libc::SIGINT);
        libc::pthread_sigmask(libc::SIG_BLOCK, &endings, std::ptr::null_mut());
        endings
    }
}

/// Writes one line on stderr, where the service manager adds the time.
fn log(text: impl AsRef<str>) {
    Page::of_line(text).print_aside();
}

/// The parsers of outside bytes, for the fuzzer. Each panics if it finds a promise broken.
pub mod fuzzing {
    pub use super::dyno::fuzz as rpc;
    pub use super::kineto::fuzz as datagram;
}
