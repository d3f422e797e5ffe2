//! A stream of bytes each way, over a socket or through files. It knows no frames.

mod files;
mod socket;

use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use crate::{Address, Dropped};

/// Frames below this size travel in batches.
const BUFFER: usize = 64 << 10;

pub type Reader = BufReader<Box<dyn Read + Send>>;
pub type Writer = BufWriter<Box<dyn Write + Send>>;
/// Ends a link from any thread, and wakes those that wait on it. It does not block.
pub type HangUp = Arc<dyn Fn() + Send + Sync>;

pub struct Link {
    pub reader: Reader,
    pub writer: Writer,
    pub hang_up: HangUp,
}

impl Link {
    fn new(
        reader: impl Read + Send + 'static,
        writer: impl Write + Send + 'static,
        hang_up: HangUp,
    ) -> Self {
        Self {
            reader: BufReader::with_capacity(BUFFER, Box::new(reader)),
            writer: BufWriter::with_capacity(BUFFER, Box::new(writer)),
            hang_up,
        }
    }

    /// A client's link, whose reads fail after `silence`.
    pub fn dial(
        address: &Address,
        certs_dir: Option<&Path>,
        rank: u32,
        silence: Duration,
    ) -> Result<Self, Dropped> {
        match address {
            Address::Socket { host, port } => socket::dial(host, *port, certs_dir, silence),
            Address::Dir(path) => files::dial(path, rank, silence),
        }
    }
}

/// What a failed handshake means to a client: silence is absence, and anything else is a refusal.
pub fn failed_greeting(error: &io::Error) -> Dropped {
    match error.kind() {
        io::ErrorKind::TimedOut | io::ErrorKind::WouldBlock => Dropped::Unreachable,
        _ => Dropped::Handshake,
    }
}

/// A client that has proved nothing yet.
pub struct NewLink {
    /// Where it is, for the log.
    pub peer: String,
    pub hang_up: HangUp,
    /// Does the handshake, which takes as long as the client likes.
    pub open: Box<dyn FnOnce() -> io::Result<Link> + Send>,
}

pub struct Listener {
    acceptor: Acceptor,
    address: Address,
}

enum Acceptor {
    Socket(socket::Acceptor),
    Files(files::Acceptor),
}

impl Listener {
    /// Binds `address`, or says what to change. Only loopback is served without certificates.
    pub fn bind(address: &Address, certs_dir: Option<&Path>) -> Result<Self, String> {
        match address {
            Address::Socket { host, port } => {
                let (acceptor, bound) = socket::Acceptor::open(host, *port, certs_dir)?;
                let address = Address::Socket { host: bound.ip().to_string(), port: bound.port() };
                Ok(Self { acceptor: Acceptor::Socket(acceptor), address })
            }
            Address::Dir(_) if certs_dir.is_some() => {
                Err("a directory is guarded by its permissions; leave out --certs-dir".into())
            }
            Address::Dir(path) => Ok(Self {
                acceptor: Acceptor::Files(files::Acceptor::open(path)?),
                address: address.clone(),
            }),
        }
    }

    pub fn address(&self) -> &Address {
        &self.address
    }

    /// Waits a moment for clients, whose reads will fail after `silence`.
    pub(crate) fn accept(&self, silence: Duration) -> Vec<NewLink> {
        match &self.acceptor {
            Acceptor::Socket(acceptor) => acceptor.new_link(silence).into_iter().collect(),
            Acceptor::Files(acceptor) => acceptor.accept(silence),
        }
    }
}
