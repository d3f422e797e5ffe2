//! Processes that run stock PyTorch with `KINETO_USE_DAEMON=1`.
//!
//! They poll a datagram socket, and we answer only with work: after one late answer, Kineto would
//! read every later one a poll late.

mod config;
mod datagram;
mod pending;
mod socket;
mod trace_dir;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use dyn_prof_client::Absent;
use dyn_prof_client::capture::CaptureStatus;
use dyn_prof_os::host;
use dyn_prof_os::procfs;
use dyn_prof_protocol::id::Id;
use dyn_prof_protocol::receipt::Receipt;
use dyn_prof_protocol::status::State;
use parking_lot::Mutex;
use rustix::net::SocketAddrUnix;

use self::config::Config;
pub use self::config::check as check_config;
use self::datagram::Poll;
pub use self::datagram::fuzz;
use self::pending::PendingTrace;
use self::socket::{Sender, Socket};
use super::caller::Caller;
use super::dyno::TraceRequest;
use super::requests::Entry;
use super::select::{Candidate, Kind};
use super::{Daemon, log, user};

/// Twelve polls. A forked child can keep a dead process's socket open.
const POLL_TIMEOUT: Duration = Duration::from_secs(60);
/// So that one user cannot fill the table, or the log.
const CLIENTS_PER_USER: usize = 1024;

#[derive(Debug)]
pub struct KinetoServer {
    socket: Socket,
    clients: Mutex<HashMap<SocketAddrUnix, Client>>,
}

#[derive(Debug)]
struct Client {
    sender: Sender,
    poll: Poll,
    polled: Instant,
    trace: Option<PendingTrace>,
}

/// A client, as it was at one moment.
#[derive(Debug, Clone)]
pub struct Process {
    kineto: Arc<KinetoServer>,
    address: SocketAddrUnix,
    sender: Sender,
    poll: Poll,
    pub state: State,
    pub has_request: bool,
}

impl Client {
    fn is_alive(&self, address: &SocketAddrUnix) -> bool {
        self.polled.elapsed() < POLL_TIMEOUT && !socket::is_abandoned(address)
    }
}

impl KinetoServer {
    pub fn start() -> Result<Arc<Self>, String> {
        let kineto = Arc::new(Self { socket: Socket::bind()?, clients: Mutex::default() });
        let own = kineto.clone();
        host::spawn("dyn-prof-kineto", move || own.listen()).map_err(|error| error.to_string())?;
        Ok(kineto)
    }

    fn listen(&self) {
        let mut buffer = [0; 1024];
        loop {
            if let Some((length, address, sender)) = self.socket.receive(&mut buffer)
                && let Some(poll) = Poll::parse(&buffer[..length])
            {
                self.take(address, sender, poll);
            }
        }
    }

    fn take(&self, address: SocketAddrUnix, sender: Sender, poll: Poll) {
        let (mut clients, polled) = (self.clients.lock(), Instant::now());
        let Some(client) = clients.get_mut(&address).filter(|it| it.sender.user == sender.user)
        else {
            clients.retain(|_, client| client.polled.elapsed() < POLL_TIMEOUT);
            if clients.values().filter(|it| it.sender.user == sender.user).count()
                < CLIENTS_PER_USER
            {
                let pid = poll.lineage[0];
                clients.insert(address.clone(), Client { sender, poll, polled, trace: None });
                drop(clients);
                if !self.socket.may_answer(&address) {
                    log(format!(
                        "warning: pid {pid} cannot be traced; spell its KINETO_IPC_SOCKET_DIR exactly as the daemon's"
                    ));
                }
            }
            return;
        };
        (client.poll, client.polled) = (poll, polled);
        if let Some(trace) = &mut client.trace
            && let Some(config) = trace.polled(client.poll.is_free, now_ms())
            && self.socket.send(&datagram::reply(&config), &address)
        {
            trace.delivered_ms = Some(now_ms());
        }
    }

    /// The live processes that `caller` reaches, and that an answer would not abort.
    pub fn processes(self: &Arc<Self>, caller: Caller) -> Vec<Process> {
        let mut clients = self.clients.lock();
        clients.retain(|address, client| client.is_alive(address));
        let usable = clients.iter().filter(|(address, client)| {
            caller.reaches(client.sender.user) && self.socket.may_answer(address)
        });
        let process = |(address, client): (&SocketAddrUnix, &Client)| Process {
            kineto: self.clone(),
            address: address.clone(),
            sender: client.sender,
            poll: client.poll.clone(),
            state: match (client.poll.is_free, &client.trace) {
                (false, _) => State::Running,
                (true, Some(_)) => State::Ready,
                (true, None) => State::Idle,
            },
            has_request: client.trace.is_some(),
        };
        usable.map(process).collect()
    }
}

