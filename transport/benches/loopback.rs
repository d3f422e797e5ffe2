//! The transport on loopback: small calls a second, and large ones against a bare TCP copy.

use std::error::Error;
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use dyn_prof_transport::{Address, Client, ClientOptions, Listener, Server, ServerOptions, tls};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const ROUNDS: usize = 5;
const VERDICT: usize = 200;
const SMALL: usize = 1 << 10;
const SMALL_CALLS: usize = 30_000;
const LARGE_TOTAL: usize = 256 << 20;

/// Made before the clock starts, with every page touched.
fn payloads(count: usize, size: usize) -> Vec<Vec<u8>> {
    (0..count).map(|_| vec![1; size]).collect()
}

fn serve(listen: &Address, certs_dir: Option<&Path>) -> Result<(Server, Address)> {
    let listener = Listener::bind(listen, certs_dir)?;
    let address = listener.address().clone();
    let options = ServerOptions { workers: 4, max_frame_bytes: 512 << 20 };
    Ok((Server::start(listener, options, |_| vec![0; VERDICT], drop)?, address))
}

/// Seconds from starting a client to the last of its verdicts.
fn carry(address: &Address, certs_dir: Option<&Path>, payloads: Vec<Vec<u8>>) -> Result<f64> {
    let (missing, started) = (Arc::new(AtomicUsize::new(payloads.len())), Instant::now());
    let options =
        ClientOptions { rank: 0, certs_dir: certs_dir.map(Into::into), max_bytes: 256 << 20 };
    let count = missing.clone();
    let client = Client::start(address.clone(), options, move |_, outcome| {
        count.fetch_sub(outcome.is_ok().into(), Relaxed);
    })?;
    (0..).zip(payloads).for_each(|(tag, payload)| client.send(tag, 0, payload));
    client.close();
    assert_eq!(missing.load(Relaxed), 0, "calls were dropped");
    Ok(started.elapsed().as_secs_f64())
}

/// Seconds to write the payloads to a socket, whose reader puts each into one and the same buffer.
fn copy(payloads: Vec<Vec<u8>>) -> Result<f64> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let (count, mut buffer) = (payloads.len(), payloads[0].clone());
    let started = Instant::now();
    let mut socket = TcpStream::connect(listener.local_addr()?)?;
    let reader = std::thread::spawn(move || -> io::Result<()> {
        let (mut socket, _) = listener.accept()?;
        (0..count).try_for_each(|_| socket.read_exact(&mut buffer))
    });
    payloads.into_iter().try_for_each(|payload| socket.write_all(&payload))?;
    reader.join().map_err(|_| "the reader panicked")??;
    Ok(started.elapsed().as_secs_f64())
}

/// The round whose first figure is the median.
fn median<const N: usize>(round: impl Fn() -> Result<[f64; N]>) -> Result<[f64; N]> {
    let mut rounds = (0..ROUNDS).map(|_| round()).collect::<Result<Vec<_>>>()?;
    rounds.sort_by(|a, b| a[0].total_cmp(&b[0]));
    Ok(rounds[ROUNDS / 2])
}

fn main() -> Result<()> {
    let dir = tempfile::tempdir()?;
    for (name, text) in tls::issue(&["127.0.0.1".into()], 1)? {
        std::fs::write(dir.path().join(name), text)?;
    }
    let (socket, shared) = (Address::parse("127.0.0.1:0")?, Address::Dir(dir.path().join("calls")));
    let ways =
        [("TCP", &socket, None), ("TLS", &socket, Some(dir.path())), ("files", &shared, None)];

    for (way, address, certs_dir) in ways {
        let (_server, address) = serve(address, certs_dir)?;
        let [seconds] = median(|| Ok([carry(&address, certs_dir, payloads(SMALL_CALLS, SMALL))?]))?;
        let rate = SMALL_CALLS as f64 / seconds;
        println!("calls of 1 KiB a second over {way}: {rate:.0} (target >= 10000)");
    }
    for ((way, address, certs_dir), mib) in
        [(ways[0], 4), (ways[0], 64), (ways[1], 4), (ways[2], 4)]
    {
        let (_server, address) = serve(address, certs_dir)?;
        let large = || payloads(LARGE_TOTAL / (mib << 20), mib << 20);
        let [ratio, ours, bare] = median(|| {
            let (ours, bare) = (carry(&address, certs_dir, large())?, copy(large())?);
            Ok([bare / ours, ours, bare])
        })?;
        let [ours, bare] = [ours, bare].map(|seconds| LARGE_TOTAL as f64 / 1e9 / seconds);
        let target = if way == "TCP" { " (target >= 0.5)" } else { "" };
        println!(
            "calls of {mib} MiB over {way} / a bare TCP copy: {ratio:.2}x{target}; {ours:.2} GB/s / {bare:.2} GB/s"
        );
    }
    Ok(())
}
