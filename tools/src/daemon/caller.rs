//! Who is at the other end of a connection.

use std::net::{IpAddr, SocketAddr, TcpStream};
use std::{fmt, io};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Caller {
    /// A user of this host, on loopback.
    User(u32),
    /// Someone on the network, with a certificate unless the daemon was told to be insecure.
    Network(IpAddr),
}

impl Caller {
    /// Fails for a caller on loopback whom the kernel does not name.
    pub fn of(socket: &TcpStream) -> io::Result<Self> {
        let (theirs, ours) = (plain(socket.peer_addr()?), plain(socket.local_addr()?));
        if !theirs.ip().is_loopback() && !ours.ip().is_loopback() {
            return Ok(Self::Network(theirs.ip()));
        }
        // A table that changes while it is read can skip a line.
        let tables = ["/proc/net/tcp", "/proc/net/tcp6"].into_iter().cycle().take(8);
        let mut tables = tables.filter_map(|path| std::fs::read_to_string(path).ok());
        let user = tables.find_map(|table| owner(&table, theirs, ours));
        user.map(Self::User).ok_or(io::ErrorKind::PermissionDenied.into())
    }

    /// Whether it may see and profile the processes of `user`.
    pub fn reaches(self, user: u32) -> bool {
        match self {
            Self::User(own) => own == 0 || own == user,
            Self::Network(_) => true,
        }
    }
}

impl fmt::Display for Caller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::User(user) => write!(f, "user {user}"),
            Self::Network(address) => address.fmt(f),
        }
    }
}

/// An IPv4 address as such, even if an IPv6 socket shows it.
fn plain(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}

/// The user of the socket from `from` to `to`, in a table such as `/proc/net/tcp`.
fn owner(table: &str, from: SocketAddr, to: SocketAddr) -> Option<u32> {
    table.lines().find_map(|line| {
        let fields: Vec<_> = line.split_whitespace().collect();
        let [_, local, remote, _, _, _, _, user, _, inode, ..] = fields[..] else { return None };
        // A socket that was closed has no inode, and is shown as root's whoever had it.
        let is_it = inode != "0" && endpoint(local)? == from && endpoint(remote)? == to;
        is_it.then(|| user.parse().ok())?
    })
}

/// Reads `0100007F:06F2`: words of an address in host order, and a port.
fn endpoint(text: &str) -> Option<SocketAddr> {
    let (words, port) = text.split_once(':')?;
    let mut bytes = Vec::new();
    for start in (0..words.len()).step_by(8) {
        bytes.extend(u32::from_str_radix(words.get(start..start + 8)?, 16).ok()?.to_ne_bytes());
    }
    let address = match <[u8; 4]>::try_from(bytes) {
        Ok(v4) => IpAddr::from(v4),
        Err(bytes) => IpAddr::from(<[u8; 16]>::try_from(bytes).ok()?),
    };
    Some(plain(SocketAddr::new(address, u16::from_str_radix(port, 16).ok()?)))
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn a_caller_that_has_hung_up_is_nobody_rather_than_root() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let (socket, _) = listener.accept().unwrap();
        assert_eq!(Caller::of(&socket).unwrap(), Caller::User(dyn_prof_os::host::user()));
        drop(client);
        assert!(Caller::of(&socket).is_err());
    }
}