impl Process {
    pub fn candidate(&self) -> Candidate {
        Candidate {
            lineage: self.poll.lineage.clone(),
            user: self.sender.user,
            job_id: self.poll.job_id,
            kind: if procfs::is_launcher(self.sender.pid) { Kind::Launcher } else { Kind::Kineto },
        }
    }

    /// As its launcher gave it, else 0.
    pub fn rank(&self) -> u32 {
        let names = ["RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID"];
        names
            .iter()
            .find_map(|name| procfs::variable(self.sender.pid, name)?.parse().ok())
            .unwrap_or(0)
    }

    /// Has `wanted` wait for its next poll, and follows it to its outcome.
    pub fn ask(&self, daemon: &Daemon, id: &Id, wanted: &TraceRequest) -> Result<(), String> {
        let (pid, user) = (self.poll.lineage[0], self.sender.user);
        let config = Config::new(id, wanted, pid, &trace_dir::of(self.sender.pid))?;
        let mut receipt = Receipt::new(id.clone(), &wanted.spec, self.rank());
        (receipt.pid, receipt.backend) = (pid, Some("kineto".into()));
        receipt.warnings.extend(config.warnings.clone());

        let (entry, outputs) = (daemon.requests.open(id, user)?, daemon.outputs.clone());
        let (process, wanted) = (self.clone(), wanted.clone());
        let work = user::start(user, move |report| {
            let allowed = wanted.output_dir().map_or(Ok(()), |dir| outputs.check(dir, None));
            let allowed = allowed.and_then(|()| process.check_takes_path(&config));
            let trace = PendingTrace::new(config, wanted.spec.request.duration_ms, now_ms());
            match allowed.and_then(|()| process.enqueue(trace.clone())) {
                Err(error) => report(Err(error)),
                Ok(warnings) => {
                    receipt.warnings.extend(warnings);
                    entry.update(&still_pending(&receipt, "yet to poll for the request"));
                    report(Ok(()));
                    process.follow(trace, receipt, &entry);
                }
            }
        });
        work?.wait(user::TIMEOUT)
    }

    fn check_takes_path(&self, config: &Config) -> Result<(), String> {
        match &config.outside {
            Some(dir) if !trace_dir::writes_anywhere(self.sender.pid) => Err(format!(
                "its Kineto writes only under {dir}; choose a path there, or start it with KINETO_ONDEMAND_TRACE_DIR"
            )),
            _ => Ok(()),
        }
    }

    fn enqueue(&self, trace: PendingTrace) -> Result<Vec<String>, String> {
        let warnings = pending::prepare_path(&trace.config).map_err(|error| {
            format!(
                "cannot write {}: {error}; choose another path",
                trace.config.promised.display()
            )
        })?;
        match self.kineto.clients.lock().get_mut(&self.address) {
            Some(Client { trace: slot @ None, .. }) => *slot = Some(trace),
            _ => return Err("it has just ended, or taken another request; ask again".into()),
        }
        Ok(warnings)
    }

    fn follow(&self, mut trace: PendingTrace, mut receipt: Receipt, entry: &Entry) {
        loop {
            std::thread::sleep(pending::TICK);
            // The file is looked for last, so a process that wrote it and ended has succeeded.
            let is_alive = self.kineto.clients.lock().get(&self.address).is_some_and(|client| {
                client.trace.iter().for_each(|latest| trace.clone_from(latest));
                client.is_alive(&self.address)
            });
            if let Some(bytes) = pending::collect(&trace.config) {
                (receipt.files, receipt.bytes) = (vec![trace.config.promised.clone()], Some(bytes));
                break;
            }
            if let Some((outcome, reason)) = trace.lost(is_alive, now_ms()) {
                receipt.downgrade(outcome, reason);
                break;
            }
            if trace.delivered_ms.is_some() {
                entry.update(&still_pending(&receipt, "Kineto has the request"));
            }
        }
        if trace.delivered_ms.is_some_and(|ms| trace.config.is_late(ms)) {
            receipt
                .warnings
                .push("it polled too late for the start time, and started when it could".into());
        }
        if let Some(client) = self.kineto.clients.lock().get_mut(&self.address) {
            client.trace = None;
        }
        entry.close(&CaptureStatus { receipts: vec![receipt], ..CaptureStatus::default() });
    }
}

fn still_pending(receipt: &Receipt, activity: &str) -> CaptureStatus {
    let Receipt { rank, pid, .. } = *receipt;
    let absent = Absent { rank, host: receipt.host.clone(), pid, reason: activity.into() };
    CaptureStatus { pending: vec![absent], ..CaptureStatus::default() }
}

fn now_ms() -> u64 {
    host::wall_time().as_millis() as u64
}
