//! One look at a request file.

use std::fs::OpenOptions;
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use dyn_prof_os::dir::read_bounded;
use dyn_prof_protocol::request::{self, MAX_FILE_BYTES, ParsedRequest};

use crate::saves::Stamp;

/// A request file as it was at one moment.
#[derive(Debug, Clone)]
pub struct ConfigFile {
    pub stamp: Stamp,
    /// Its bytes.
    pub content: Vec<u8>,
}

impl ConfigFile {
    /// Reads the file at `path`. A FIFO does not block this, nor does a huge file fill memory.
    pub fn read(path: &Path) -> io::Result<Self> {
        // NFS checks with the server on `open`, where `stat` would answer from its cache.
        let file = OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
        let content = read_bounded(&file, MAX_FILE_BYTES)?;
        let metadata = file.metadata()?;
        let nanos = |seconds: i64, part| seconds.saturating_mul(1_000_000_000).saturating_add(part);
        let stamp = Stamp {
            modified_ns: nanos(metadata.mtime(), metadata.mtime_nsec()),
            changed_ns: nanos(metadata.ctime(), metadata.ctime_nsec()),
            inode: metadata.ino(),
            digest: xxhash_rust::xxh3::xxh3_64(&content),
        };
        Ok(Self { stamp, content })
    }

    /// What it asks, or one line that says what is wrong with the file at `path`.
    pub fn parse(&self, path: &Path) -> Result<ParsedRequest, String> {
        request::parse(&self.content).map_err(|error| format!("{}: {error}", path.display()))
    }

    /// One line that says why the file at `path` could not be read.
    pub fn unreadable(path: &Path, error: &io::Error) -> String {
        format!("{}: {error}; save a readable JSON file of at most 1 MiB there", path.display())
    }
}
