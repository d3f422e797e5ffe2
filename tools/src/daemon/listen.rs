//! Accepting connections, so that no client can keep another out.

use std::io::{self, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use dyn_prof_os::host;
use dyn_prof_transport::tls;
use parking_lot::{Condvar, Mutex};

use super::caller::Caller;
use super::{Daemon, log};
use crate::failure::{Failure, Result};
use crate::rpc::Timed;

/// How long a client has to send its whole request, and again to take the reply.
const PATIENCE: Duration = Duration::from_secs(3);
/// How many connections a port serves at once.
const SEATS: usize = 128;

/// One request and one reply.
#[derive(Clone, Copy)]
pub struct Protocol {
    pub read: fn(&mut dyn Read) -> io::Result<Vec<u8>>,
    pub reply: fn(&Daemon, Caller, &[u8]) -> io::Result<Vec<u8>>,
}

/// A port that is bound.
pub struct Door {
    listeners: Vec<TcpListener>,
    tls: Option<tls::Server>,
}

impl Door {
    /// Binds `port`, which came from `flag`, on `address` or else on loopback.
    pub fn open(
        address: Option<IpAddr>,
        port: u16,
        flag: &str,
        tls: Option<tls::Server>,
    ) -> Result<Self> {
        let listeners = match address {
            Some(address) => TcpListener::bind((address, port)).map(|it| vec![it]),
            // A port that is free in one family may be taken in the other.
            None if port == 0 => {
                (0..8).fold(loopback(0), |bound, _| bound.or_else(|_| loopback(0)))
            }
            None => loopback(port),
        };
        let listeners = listeners.map_err(|error| {
            Failure::bad_answer(format!(
                "cannot listen on port {port}: {error}; stop the daemon that has it, or change {flag} or --bind"
            ))
        })?;
        Ok(Self { listeners, tls })
    }

    /// Starts serving, and says where.
    pub fn serve(self, name: &str, daemon: &Arc<Daemon>, protocol: Protocol) -> Result<()> {
        let addresses = self.listeners.iter().filter_map(|it| it.local_addr().ok());
        let addresses: Vec<_> = addresses.map(|it| it.to_string()).collect();
        let security = if self.tls.is_some() { ", with mutual TLS" } else { "" };
        let room = Arc::new(Room {
            daemon: daemon.clone(),
            protocol,
            tls: self.tls,
            guests: Mutex::default(),
            vacancy: Condvar::new(),
        });
        for listener in self.listeners {
            let room = room.clone();
            host::spawn("dyn-prof-accept", move || room.accept_from(&listener)).map_err(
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

struct Room {
    daemon: Arc<Daemon>,
    protocol: Protocol,
    tls: Option<tls::Server>,
    /// Oldest first.
    guests: Mutex<Vec<Guest>>,
    vacancy: Condvar,
}

struct Guest {
    socket: Arc<TcpStream>,
    from: IpAddr,
    /// Whether we wait for it, rather than it for us.
    is_awaited: bool,
}

/// A guest's place in the room, until it is dropped.
struct Seat(Arc<Room>, Arc<TcpStream>);

impl Room {
    fn accept_from(self: &Arc<Self>, listener: &TcpListener) {
        loop {
            match listener.accept() {
                Ok((socket, peer)) => {
                    if let Some(seat) = self.admit(socket, peer.ip()) {
                        let _ = host::spawn("dyn-prof-call", move || drop(seat.attend()));
                    }
                }
                // Out of descriptors, most likely. Some will be free soon.
                Err(_) => std::thread::sleep(Duration::from_millis(50)),
            }
        }
    }

    /// Finds `socket` a seat, at the cost of a dawdler if the room is full.
    fn admit(self: &Arc<Self>, socket: TcpStream, from: IpAddr) -> Option<Seat> {
        let mut guests = self.guests.lock();
        if guests.len() >= SEATS {
            let seated: Vec<_> = guests.iter().map(|it| (it.from, it.is_awaited)).collect();
            let _ = guests[dawdler(&seated)?].socket.shutdown(Shutdown::Both);
            let wait = self.vacancy.wait_while_for(&mut guests, |it| it.len() >= SEATS, PATIENCE);
            if wait.timed_out() {
                return None;
            }
        }
        let socket = Arc::new(socket);
        guests.push(Guest { socket: socket.clone(), from, is_awaited: true });
        Some(Seat(self.clone(), socket))
    }
}

/// Among the guests that are awaited, the oldest from the address that has the most.
fn dawdler(guests: &[(IpAddr, bool)]) -> Option<usize> {
    let crowd = |guest| guests.iter().filter(|other| *other == guest).count();
    let awaited = guests.iter().enumerate().filter(|(_, (_, is_awaited))| *is_awaited);
    awaited.rev().max_by_key(|(_, guest)| crowd(*guest)).map(|(index, _)| index)
}

impl Seat {
    fn attend(&self) -> io::Result<()> {
        let mut socket = Timed::new(&self.1, PATIENCE);
        let Some(tls) = &self.0.tls else { return self.converse(&mut socket) };
        let mut stream = tls.accept(socket)?;
        self.converse(&mut stream)?;
        stream.conn.send_close_notify();
        stream.flush()
    }

    fn converse(&self, stream: &mut (impl Read + Write)) -> io::Result<()> {
        let Room { daemon, protocol, .. } = &*self.0;
        let request = (protocol.read)(stream)?;
        self.set_awaited(false);
        let reply = (protocol.reply)(daemon, Caller::of(&self.1)?, &request)?;
        self.set_awaited(true);
        stream.write_all(&reply)?;
        stream.flush()
    }

    fn set_awaited(&self, is_awaited: bool) {
        let mut guests = self.0.guests.lock();
        if let Some(guest) = guests.iter_mut().find(|it| Arc::ptr_eq(&it.socket, &self.1)) {
            guest.is_awaited = is_awaited;
        }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.0.guests.lock().retain(|guest| !Arc::ptr_eq(&guest.socket, &self.1));
        self.0.vacancy.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crowd_loses_its_oldest_dawdler_and_nobody_loses_a_call_in_progress() {
        let (lone, crowd) = (IpAddr::from([10, 0, 0, 1]), IpAddr::from([10, 0, 0, 2]));
        assert_eq!(dawdler(&[(lone, true), (crowd, false), (crowd, true), (crowd, true)]), Some(2));
        assert_eq!(dawdler(&[(crowd, false), (crowd, false)]), None);
    }
}
