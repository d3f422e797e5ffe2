//! One link: its handshake, then a thread that reads calls and one that writes answers.

use std::io;
use std::time::Instant;

use dyn_prof_os::host;

use super::sessions::Ticket;
use super::{Call, SILENCE, Shared};
use crate::frame::{self, Frame, Header, Kind, MAX_GREETING};
use crate::link::{Link, Reader, Writer};
use crate::protocol::{Fault, HEARTBEAT};

/// Gives the client a session, or tells it why not.
pub(super) fn handshake(shared: &Shared, link: &mut Link, peer: &str) -> io::Result<Ticket> {
    let hello = match Frame::read(&mut link.reader, MAX_GREETING) {
        Err(error) if matches!(Fault::within(&error), Some(Fault::Version(_))) => {
            return Err(refuse(link, error));
        }
        hello => hello?,
    };
    let ticket = shared.state.lock().sessions.join(&hello, peer, host::unique())?;
    ticket.ok_or_else(|| refuse(link, io::Error::other("there are too many clients")))
}

fn refuse(link: &mut Link, why: io::Error) -> io::Error {
    if frame::write(&[Frame::new(Kind::Refusal, 0, 0)], &mut link.writer).is_ok() {
        // Hanging up first could take the refusal away unread.
        let _ = io::copy(&mut link.reader, &mut io::sink());
    }
    why
}

/// Serves the link until it ends.
pub(super) fn serve(shared: &Shared, link: Link, ticket: Ticket) {
    let Link { mut reader, mut writer, hang_up } = link;
    std::thread::scope(|scope| {
        let writing = std::thread::Builder::new().name("dyn-prof-answer".into());
        let writing = writing.spawn_scoped(scope, || {
            let _ = write_answers(shared, &mut writer, ticket);
            hang_up();
        });
        if writing.is_ok() && read_calls(shared, &mut reader, ticket).is_ok() {
            let lines = shared.state.lock().sessions.leave(ticket);
            shared.log_all(lines);
        }
        shared.state.lock().sessions.disconnect(ticket, Instant::now());
        hang_up();
    });
}

/// Returns without an error only after a `Bye`.
fn read_calls(shared: &Shared, reader: &mut Reader, ticket: Ticket) -> io::Result<()> {
    loop {
        let header = Header::read(reader, shared.max_frame_bytes)?;
        let share = shared.pool.take(header.length, Instant::now() + SILENCE);
        let share = share.ok_or(io::ErrorKind::TimedOut)?;
        let frame = header.read_payload(reader, |length| share.buffer(length))?;
        let sessions = &mut shared.state.lock().sessions;
        match frame.kind {
            Kind::Call => {
                sessions.admit(ticket, &frame, Call { frame: frame.clone(), share })?;
                shared.called.notify_one();
            }
            Kind::Ack => sessions.holder(ticket)?.session.acknowledge(frame.sequence)?,
            Kind::Bye => return Ok(()),
            _ => return Err(Fault::OutOfTurn.into()),
        }
    }
}

fn write_answers(shared: &Shared, writer: &mut Writer, ticket: Ticket) -> io::Result<()> {
    let signal = |kind| {
        let mut state = shared.state.lock();
        let session = &state.sessions.holder(ticket)?.session;
        Ok::<_, Fault>(Frame::new(kind, session.rank, session.received()))
    };
    let terms = [ticket.session, shared.max_frame_bytes as u64];
    let mut batch = vec![signal(Kind::Welcome)?.with_numbers(&terms)];
    loop {
        frame::write(&batch, writer)?;
        batch = await_answers(shared, ticket)?;
        if batch.is_empty() {
            batch.push(signal(Kind::Ack)?);
        }
    }
}

/// Returns none when a heartbeat is due.
fn await_answers(shared: &Shared, ticket: Ticket) -> Result<Vec<Frame>, Fault> {
    let (mut state, heartbeat) = (shared.state.lock(), Instant::now() + HEARTBEAT);
    loop {
        let entry = state.sessions.holder(ticket)?;
        let (batch, answered) = (entry.session.batch(), entry.answered.clone());
        if !batch.is_empty() || answered.wait_until(&mut state, heartbeat).timed_out() {
            return Ok(batch);
        }
    }
}
