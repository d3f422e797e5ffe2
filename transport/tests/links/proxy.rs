//! A proxy on loopback that cuts, delays and corrupts both directions, by a seed.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use dyn_prof_transport::Address;
use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// The most bytes between two mishaps.
const GAP: u64 = 20_000;

pub struct Proxy {
    pub address: Address,
    pub target: Mutex<Option<Address>>,
    pub cuts: AtomicU64,
    pub corruptions: AtomicU64,
}

impl Proxy {
    pub fn start(target: Option<&Address>, seed: u64) -> Arc<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Arc::new(Self {
            address: Address::parse(&listener.local_addr().unwrap().to_string()).unwrap(),
            target: Mutex::new(target.cloned()),
            cuts: 0.into(),
            corruptions: 0.into(),
        });
        let shared = proxy.clone();
        thread::spawn(move || {
            for (number, client) in (0..).zip(listener.incoming().flatten()) {
                let _ = shared.join(client, seed << 32 | number << 1);
            }
        });
        proxy
    }

    fn join(self: &Arc<Self>, client: TcpStream, seed: u64) -> io::Result<()> {
        let target = self.target.lock();
        let Some(address) = &*target else { return Ok(()) };
        let server = TcpStream::connect(address.to_string())?;
        for (from, to, seed) in [(&client, &server, seed), (&server, &client, seed | 1)] {
            let (proxy, from, to) = (self.clone(), from.try_clone()?, to.try_clone()?);
            to.set_nodelay(true)?;
            thread::spawn(move || {
                let _ = proxy.relay(&from, &to, seed);
                let _ = [from, to].map(|socket| socket.shutdown(Shutdown::Both));
            });
        }
        Ok(())
    }

    /// Mishaps fall on offsets in the stream, so they do not depend on how it is split into reads.
    fn relay(&self, mut from: &TcpStream, mut to: &TcpStream, seed: u64) -> io::Result<()> {
        for mishap in 0u64.. {
            let random = xxh3_64_with_seed(&mishap.to_le_bytes(), seed);
            io::copy(&mut from.take((random >> 8) % GAP), &mut to)?;
            let mut byte = [0];
            from.read_exact(&mut byte)?;
            match random % 8 {
                0 => break,
                // Only ever lower: a TLS record that seems longer is noticed by a timeout alone.
                1 if byte[0] != 0 => {
                    self.corruptions.fetch_add(1, Relaxed);
                    byte[0] &= byte[0] - 1;
                }
                _ => thread::sleep(Duration::from_millis((random >> 3) % 4)),
            }
            to.write_all(&byte)?;
        }
        self.cuts.fetch_add(1, Relaxed);
        Ok(())
    }
}
