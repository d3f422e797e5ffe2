//! A job whose calls say who they are, and a reference that answers with that and their length.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use dyn_prof_transport::{Address, Client, ClientOptions, Dropped, Timeouts};
use dyn_prof_transport::{Listener, Server, ServerOptions, tls};
use parking_lot::Mutex;
use tempfile::TempDir;

pub const MAX_FRAME: usize = 10 << 20;
/// The size of a call that the checker panics on.
pub const PANICS: usize = 99_999;
const LONG: Duration = Duration::from_secs(60);
pub const BRIEF: Duration = Duration::from_millis(400);
/// Never runs out, however loaded the machine is.
pub const ENDLESS: Timeouts =
    Timeouts { absence: LONG, verdict: LONG, holding: LONG, closing: LONG };

pub fn until(mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < LONG, "it never came about");
        std::thread::sleep(Duration::from_millis(2));
    }
}

pub fn loopback() -> Address {
    Address::parse("127.0.0.1:0").unwrap()
}

pub fn certificates() -> TempDir {
    let dir = tempfile::tempdir().unwrap();
    for (name, text) in tls::issue(&["127.0.0.1".into()], 1).unwrap() {
        std::fs::write(dir.path().join(name), text).unwrap();
    }
    dir
}

fn call(tag: u64, size: usize) -> Vec<u8> {
    let mut call = vec![tag as u8; size];
    if let Some(start) = call.first_chunk_mut() {
        *start = tag.to_le_bytes();
    }
    call
}

pub fn tag_of(call: &[u8]) -> u64 {
    call.first_chunk().map_or(0, |it| u64::from_le_bytes(*it))
}

fn verdict(call: &[u8]) -> Vec<u8> {
    format!("{} {} {:?}", tag_of(call), call.len(), call.last()).into()
}

pub struct Reference {
    pub address: Address,
    server: Server,
    log: Arc<Mutex<Vec<String>>>,
}

impl Reference {
    pub fn start(address: &Address, certs_dir: Option<&Path>) -> Self {
        Self::watched(address, certs_dir, |call| assert_ne!(call.len(), PANICS))
    }

    /// `watch` sees each call before it is checked.
    pub fn watched(
        address: &Address,
        certs_dir: Option<&Path>,
        watch: impl Fn(&[u8]) + Send + Sync + 'static,
    ) -> Self {
        let listener = Listener::bind(address, certs_dir).unwrap();
        let (address, log) = (listener.address().clone(), Arc::new(Mutex::new(Vec::new())));
        let options = ServerOptions { workers: 3, max_frame_bytes: MAX_FRAME };
        let check = move |call: &[u8]| {
            watch(call);
            verdict(call)
        };
        let lines = log.clone();
        let server = Server::start(listener, options, check, move |it| lines.lock().push(it));
        Self { address, server: server.unwrap(), log }
    }

    /// Returns its log.
    pub fn stop(self) -> Vec<String> {
        drop(self.server);
        self.log.lock().clone()
    }
}

type Outcome = (u64, Result<Vec<u8>, String>);

pub struct Job {
    client: Client,
    /// By tag.
    expected: Mutex<Vec<Vec<u8>>>,
    outcomes: Arc<Mutex<Vec<Outcome>>>,
    checked: Arc<AtomicU64>,
}

#[derive(Debug, Default)]
pub struct Outcomes {
    pub checked: Vec<u64>,
    pub dropped: Vec<(u64, String)>,
}

impl Outcomes {
    /// Whether some were dropped, and all of those for `reason`.
    pub fn all_dropped_for(&self, reason: Dropped) -> bool {
        !self.dropped.is_empty() && self.dropped.iter().all(|it| it.1 == reason.to_string())
    }
}

impl Job {
    pub fn start(address: &Address, rank: u32, certs_dir: Option<&Path>) -> Self {
        Self::with(address, rank, certs_dir, ENDLESS)
    }

    pub fn with(
        address: &Address,
        rank: u32,
        certs_dir: Option<&Path>,
        timeouts: Timeouts,
    ) -> Self {
        let options =
            ClientOptions { rank, certs_dir: certs_dir.map(Into::into), max_bytes: 64 << 10 };
        let (outcomes, checked) = (Arc::new(Mutex::new(Vec::new())), Arc::new(AtomicU64::new(0)));
        let (list, count) = (outcomes.clone(), checked.clone());
        let client = Client::start_with(address.clone(), options, timeouts, move |tag, outcome| {
            count.fetch_add(outcome.is_ok().into(), Relaxed);
            list.lock().push((tag, outcome));
        });
        Self { client: client.unwrap(), expected: Mutex::default(), outcomes, checked }
    }

    pub fn send(&self, size: usize) {
        let mut expected = self.expected.lock();
        let tag = expected.len() as u64;
        let call = call(tag, size);
        expected.push(verdict(&call));
        self.client.send(tag, tag, call);
    }

    pub fn checked(&self) -> u64 {
        self.checked.load(Relaxed)
    }

    /// Whether the last call has been dropped already.
    pub fn last_is_dropped(&self) -> bool {
        let last = self.expected.lock().len() as u64 - 1;
        self.outcomes.lock().iter().any(|(tag, outcome)| *tag == last && outcome.is_err())
    }

    /// Closes, and asserts that each call had one outcome and each verdict is its call's own.
    pub fn close(&self) -> Outcomes {
        self.client.close();
        let (mut outcomes, expected) = (self.outcomes.lock().clone(), self.expected.lock());
        outcomes.sort_by_key(|(tag, _)| *tag);
        assert!(outcomes.iter().map(|(tag, _)| *tag).eq(0..expected.len() as u64));
        let mut sorted = Outcomes::default();
        for (tag, outcome) in outcomes {
            match outcome {
                Ok(verdict) => {
                    assert_eq!(verdict, expected[tag as usize]);
                    sorted.checked.push(tag);
                }
                Err(reason) => sorted.dropped.push((tag, reason)),
            }
        }
        sorted
    }
}
