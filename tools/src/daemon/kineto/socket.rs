//! The socket that Kineto polls.

use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::UnixDatagram;

use rustix::io::Errno;
use rustix::net::{self, SocketAddrUnix};

/// Kineto counts the terminator as part of an abstract name.
const ABSTRACT_NAME: &[u8] = b"dynolog\0";
const CLIENT_PREFIX: &[u8] = b"dynoconfigclient";

/// Who sent a datagram, as the kernel says.
#[derive(Debug, Clone, Copy)]
pub struct Sender {
    pub user: u32,
    /// In the daemon's namespace, or 0 if it has none there.
    pub pid: u32,
}

#[derive(Debug)]
pub struct Socket {
    socket: UnixDatagram,
    /// `KINETO_IPC_SOCKET_DIR`, letter for letter.
    dir: Option<String>,
}

impl Socket {
    /// Binds the name that a process with our environment would poll.
    pub fn bind() -> Result<Self, String> {
        let dir = std::env::var("KINETO_IPC_SOCKET_DIR").ok().filter(|dir| !dir.is_empty());
        let path = dir.as_ref().map(|dir| format!("{dir}/dynolog"));
        let socket = bind(path.as_deref()).map_err(|error| {
            let name = path.as_deref().unwrap_or("@dynolog");
            format!("cannot bind Kineto's socket {name}: {error}; stop the other daemon, or change KINETO_IPC_SOCKET_DIR")
        })?;
        Ok(Self { socket, dir })
    }

    /// Waits for a datagram, and returns its length and where it came from.
    pub fn receive(&self, buffer: &mut [u8]) -> Option<(usize, SocketAddrUnix, Sender)> {
        // rustix's credentials cannot hold the pid 0, so it only peeks at the address.
        let (_, _, address) =
            net::recvfrom(&self.socket, &mut [0u8; 0], net::RecvFlags::PEEK).ok()?;
        let (length, sender) = receive_with_sender(&self.socket, buffer)?;
        Some((length, address?.try_into().ok()?, sender))
    }

    /// Whether `sender` expects replies from our name. It aborts on one from any other spelling.
    pub fn may_answer(&self, sender: &SocketAddrUnix) -> bool {
        let name = match &self.dir {
            None => sender.abstract_name(),
            Some(dir) => sender
                .path_bytes()
                .and_then(|it| it.strip_prefix(dir.as_bytes())?.strip_prefix(b"/")),
        };
        name.is_some_and(|name| name.starts_with(CLIENT_PREFIX) && !name.contains(&b'/'))
    }

    /// Never waits, since the process may have stopped reading.
    pub fn send(&self, datagram: &[u8], to: &SocketAddrUnix) -> bool {
        net::sendto(&self.socket, datagram, net::SendFlags::DONTWAIT, to).is_ok()
    }
}

fn receive_with_sender(socket: &UnixDatagram, buffer: &mut [u8]) -> Option<(usize, Sender)> {
    /// Has room for nothing else, so that a sender cannot pass us descriptors.
    #[repr(C)]
    struct Control(libc::cmsghdr, libc::ucred);

    let mut data = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    // SAFETY: all zeros is valid for these C structures, and `message` points only to `data` and
    // `control`, with their true sizes. Both outlive the call, as does `buffer`.
    let (length, Control(header, credentials)) = unsafe {
        let (mut control, mut message): (Control, libc::msghdr) = std::mem::zeroed();
        (message.msg_iov, message.msg_iovlen) = (&raw mut data, 1);
        message.msg_control = (&raw mut control).cast();
        message.msg_controllen = size_of::<Control>() as _;
        (libc::recvmsg(socket.as_raw_fd(), &mut message, 0), control)
    };
    let sender = Sender { user: credentials.uid, pid: credentials.pid as u32 };
    (header.cmsg_type == libc::SCM_CREDENTIALS).then_some((length.try_into().ok()?, sender))
}

fn bind(path: Option<&str>) -> io::Result<UnixDatagram> {
    let socket = UnixDatagram::unbound()?;
    net::sockopt::set_socket_passcred(&socket, true)?;
    let Some(path) = path else {
        net::bind(&socket, &SocketAddrUnix::new_abstract_name(ABSTRACT_NAME)?)?;
        return Ok(socket);
    };
    let address = SocketAddrUnix::new(path)?;
    let is_socket = std::fs::symlink_metadata(path).is_ok_and(|it| it.file_type().is_socket());
    if is_socket && is_abandoned(&address) {
        std::fs::remove_file(path)?;
    }
    net::bind(&socket, &address)?;
    // Any user's process may poll. The kernel says whose it is.
    std::fs::set_permissions(path, PermissionsExt::from_mode(0o666))?;
    Ok(socket)
}

/// Whether nobody has `address` any more. Connecting a datagram socket sends nothing.
pub fn is_abandoned(address: &SocketAddrUnix) -> bool {
    let connect = |probe: UnixDatagram| net::connect(probe, address);
    matches!(UnixDatagram::unbound().map(connect), Ok(Err(Errno::CONNREFUSED | Errno::NOENT)))
}
