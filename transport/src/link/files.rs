//! Links through a shared directory, which is polled, since NFS tells of no change.
//!
//! A client makes a directory `link.<host>.<rank>.<unique>` with the file `offer` in it, and the
//! server that renames that file has the link. Each side then writes its stream as numbered files,
//! which the other removes as it reads them. Either hangs up by removing the directory.

use std::fs::{DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use dyn_prof_os::dir::Dir;
use dyn_prof_os::host;

use super::{Link, NewLink};
use crate::Dropped;

const PREFIX: &str = "link.";
const OFFER: &str = "offer";
const TO_SERVER: &str = "calls";
const TO_CLIENT: &str = "verdicts";
/// The most that one file holds, so that a large call is read while it is written.
const PIECE: usize = 8 << 20;
/// A file costs as much as hundreds of small calls, so after each they get this long to gather.
const GATHERING: Duration = Duration::from_millis(2);
const SLOWEST_POLL: Duration = Duration::from_millis(50);
/// A link that is alive changes with each heartbeat. One this old has lost both its sides.
const ABANDONED: Duration = Duration::from_secs(600);

/// Opens the shared directory, and makes it, private, if it is absent.
fn open_shared(path: &Path) -> io::Result<Option<Dir>> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    let dir = Dir::open(path, None)?;
    let is_open_to_all = dir.metadata()?.mode() & 0o002 != 0;
    Ok((!is_open_to_all).then_some(dir))
}

pub fn dial(path: &Path, rank: u32, silence: Duration) -> Result<Link, Dropped> {
    let shared = open_shared(path).map_err(|_| Dropped::Unwritable)?.ok_or(Dropped::OpenToAll)?;
    let name = format!("{PREFIX}{}.{rank}.{:x}", host::name(), host::unique());
    let channel = Channel::new(shared.make_new_child([name]).map_err(|_| Dropped::Unwritable)?);
    channel.dir.create(OFFER).map_err(|_| Dropped::Unwritable)?;
    Ok(channel.link(TO_CLIENT, TO_SERVER, silence))
}

pub struct Acceptor(Dir);

impl Acceptor {
    pub fn open(path: &Path) -> Result<Self, String> {
        let shown = path.display();
        let failed = |error| format!("cannot write in {shown}: {error}; name another directory");
        let shared = open_shared(path).map_err(failed)?.ok_or_else(|| {
            format!("all users may write {shown}; name another directory, or run chmod o-w on it")
        })?;
        shared.draft().map_err(failed)?;
        for name in links_in(&shared).filter(|name| shared.age(name) > ABANDONED) {
            let _ = shared.child(name).inspect(clear_away);
        }
        Ok(Self(shared))
    }

    pub fn accept(&self, silence: Duration) -> Vec<NewLink> {
        std::thread::sleep(SLOWEST_POLL);
        let claim = |name: String| {
            let dir = self.0.child(&name).ok()?;
            dir.names().ok()?.iter().find(|it| *it == OFFER)?;
            dir.rename(OFFER, "claimed").ok()?;
            let link = Channel::new(dir).link(TO_SERVER, TO_CLIENT, silence);
            Some(NewLink { peer: name, hang_up: link.hang_up.clone(), open: Box::new(|| Ok(link)) })
        };
        links_in(&self.0).filter_map(claim).collect()
    }
}

fn links_in(shared: &Dir) -> impl Iterator<Item = String> {
    shared.names().unwrap_or_default().into_iter().filter(|name| name.starts_with(PREFIX))
}

fn clear_away(dir: &Dir) {
    // The other side may add a file meanwhile, but it will clear up too.
    for name in dir.names().unwrap_or_default() {
        let _ = dir.remove(&name);
    }
    let _ = std::fs::remove_dir(dir.path());
}

/// One side's hold on a link's directory, which goes with it.
struct Channel {
    dir: Dir,
    is_hung_up: Arc<AtomicBool>,
}

impl Channel {
    fn new(dir: Dir) -> Self {
        Self { dir, is_hung_up: Arc::default() }
    }

    fn link(self, incoming: &'static str, outgoing: &'static str, silence: Duration) -> Link {
        let (is_hung_up, channel) = (self.is_hung_up.clone(), Arc::new(self));
        let pieces = |stream| Pieces { channel: channel.clone(), stream, count: 0 };
        Link::new(
            Incoming { pieces: pieces(incoming), listed: Vec::new(), file: None, silence },
            Outgoing { pieces: pieces(outgoing), unsent: Vec::new() },
            Arc::new(move || is_hung_up.store(true, Relaxed)),
        )
    }

    fn open_dir(&self) -> io::Result<&Dir> {
        if self.is_hung_up.load(Relaxed) || self.dir.metadata()?.nlink() == 0 {
            return Err(io::ErrorKind::ConnectionReset.into());
        }
        Ok(&self.dir)
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        clear_away(&self.dir);
    }
}

/// The files of one direction.
struct Pieces {
    channel: Arc<Channel>,
    stream: &'static str,
    count: u64,
}

impl Pieces {
    fn next_name(&self) -> String {
        format!("{}.{}", self.stream, self.count)
    }
}

struct Incoming {
    pieces: Pieces,
    /// The names at the last look, in order, so that a backlog takes one listing.
    listed: Vec<String>,
    /// The piece that is being read, and its name.
    file: Option<(File, String)>,
    silence: Duration,
}

impl Incoming {
    fn await_piece(&mut self) -> io::Result<(File, String)> {
        let (name, started) = (self.pieces.next_name(), Instant::now());
        loop {
            let dir = self.pieces.channel.open_dir()?;
            // NFS would remember a failed lookup, so the name is not tried until it is listed.
            if self.listed.binary_search(&name).is_err() {
                self.listed = dir.names()?;
            }
            if self.listed.binary_search(&name).is_ok() {
                self.pieces.count += 1;
                return Ok((dir.open_file(&name)?, name));
            }
            let waited = started.elapsed();
            if waited > self.silence {
                return Err(io::ErrorKind::TimedOut.into());
            }
            std::thread::sleep((waited / 4).clamp(Duration::from_millis(1), SLOWEST_POLL));
        }
    }
}

impl Read for Incoming {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let (mut file, name) = self.file.take().map_or_else(|| self.await_piece(), Ok)?;
            let count = file.read(buffer)?;
            if count > 0 || buffer.is_empty() {
                self.file = Some((file, name));
                return Ok(count);
            }
            // NFS keeps a file that is removed while it is open, under another name.
            drop(file);
            self.pieces.channel.dir.remove(&name)?;
        }
    }
}

struct Outgoing {
    pieces: Pieces,
    unsent: Vec<u8>,
}

impl Outgoing {
    fn publish(&mut self) -> io::Result<()> {
        let draft = self.pieces.channel.open_dir()?.draft_of(&self.unsent)?;
        draft.publish([self.pieces.next_name()])?;
        self.pieces.count += 1;
        self.unsent.clear();
        Ok(())
    }
}

impl Write for Outgoing {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.unsent.len() == PIECE {
            self.publish()?;
        }
        self.unsent.write(&bytes[..bytes.len().min(PIECE - self.unsent.len())])
    }

    fn flush(&mut self) -> io::Result<()> {
        if !self.unsent.is_empty() {
            self.publish()?;
            std::thread::sleep(GATHERING);
        }
        Ok(())
    }
}
