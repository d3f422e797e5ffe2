//! Accepting connections, so that no client can keep another out.

use std::io::{self, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use dyn_prof_client::rpc::Timed;
use dyn_prof_client::{Failure, Result};
use dyn_prof_os::host;
use dyn_prof_transport::tls;
use parking_lot::{Condvar, Mutex};

use super::caller::Caller;
use super::{Daemon, log};

/// How long a client has to send its whole request, and again to take the reply.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(3);
/// How many connections a port serves at once.
const MAX_CONNECTIONS: usize = 128;

/// One request and one reply.
#[derive(Clone, Copy)]
pub struct Protocol {
    pub read: fn(&mut dyn Read) -> io::Result<Vec<u8>>,
    pub reply: fn(&Daemon, Caller, &[u8]) -> io::Result<Vec<u8>>,
}

/// A port that is bound.
pub struct Listener {
    sockets: Vec<TcpListener>,
    tls: Option<tls::Server>,
}

impl Listener {
    /// Binds `port`, which came from `flag`, on `address` or else on loopback.
    pub fn open(
        address: Option<IpAddr>,
        port: u16,
        flag: &str,
        tls: Option<tls::Server>,
    ) -> Result<Self> {
        let sockets = match address {
            Some(address) => TcpListener::bind((address, port)).map(|it| vec![it]),
            // A port that is free in one family may be taken in the other.
            None if port == 0 => {
                (0..8).fold(loopback(0), |bound, _| bound.or_else(|_| loopback(0)))
            }
            None => loopback(port),
        };
        let sockets = sockets.map_err(|error| {
            Failure::bad_answer(format!(
                "cannot listen on port {port}: {error}; stop the daemon that has it, or change {flag} or --bind"
            ))
        })?;
        Ok(Self { sockets, tls })
    }

    /// Starts serving, and says where.
    pub fn serve(self, name: &str, daemon: &Arc<Daemon>, protocol: Protocol) -> Result<()> {
        let addresses = self.sockets.iter().filter_map(|it| it.local_addr().ok());
        let addresses: Vec<_> = addresses.map(|it| it.to_string()).collect();
        let security = if self.tls.is_some() { ", with mutual TLS" } else { "" };
        let pool = Arc::new(Pool {
            daemon: daemon.clone(),
            protocol,
            tls: self.tls,
            connections: Mutex::default(),
            freed: Condvar::new(),
        });
        for listener in self.sockets {
            let pool = pool.clone();
            host::spawn("dyn-prof-accept", move || pool.accept_from(&listener)).map_err(
                |error| {
                    Failure::bad_answer(format!(
                        "cannot start a thread: {error}; raise the limit on tasks"
                    ))
                },
            )?;
        }
        log(format!("serving {name} on {}{security}", addresses.join(" and ")));
        Ok(())
    }
}

/// `dyno` tries only the first address of `localhost`, which may be of either family.
fn loopback(port: u16) -> io::Result<Vec<TcpListener>> {
    let v4 = TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
    match TcpListener::bind((Ipv6Addr::LOCALHOST, v4.local_addr()?.port())) {
        Err(error) if error.kind() == io::ErrorKind::AddrInUse => Err(error),
        v6 => Ok([v4].into_iter().chain(v6).collect()),
    }
}

struct Pool {
    daemon: Arc<Daemon>,
    protocol: Protocol,
    tls: Option<tls::Server>,
    /// Oldest first.
    connections: Mutex<Vec<Connection>>,
    freed: Condvar,
}

struct Connection {
    socket: Arc<TcpStream>,
    from: IpAddr,
    /// Whether we wait for it, rather than it for us.
    is_awaited: bool,
}

/// A connection's place in the pool, until it is dropped.
struct Permit(Arc<Pool>, Arc<TcpStream>);

impl Pool {
    fn accept_from(self: &Arc<Self>, listener: &TcpListener) {
        loop {
            match listener.accept() {
                Ok((socket, peer)) => {
                    if let Some(permit) = self.admit(socket, peer.ip()) {
                        let _ = host::spawn("dyn-prof-call", move || drop(permit.serve()));
                    }
                }
                // Out of descriptors, most likely. Some will be free soon.
                Err(_) => std::thread::sleep(Duration::from_millis(50)),
            }
        }
    }

    /// Admits `socket`. If the pool is full, that closes the slowest connection.
    fn admit(self: &Arc<Self>, socket: TcpStream, from: IpAddr) -> Option<Permit> {
        let mut connections = self.connections.lock();
        if connections.len() >= MAX_CONNECTIONS {
            let open: Vec<_> = connections.iter().map(|it| (it.from, it.is_awaited)).collect();
            let _ = connections[slowest(&open)?].socket.shutdown(Shutdown::Both);
            let wait = self.freed.wait_while_for(
                &mut connections,
                |it| it.len() >= MAX_CONNECTIONS,
                CLIENT_TIMEOUT,
            );
            if wait.timed_out() {
                return None;
            }
        }
        let socket = Arc::new(socket);
        connections.push(Connection { socket: socket.clone(), from, is_awaited: true });
        Some(Permit(self.clone(), socket))
    }
}

/// Among the connections that are awaited, the oldest from the address that has the most.
fn slowest(connections: &[(IpAddr, bool)]) -> Option<usize> {
    let peers = |connection| connections.iter().filter(|other| *other == connection).count();
    let awaited = connections.iter().enumerate().filter(|(_, (_, is_awaited))| *is_awaited);
    awaited.rev().max_by_key(|(_, connection)| peers(*connection)).map(|(index, _)| index)
}

impl Permit {
    fn serve(&self) -> io::Result<()> {
        let mut socket = Timed::new(&self.1, CLIENT_TIMEOUT);
        let Some(tls) = &self.0.tls else { return self.answer(&mut socket) };
        let mut stream = tls.accept(socket)?;
        self.answer(&mut stream)?;
        stream.conn.send_close_notify();
        stream.flush()
    }

    fn answer(&self, stream: &mut (impl Read + Write)) -> io::Result<()> {
        let Pool { daemon, protocol, .. } = &*self.0;
        let request = (protocol.read)(stream)?;
        self.set_awaited(false);
        let reply = (protocol.reply)(daemon, Caller::of(&self.1)?, &request)?;
        self.set_awaited(true);
        stream.write_all(&reply)?;
        stream.flush()
    }

    fn set_awaited(&self, is_awaited: bool) {
        let mut connections = self.0.connections.lock();
        if let Some(connection) = connections.iter_mut().find(|it| Arc::ptr_eq(&it.socket, &self.1))
        {
            connection.is_awaited = is_awaited;
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.connections.lock().retain(|connection| !Arc::ptr_eq(&connection.socket, &self.1));
        self.0.freed.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_busiest_address_loses_its_slowest_connection_but_no_call_in_progress() {
        let (lone, peers) = (IpAddr::from([10, 0, 0, 1]), IpAddr::from([10, 0, 0, 2]));
        assert_eq!(slowest(&[(lone, true), (peers, false), (peers, true), (peers, true)]), Some(2));
        assert_eq!(slowest(&[(peers, false), (peers, false)]), None);
    }
}
