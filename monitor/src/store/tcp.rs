//! A client of torch's `TCPStore`. Torch's own waits for good for a server that has stopped, and
//! prints its errors on the job's standard error.
//!
//! The protocol is that of `TCPStoreBackend.hpp`, the same from torch 2.4 to 2.16: a byte that
//! names the query, then its arguments. Strings and lists follow their length, in host byte order.

use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::time::Duration;

use super::Store;

/// How long the server may be silent. All hosts connect at once, and it looks up each one's name.
const TIMEOUT: Duration = Duration::from_secs(5);
/// The server drops a client that does not begin with this.
const MAGIC: u32 = 0x3C85_F7CE;
/// Torch's client puts the slash before every key. The version keeps apart hosts whose keys differ.
const PREFIX: &str = "/dyn_prof/v2/";
/// What torch's default server takes.
const MAX_VALUE_BYTES: u64 = 8 << 20;
const ALL_SET: u8 = 0;

#[derive(Clone, Copy)]
enum Kind {
    Validate = 0,
    Set = 1,
    CompareSet = 2,
    Add = 4,
    Check = 5,
    Delete = 8,
    MultiGet = 10,
}

struct Query(Vec<u8>);

impl Query {
    fn new(kind: Kind) -> Self {
        Self(vec![kind as u8])
    }

    fn raw(mut self, bytes: &[u8]) -> Self {
        self.0.extend_from_slice(bytes);
        self
    }

    fn length(self, length: usize) -> Self {
        self.raw(&(length as u64).to_ne_bytes())
    }

    fn value(self, value: &[u8]) -> Self {
        self.length(value.len()).raw(value)
    }

    fn key(self, key: &str) -> Self {
        self.value(format!("{PREFIX}{key}").as_bytes())
    }

    fn keys(self, keys: &[String]) -> Self {
        keys.iter().fold(self.length(keys.len()), |query, key| query.key(key))
    }
}

/// A connection to the store of a `torch.distributed` job. After an error it is of no more use.
#[derive(Debug)]
pub struct TcpStore(BufReader<TcpStream>);

impl TcpStore {
    /// Connects to the first of `host`'s addresses that answers.
    pub fn connect(host: &str, port: u16) -> io::Result<Self> {
        let none = Err(io::Error::other(format!("{host} has no address")));
        (host, port).to_socket_addrs()?.fold(none, |store, it| store.or_else(|_| Self::at(it)))
    }

    pub(crate) fn at(address: SocketAddr) -> io::Result<Self> {
        let stream = TcpStream::connect_timeout(&address, TIMEOUT)?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(TIMEOUT))?;
        stream.set_write_timeout(Some(TIMEOUT))?;
        let mut store = Self(BufReader::new(stream));
        store.send(Query::new(Kind::Validate).raw(&MAGIC.to_ne_bytes()))?;
        Ok(store)
    }

    fn send(&mut self, query: Query) -> io::Result<()> {
        self.0.get_mut().write_all(&query.0).map_err(explained)
    }

    fn receive<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        self.0.read_exact(&mut bytes).map_err(explained)?;
        Ok(bytes)
    }

    fn receive_value(&mut self) -> io::Result<Vec<u8>> {
        let length = u64::from_ne_bytes(self.receive()?);
        if length > MAX_VALUE_BYTES {
            return Err(io::Error::other(format!("it sent a value of {length} bytes")));
        }
        let mut value = vec![0; length as usize];
        self.0.read_exact(&mut value).map_err(explained)?;
        Ok(value)
    }
}

impl Store for TcpStore {
    fn address(&self) -> Option<SocketAddr> {
        self.0.get_ref().peer_addr().ok()
    }

    fn add(&mut self, key: &str, amount: i64) -> io::Result<i64> {
        self.send(Query::new(Kind::Add).key(key).raw(&amount.to_ne_bytes()))?;
        self.receive().map(i64::from_ne_bytes)
    }

    fn set(&mut self, key: &str, value: &[u8]) -> io::Result<()> {
        self.send(Query::new(Kind::Set).key(key).value(value))
    }

    /// The server may only be asked for keys that are set, and says only whether all of them are.
    fn get(&mut self, keys: &[String]) -> io::Result<Vec<Option<Vec<u8>>>> {
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        self.send(Query::new(Kind::Check).keys(keys))?;
        if self.receive()? == [ALL_SET] {
            self.send(Query::new(Kind::MultiGet).keys(keys))?;
            return keys.iter().map(|_| self.receive_value().map(Some)).collect();
        }
        if keys.len() == 1 {
            return Ok(vec![None]);
        }
        let (first, second) = keys.split_at(keys.len() / 2);
        Ok([self.get(first)?, self.get(second)?].concat())
    }

    fn compare_set(&mut self, key: &str, expected: &[u8], value: &[u8]) -> io::Result<Vec<u8>> {
        self.send(Query::new(Kind::CompareSet).key(key).value(expected).value(value))?;
        self.receive_value()
    }

    fn delete(&mut self, key: &str) -> io::Result<()> {
        self.send(Query::new(Kind::Delete).key(key))?;
        self.receive::<8>().map(drop)
    }
}

fn explained(error: io::Error) -> io::Error {
    match error.kind() {
        ErrorKind::WouldBlock => io::Error::other(format!("it was silent for {TIMEOUT:?}")),
        ErrorKind::UnexpectedEof => io::Error::other("it closed the connection"),
        _ => error,
    }
}
