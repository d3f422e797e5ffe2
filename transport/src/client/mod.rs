//! The job's side. Its calls touch only memory, and threads of its own do all that can block.

mod backpressure;
mod connection;
pub(crate) mod in_flight;

use std::io;
use std::panic::{self, AssertUnwindSafe};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use dyn_prof_os::host;
use parking_lot::{Condvar, Mutex, MutexGuard};

use self::backpressure::Backpressure;
pub use self::backpressure::Timeouts;
use self::connection::Connection;
use self::in_flight::InFlight;
use crate::link::HangUp;
use crate::{Address, Dropped};

/// How long closing waits for the connection to say `Bye` and clear up.
const DISCONNECT_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Debug, Clone)]
pub struct ClientOptions {
    /// The rank, for the reference's log.
    pub rank: u32,
    /// Where `ca.crt`, `client.crt` and `client.key` are, for mutual TLS over a socket.
    pub certs_dir: Option<PathBuf>,
    /// How much the calls without an outcome may take. A larger one goes alone.
    pub max_bytes: usize,
}

/// Sends calls to a reference. Dropping it drops those that have no outcome yet.
pub struct Client {
    shared: Arc<Shared>,
    process: u32,
}

type OnOutcome = dyn Fn(u64, Result<Vec<u8>, String>) + Send + Sync;

struct Shared {
    state: Mutex<State>,
    /// Wakes the connection's thread: there may be something to write, or the client has closed.
    work: Condvar,
    /// Wakes the job: there may be room, or a reason to wait no longer.
    relief: Condvar,
    on_outcome: Box<OnOutcome>,
}

struct State {
    in_flight: InFlight,
    backpressure: Backpressure,
    /// How many threads are handing over outcomes.
    reporting: usize,
    is_closed: bool,
    /// Whether the connection's thread has a link that it has still to clear away.
    is_engaged: bool,
    /// Ends a link whose server has not answered yet.
    greeting: Option<HangUp>,
}

impl Client {
    /// Starts connecting, on another thread.
    ///
    /// `on_outcome` gets each tag once, with the verdict or the text of a [`Dropped`]. It runs on
    /// the client's threads or inside its methods, and must neither block nor call them.
    pub fn start(
        address: Address,
        options: ClientOptions,
        on_outcome: impl Fn(u64, Result<Vec<u8>, String>) + Send + Sync + 'static,
    ) -> io::Result<Self> {
        Self::start_with(address, options, Timeouts::default(), on_outcome)
    }

    /// [`start`](Self::start), with other bounds.
    pub fn start_with(
        address: Address,
        options: ClientOptions,
        timeouts: Timeouts,
        on_outcome: impl Fn(u64, Result<Vec<u8>, String>) + Send + Sync + 'static,
    ) -> io::Result<Self> {
        let shared = Arc::new(Shared {
            state: Mutex::new(State {
                in_flight: InFlight::new(options.rank, options.max_bytes),
                backpressure: Backpressure::new(timeouts, Instant::now()),
                reporting: 0,
                is_closed: false,
                is_engaged: false,
                greeting: None,
            }),
            work: Condvar::new(),
            relief: Condvar::new(),
            on_outcome: Box::new(on_outcome),
        });
        let connection = Connection { shared: shared.clone(), address, options, timeouts };
        host::spawn("dyn-prof-recv", move || connection.run())?;
        Ok(Self { shared, process: std::process::id() })
    }

    /// Queues a call. Where there is no room it waits, within its [`Timeouts`], or drops the call.
    pub fn send(&self, tag: u64, step: u64, payload: Vec<u8>) {
        self.send_within(tag, step, payload, || Duration::MAX);
    }

    /// [`send`](Self::send), but it waits for no longer than `limit`, which it asks for only then.
    pub fn send_within(
        &self,
        tag: u64,
        step: u64,
        payload: Vec<u8>,
        limit: impl FnOnce() -> Duration,
    ) {
        let mut state = self.shared.state.lock();
        let limit = match state.in_flight.has_room_for(payload.len()) {
            true => Duration::ZERO,
            false => MutexGuard::unlocked(&mut state, limit),
        };
        match self.await_room(&mut state, payload.len(), limit) {
            Ok(()) => {
                if state.in_flight.is_empty() {
                    state.backpressure.progressed(Instant::now());
                }
                state.in_flight.push(tag, step, payload);
                self.shared.work.notify_one();
            }
            Err(reason) => {
                state.in_flight.refuse(tag, reason);
                self.shared.report(&mut state);
            }
        }
    }

    fn await_room(
        &self,
        state: &mut MutexGuard<State>,
        bytes: usize,
        limit: Duration,
    ) -> Result<(), Dropped> {
        let since = Instant::now();
        let mut now = since;
        loop {
            if state.is_closed {
                return Err(Dropped::Closed);
            } else if let Some(reason) = state.drop_all_if_lost(now) {
                return Err(reason);
            } else if state.in_flight.has_room_for(bytes) {
                return Ok(());
            }
            let until = state.backpressure.wait_for_room(since, limit, now)?;
            self.shared.relief.wait_until(state, until);
            let before = std::mem::replace(&mut now, Instant::now());
            state.backpressure.held(now - before);
        }
    }

    /// Waits for verdicts while they come, within its [`Timeouts`], and drops the other calls.
    /// When it returns, every call that was sent has had its outcome.
    pub fn close(&self) {
        self.close_within(Duration::MAX);
    }

    /// [`close`](Self::close), but it waits for verdicts for no longer than `limit`.
    pub fn close_within(&self, limit: Duration) {
        let (since, relief) = (Instant::now(), &self.shared.relief);
        let mut state = self.shared.state.lock();
        while !state.in_flight.is_empty() {
            match state.backpressure.wait_for_rest(since, limit, Instant::now()) {
                Ok(until) => _ = relief.wait_until(&mut state, until),
                Err(reason) => state.in_flight.abandon(reason),
            }
        }
        self.shared.end(&mut state);
        relief.wait_while_for(&mut state, |it| it.is_engaged, DISCONNECT_TIMEOUT);
        relief.wait_while(&mut state, |it| it.reporting > 0);
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        // A forked child has none of the threads, one of which may have held the lock.
        if self.process == std::process::id() {
            let mut state = self.shared.state.lock();
            if !state.is_closed {
                state.in_flight.abandon(Dropped::Closed);
                self.shared.end(&mut state);
            }
        }
    }
}

impl State {
    fn drop_all_if_lost(&mut self, now: Instant) -> Option<Dropped> {
        self.backpressure.lost(now).inspect(|reason| self.in_flight.abandon(*reason))
    }
}

impl Shared {
    fn end(&self, state: &mut MutexGuard<State>) {
        state.is_closed = true;
        if let Some(hang_up) = &state.greeting {
            hang_up();
        }
        self.work.notify_all();
        self.report(state);
    }

    /// Hands over the outcomes that there are, without the lock, and wakes whoever waits.
    fn report(&self, state: &mut MutexGuard<State>) {
        let outcomes = state.in_flight.take_outcomes();
        if !outcomes.is_empty() {
            state.reporting += 1;
            MutexGuard::unlocked(state, || {
                for (tag, outcome) in outcomes {
                    let outcome = outcome.map_err(|reason| reason.to_string());
                    // One call's panic must not cost the others their outcomes.
                    let _ =
                        panic::catch_unwind(AssertUnwindSafe(|| (self.on_outcome)(tag, outcome)));
                }
            });
            state.reporting -= 1;
        }
        self.relief.notify_all();
    }
}
