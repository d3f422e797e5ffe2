//! One TLS connection, read by one thread while another writes.
//!
//! They share its state, and neither holds that while it waits for the socket.

use std::io::{self, BufRead, Read, Write};
use std::sync::Arc;

use parking_lot::Mutex;
use rustls::Connection;

/// The two directions of `connection`, whose handshake is over, on those of its socket.
pub fn split<R: BufRead, W: Write>(
    connection: Connection,
    from: R,
    to: W,
) -> (Decrypting<R>, Encrypting<W>) {
    let connection = Arc::new(Mutex::new(connection));
    (Decrypting { connection: connection.clone(), from }, Encrypting { connection, to })
}

pub struct Decrypting<R> {
    connection: Arc<Mutex<Connection>>,
    from: R,
}

impl<R: BufRead> Read for Decrypting<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.connection.lock().reader().read(buffer) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                result => return result,
            }
            let mut records = self.from.fill_buf()?;
            let mut connection = self.connection.lock();
            let taken = connection.read_tls(&mut records)?;
            self.from.consume(taken);
            connection.process_new_packets().map_err(io::Error::other)?;
        }
    }
}

pub struct Encrypting<W> {
    connection: Arc<Mutex<Connection>>,
    to: W,
}

impl<W: Write> Write for Encrypting<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut connection = self.connection.lock();
        let taken = connection.writer().write(bytes)?;
        let mut records = Vec::with_capacity(taken + 256);
        while connection.wants_write() {
            connection.write_tls(&mut records)?;
        }
        drop(connection);
        self.to.write_all(&records).map(|()| taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.to.flush()
    }
}
