//! Calling daemons.

use std::fmt;
use std::io::{self, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

use dyn_prof_analysis::parallel;
use dyn_prof_transport::tls;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::timed::Timed;
use super::{Call, frame};

const MAX_REPLY_BYTES: usize = 64 << 20;
/// Well below the usual limit of 1024 open files.
pub(super) const AT_ONCE: usize = 256;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Address {
    pub host: String,
    /// Unless it is the same for all.
    pub port: Option<u16>,
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.port {
            Some(port) if self.host.contains(':') => write!(f, "[{}]:{port}", self.host),
            Some(port) => write!(f, "{}:{port}", self.host),
            None => f.write_str(&self.host),
        }
    }
}

/// Some daemons, and how to reach them.
#[derive(Debug)]
pub struct Daemons {
    pub addresses: Vec<Address>,
    pub port: u16,
    pub tls: Option<tls::Client>,
    /// For a connection, and again for its reply.
    pub timeout: Duration,
}

impl Daemons {
    /// Makes `call` to all of them at once.
    pub fn call_all<T: DeserializeOwned + Send + Sync>(
        &self,
        call: &Call,
    ) -> impl Iterator<Item = (&Address, Result<T, String>)> + use<'_, T> {
        let replies = parallel::map(&self.addresses, AT_ONCE, |address| self.call(address, call));
        self.addresses.iter().zip(replies)
    }

    /// The daemon's reply, or its refusal, or why there is neither.
    pub fn call<T: DeserializeOwned>(&self, address: &Address, call: &Call) -> Result<T, String> {
        let port = address.port.unwrap_or(self.port);
        let body = serde_json::to_vec(call).map_err(|error| error.to_string())?;
        let socket = self.connect(&address.host, port).map_err(|error| {
            format!("cannot connect to port {port}: {error}; check that `dyn-prof daemon` runs there, and its --bind and --port")
        })?;
        let socket = Timed::new(&socket, self.timeout);
        let reply = match &self.tls {
            Some(tls) => tls.connect(&address.host, socket).and_then(|it| exchange(it, &body)),
            None => exchange(socket, &body),
        };
        let reply = reply.map_err(|error| {
            format!("no reply: {error}; check that it is dyn-prof's daemon, and that both ends have --certs-dir or neither has")
        })?;
        match reply["error"].as_str() {
            Some(refusal) => Err(refusal.to_owned()),
            None => serde_json::from_value(reply).map_err(|error| {
                format!("cannot read the reply: {error}; use the same dyn-prof on both ends")
            }),
        }
    }

    fn connect(&self, host: &str, port: u16) -> io::Result<TcpStream> {
        let mut outcome = Err(io::Error::other("the name has no address"));
        for address in (host, port).to_socket_addrs()? {
            outcome = outcome.or_else(|_| TcpStream::connect_timeout(&address, self.timeout));
        }
        outcome
    }
}

fn exchange(mut stream: impl Read + Write, body: &[u8]) -> io::Result<Value> {
    frame::write(&mut stream, body)?;
    Ok(serde_json::from_slice(&frame::read(&mut stream, MAX_REPLY_BYTES)?)?)
}
