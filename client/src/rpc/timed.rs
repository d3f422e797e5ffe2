//! A socket with a deadline.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

/// Has one deadline for all its reads, which a peer cannot put off by trickling bytes.
#[derive(Debug)]
pub struct Timed<'a> {
    socket: &'a TcpStream,
    timeout: Duration,
    read_by: Instant,
    /// Starts anew with each turn to write, so that the time to work out a reply does not count.
    write_by: Option<Instant>,
}

impl<'a> Timed<'a> {
    pub fn new(socket: &'a TcpStream, timeout: Duration) -> Self {
        let _ = socket.set_nodelay(true);
        // Far enough to be never, and near enough not to overflow.
        let timeout = timeout.min(Duration::from_secs(u32::MAX.into()));
        Self { socket, timeout, read_by: Instant::now() + timeout, write_by: None }
    }
}

fn left(deadline: Instant) -> io::Result<Option<Duration>> {
    match deadline.saturating_duration_since(Instant::now()) {
        Duration::ZERO => Err(io::ErrorKind::TimedOut.into()),
        left => Ok(Some(left)),
    }
}

/// The kernel reports a socket's timeout as "try again".
fn as_timeout(error: io::Error) -> io::Error {
    if error.kind() == io::ErrorKind::WouldBlock { io::ErrorKind::TimedOut.into() } else { error }
}

impl Read for Timed<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.write_by = None;
        self.socket.set_read_timeout(left(self.read_by)?)?;
        self.socket.read(buffer).map_err(as_timeout)
    }
}

impl Write for Timed<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let deadline = *self.write_by.get_or_insert_with(|| Instant::now() + self.timeout);
        self.socket.set_write_timeout(left(deadline)?)?;
        self.socket.write(bytes).map_err(as_timeout)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
