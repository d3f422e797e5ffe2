//! The reference's side: a thread that accepts links, two for each link, and the workers.

mod connection;
mod pool;
pub(crate) mod session;
pub(crate) mod sessions;

use std::collections::BTreeMap;
use std::io;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::time::{Duration, Instant};

use dyn_prof_os::host;
use parking_lot::{Condvar, Mutex, MutexGuard};

use self::pool::{Pool, Share};
use self::sessions::{MAX_SESSIONS, Sessions};
use crate::frame::Frame;
use crate::link::{HangUp, Listener, NewLink};
use crate::protocol::WINDOW_BYTES;

/// A link that is silent for this long is lost.
const SILENCE: Duration = Duration::from_secs(30);
/// How long a client has to prove itself and say hello.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
/// How many may be doing so at once. One more costs the oldest its place.
const MAX_HANDSHAKES: usize = 256;
const MAX_LINKS: usize = 2 * MAX_SESSIONS;
/// Clients that are turned away keep trying, so the log hears of one in this time.
const REFUSAL_LOG_INTERVAL: Duration = Duration::from_secs(10);
/// How long stopping waits for the checks that are under way.
const LAST_CHECKS: Duration = Duration::from_secs(10);
/// As much as a main thread has, which is what frameworks are tested with.
const STACK: usize = 8 << 20;

#[derive(Debug, Clone, Copy)]
pub struct ServerOptions {
    /// How many calls are checked at once.
    pub workers: usize,
    pub max_frame_bytes: usize,
}

/// Checks the calls of many clients, until it is dropped.
pub struct Server(Arc<Shared>);

type Check = dyn Fn(&[u8]) -> Vec<u8> + Send + Sync;

struct Shared {
    state: Mutex<State>,
    /// Wakes a worker.
    called: Condvar,
    /// Wakes whoever is stopping the server.
    thread_ended: Condvar,
    pool: Arc<Pool>,
    max_frame_bytes: usize,
    check: Box<Check>,
    log: Box<dyn Fn(String) + Send + Sync>,
}

struct State {
    sessions: Sessions<Call>,
    /// By order of arrival.
    links: BTreeMap<u64, OpenLink>,
    threads: usize,
    last_logged_refusal: Option<Instant>,
    is_stopping: bool,
}

struct Call {
    frame: Frame,
    share: Share,
}

struct OpenLink {
    hang_up: HangUp,
    /// When it came, if it has no session yet.
    handshake_since: Option<Instant>,
}

impl Server {
    /// Starts answering each call with what `check` returns. `log` gets whole lines.
    pub fn start(
        listener: Listener,
        options: ServerOptions,
        check: impl Fn(&[u8]) -> Vec<u8> + Send + Sync + 'static,
        log: impl Fn(String) + Send + Sync + 'static,
    ) -> io::Result<Self> {
        let server = Self(Arc::new(Shared {
            state: Mutex::new(State {
                sessions: Sessions::new(),
                links: BTreeMap::new(),
                threads: 0,
                last_logged_refusal: None,
                is_stopping: false,
            }),
            called: Condvar::new(),
            thread_ended: Condvar::new(),
            // One client can fill less than half of it.
            pool: Pool::new(options.max_frame_bytes.saturating_add(WINDOW_BYTES).saturating_mul(4)),
            max_frame_bytes: options.max_frame_bytes,
            check: Box::new(check),
            log: Box::new(log),
        }));
        for _ in 0..options.workers {
            server.0.spawn("dyn-prof-check", |shared| shared.work())?;
        }
        server.0.spawn("dyn-prof-accept", move |shared| shared.accept_links(&listener))?;
        Ok(server)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.is_stopping = true;
        state.links.values().for_each(|visit| (visit.hang_up)());
        let lines = state.sessions.clear();
        self.0.called.notify_all();
        self.0.thread_ended.wait_while_for(&mut state, |it| it.threads > 0, LAST_CHECKS);
        drop(state);
        self.0.log_all(lines);
    }
}

