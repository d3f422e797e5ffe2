//! The client's I/O: one thread that keeps a link and reads it, and one per link that writes.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use dyn_prof_os::host;

use super::{ClientOptions, Shared, Timeouts};
use crate::frame::{self, Frame, Kind, MAX_GREETING};
use crate::link::{self, Link, Reader, Writer};
use crate::protocol::{Fault, HEARTBEAT, MAX_VERDICT};
use crate::{Address, Dropped};

const FIRST_RETRY: Duration = Duration::from_millis(5);
const SLOWEST_RETRY: Duration = Duration::from_millis(500);

pub struct Connection {
    pub(super) shared: Arc<Shared>,
    pub address: Address,
    pub options: ClientOptions,
    pub timeouts: Timeouts,
}

impl Connection {
    pub fn run(&self) {
        let mut pause = FIRST_RETRY;
        loop {
            let reason = match self.connect() {
                Ok(link) => {
                    self.use_link(link);
                    pause = FIRST_RETRY;
                    Dropped::Unreachable
                }
                Err(reason) => reason,
            };
            let (mut state, now) = (self.shared.state.lock(), Instant::now());
            state.is_engaged = false;
            state.backpressure.unlinked(reason, now);
            state.drop_all_if_lost(now);
            self.shared.report(&mut state);
            self.shared.work.wait_while_for(&mut state, |it| !it.is_closed, pause);
            if state.is_closed {
                return;
            }
            pause = SLOWEST_RETRY.min(pause * 2);
        }
    }

    fn connect(&self) -> Result<Link, Dropped> {
        let ClientOptions { rank, certs_dir, .. } = &self.options;
        let mut link =
            Link::dial(&self.address, certs_dir.as_deref(), *rank, self.timeouts.absence)?;
        let hello = {
            let mut state = self.shared.state.lock();
            if state.is_closed {
                return Err(Dropped::Closed);
            }
            (state.is_engaged, state.greeting) = (true, Some(link.hang_up.clone()));
            state.in_flight.hello()
        };
        let reply = frame::write(std::slice::from_ref(&hello), &mut link.writer)
            .and_then(|()| Frame::read(&mut link.reader, MAX_GREETING));

        let mut state = self.shared.state.lock();
        state.greeting = None;
        let reply = reply.map_err(|error| match Fault::within(&error) {
            Some(Fault::Version(_)) => Dropped::Version,
            _ => link::failed_greeting(&error),
        })?;
        if reply.kind == Kind::Refusal {
            return Err(Dropped::Full);
        }
        state.in_flight.resume(&hello, &reply).map_err(|_| Dropped::Unreachable)?;
        state.backpressure.linked();
        self.shared.report(&mut state);
        Ok(link)
    }

    /// Returns when the link has ended and nothing writes to it any more.
    fn use_link(&self, Link { mut reader, mut writer, hang_up }: Link) {
        let is_over = Arc::new(AtomicBool::new(false));
        let writing = host::spawn("dyn-prof-send", {
            let (shared, is_over, hang_up) =
                (self.shared.clone(), is_over.clone(), hang_up.clone());
            move || write_calls(&shared, &mut writer, &is_over).unwrap_or_else(|_| hang_up())
        });
        let Ok(writing) = writing else { return };
        let _ = read_answers(&self.shared, &mut reader);
        hang_up();
        {
            let _not_about_to_wait = self.shared.state.lock();
            is_over.store(true, Relaxed);
            self.shared.work.notify_all();
        }
        let _ = writing.join();
    }
}

fn read_answers(shared: &Shared, reader: &mut Reader) -> io::Result<Infallible> {
    loop {
        let frame = Frame::read(reader, MAX_VERDICT)?;
        if frame.kind != Kind::Ack {
            let mut state = shared.state.lock();
            state.in_flight.answer(frame)?;
            state.backpressure.progressed(Instant::now());
            shared.work.notify_one();
            shared.report(&mut state);
        }
    }
}

/// After a `Bye` it is the server that hangs up, which shows that it has read it.
fn write_calls(shared: &Shared, writer: &mut Writer, is_over: &AtomicBool) -> io::Result<()> {
    let mut heartbeat = Instant::now() + HEARTBEAT;
    loop {
        let mut state = shared.state.lock();
        if is_over.load(Relaxed) {
            return Ok(());
        }
        if state.is_closed {
            let bye = state.in_flight.signal(Kind::Bye);
            drop(state);
            return frame::write(&[bye], writer);
        }
        let mut batch = state.in_flight.batch();
        if state.in_flight.has_outcomes() {
            shared.report(&mut state);
        } else if batch.is_empty() && shared.work.wait_until(&mut state, heartbeat).timed_out() {
            batch.push(state.in_flight.signal(Kind::Ack));
        }
        drop(state);
        if !batch.is_empty() {
            frame::write(&batch, writer)?;
            heartbeat = Instant::now() + HEARTBEAT;
        }
    }
}
