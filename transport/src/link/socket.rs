//! Links over TCP, with or without TLS.

use std::io::{self, BufReader, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustls::Connection;

use super::{BUFFER, HangUp, Link, NewLink, failed_greeting};
use crate::{Address, Dropped, tls};

/// A peer that is alive may still be too busy to read, so this is longer than any silence.
const WRITE_TIMEOUT: Duration = Duration::from_secs(60);
/// How long accepting waits before its thread checks whether the server is stopping.
const ACCEPT_TIMEOUT: Duration = Duration::from_millis(50);

/// A socket that threads share.
#[derive(Clone)]
struct Socket(Arc<TcpStream>);

impl Socket {
    fn new(stream: TcpStream, silence: Duration) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(silence))?;
        stream.set_write_timeout(Some(WRITE_TIMEOUT))?;
        Ok(Self(Arc::new(stream)))
    }

    fn hang_up(&self) -> HangUp {
        let stream = self.0.clone();
        Arc::new(move || drop(stream.shutdown(Shutdown::Both)))
    }

    fn plain(self) -> Link {
        Link::new(self.clone(), self.clone(), self.hang_up())
    }

    fn secured(mut self, mut connection: Connection) -> io::Result<Link> {
        while connection.is_handshaking() {
            connection.complete_io(&mut self)?;
        }
        let records = BufReader::with_capacity(BUFFER, self.clone());
        let (reader, writer) = tls::split(connection, records, self.clone());
        Ok(Link::new(reader, writer, self.hang_up()))
    }
}

impl Read for Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        // The kernel reports a socket's timeout as "try again".
        (&*self.0).read(buffer).map_err(|error| match error.kind() {
            io::ErrorKind::WouldBlock => io::ErrorKind::TimedOut.into(),
            _ => error,
        })
    }
}

impl Write for Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        (&*self.0).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn dial(
    host: &str,
    port: u16,
    certs_dir: Option<&Path>,
    silence: Duration,
) -> Result<Link, Dropped> {
    let tls = certs_dir.map(tls::Client::load).transpose().map_err(|_| Dropped::Certificates)?;
    let mut addresses = (host, port).to_socket_addrs().map_err(|_| Dropped::Unreachable)?;
    let stream = addresses.find_map(|it| TcpStream::connect_timeout(&it, silence / 2).ok());
    let socket = stream.and_then(|it| Socket::new(it, silence).ok()).ok_or(Dropped::Unreachable)?;
    let Some(tls) = tls else { return Ok(socket.plain()) };
    let link = tls.connect(host, socket).and_then(|it| it.sock.secured(it.conn.into()));
    link.map_err(|error| failed_greeting(&error))
}

pub struct Acceptor {
    listener: TcpListener,
    tls: Option<tls::Server>,
}

impl Acceptor {
    pub fn open(
        host: &str,
        port: u16,
        certs_dir: Option<&Path>,
    ) -> Result<(Self, SocketAddr), String> {
        let named = Address::Socket { host: host.to_owned(), port };
        let failed = |error| format!("cannot listen on {named}: {error}; change --listen");
        let addresses: Vec<_> = (host, port).to_socket_addrs().map_err(failed)?.collect();
        if certs_dir.is_none() && addresses.iter().any(|it| !it.ip().to_canonical().is_loopback()) {
            return Err(format!(
                "{named} is open to the network; add --certs-dir (see `dyn-prof certs`)"
            ));
        }
        let tls = certs_dir.map(tls::Server::load).transpose().map_err(|it| it.to_string())?;
        let listener = TcpListener::bind(&addresses[..]).map_err(failed)?;
        set_socket_timeout(&listener, Timeout::Recv, Some(ACCEPT_TIMEOUT))
            // A job's ranks all come at once.
            .and_then(|()| rustix::net::listen(&listener, 1024))
            .map_err(|error| failed(error.into()))?;
        let bound = listener.local_addr().map_err(failed)?;
        Ok((Self { listener, tls }, bound))
    }

    pub fn new_link(&self, silence: Duration) -> Option<NewLink> {
        let accepted = self.listener.accept().inspect_err(|error| {
            if error.kind() != io::ErrorKind::WouldBlock {
                // Out of descriptors, most likely. Some will be free soon.
                std::thread::sleep(ACCEPT_TIMEOUT);
            }
        });
        let (stream, peer) = accepted.ok()?;
        let (socket, tls) = (Socket::new(stream, silence).ok()?, self.tls.clone());
        Some(NewLink {
            peer: peer.ip().to_string(),
            hang_up: socket.hang_up(),
            open: Box::new(move || match tls {
                Some(tls) => tls.accept(socket).and_then(|it| it.sock.secured(it.conn.into())),
                None => Ok(socket.plain()),
            }),
        })
    }
}