impl Shared {
    /// Starts a thread that stopping waits for.
    fn spawn(
        self: &Arc<Self>,
        name: &str,
        work: impl FnOnce(&Arc<Self>) + Send + 'static,
    ) -> io::Result<()> {
        let (shared, mut state) = (self.clone(), self.state.lock());
        let builder = std::thread::Builder::new().name(name.to_owned()).stack_size(STACK);
        host::without_signals(|| {
            builder.spawn(move || {
                work(&shared);
                shared.state.lock().threads -= 1;
                shared.thread_ended.notify_all();
            })
        })?;
        state.threads += 1;
        Ok(())
    }

    fn log_all(&self, lines: Vec<String>) {
        lines.into_iter().for_each(&self.log);
    }

    fn work(&self) {
        let mut state = self.state.lock();
        while !state.is_stopping {
            let Some((session, call)) = state.sessions.next() else {
                self.called.wait(&mut state);
                continue;
            };
            let Frame { sequence, step, .. } = call.frame;
            let verdict = MutexGuard::unlocked(&mut state, move || {
                let Call { frame: Frame { payload, .. }, share } = call;
                let verdict = panic::catch_unwind(AssertUnwindSafe(|| (self.check)(&payload)));
                share.give_back(Arc::into_inner(payload).unwrap_or_default());
                verdict.ok()
            });
            let Some(entry) = state.sessions.get(session) else { continue };
            let cause = if verdict.is_some() { "its verdict is too large" } else { "it panicked" };
            entry.answered.notify_all();
            if !entry.session.answer(sequence, verdict) {
                let line = format!("{}: a check in step {step} failed: {cause}", entry.name());
                MutexGuard::unlocked(&mut state, || (self.log)(line));
            }
        }
    }

    fn accept_links(self: &Arc<Self>, listener: &Listener) {
        let mut number = 0;
        while !self.state.lock().is_stopping {
            for new_link in listener.accept(SILENCE) {
                number += 1;
                if self.state.lock().admit(number, &new_link.hang_up)
                    && self
                        .spawn("dyn-prof-link", move |it| it.serve_link(number, new_link))
                        .is_err()
                {
                    self.state.lock().links.remove(&number);
                }
            }
            let lines = self.state.lock().sweep(Instant::now());
            self.log_all(lines);
        }
    }

    fn serve_link(&self, number: u64, NewLink { peer, open, .. }: NewLink) {
        let served = open().and_then(|mut link| {
            let ticket = connection::handshake(self, &mut link, &peer)?;
            self.state.lock().links.entry(number).and_modify(|it| it.handshake_since = None);
            connection::serve(self, link, ticket);
            Ok(())
        });
        let mut state = self.state.lock();
        state.links.remove(&number);
        if let Err(error) = served
            && state.last_logged_refusal.is_none_or(|at| at.elapsed() > REFUSAL_LOG_INTERVAL)
        {
            state.last_logged_refusal = Some(Instant::now());
            drop(state);
            (self.log)(format!("turned away {peer}: {error}"));
        }
    }
}

impl State {
    fn admit(&mut self, number: u64, hang_up: &HangUp) -> bool {
        let has_room = !self.is_stopping && self.links.len() < MAX_LINKS;
        if has_room {
            let visit =
                OpenLink { hang_up: hang_up.clone(), handshake_since: Some(Instant::now()) };
            self.links.insert(number, visit);
        }
        has_room
    }

    /// Closes links whose handshake is overdue, and returns a line for each expired session.
    fn sweep(&mut self, now: Instant) -> Vec<String> {
        let handshaking = self.links.values().filter_map(|it| Some((it.handshake_since?, it)));
        for (newer, (since, visit)) in handshaking.rev().enumerate() {
            if newer >= MAX_HANDSHAKES || now > since + HANDSHAKE_TIMEOUT {
                (visit.hang_up)();
            }
        }
        self.sessions.expire(now)
    }
}
