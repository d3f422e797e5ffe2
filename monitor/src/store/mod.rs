//! The key-value store that a job already runs on, and that carries what crosses hosts.

mod tcp;

use std::io;
use std::net::SocketAddr;

pub use self::tcp::TcpStore;

/// A connection to the job's store. Each call must time out within seconds.
pub trait Store: Send {
    /// Where it is, if it is a [`TcpStore`].
    fn address(&self) -> Option<SocketAddr> {
        None
    }
    /// Adds to the counter `key`, which starts at 0, and returns its new value.
    fn add(&mut self, key: &str, amount: i64) -> io::Result<i64>;
    fn set(&mut self, key: &str, value: &[u8]) -> io::Result<()>;
    /// The values of those of `keys` that are set. It does not wait for the others.
    fn get(&mut self, keys: &[String]) -> io::Result<Vec<Option<Vec<u8>>>>;
    /// Sets `key` if it holds `expected`, where empty is unset, and returns what it then holds.
    fn compare_set(&mut self, key: &str, expected: &[u8], value: &[u8]) -> io::Result<Vec<u8>>;
    fn delete(&mut self, key: &str) -> io::Result<()>;
}

pub trait Connector: Send + Sync {
    /// Whether the job has made its process group. This must be cheap.
    fn is_ready(&self) -> bool;
    /// A new connection, or `None` if this job has no store, or no other hosts.
    fn connect(&self) -> io::Result<Option<Box<dyn Store>>>;
}
