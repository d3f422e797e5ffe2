//! A private directory on a local disk, where a backend writes its raw trace.

use std::fs::File;
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::PathBuf;
use std::time::Duration;

use dyn_prof_monitor::host;
use tempfile::TempDir;

const PREFIX: &str = "dyn_prof-scratch-";

/// Removed when dropped, and by [`sweep`] if its process is killed.
pub struct Scratch {
    dir: TempDir,
    _lock: File,
}

impl Scratch {
    pub fn new() -> io::Result<Self> {
        let private = PermissionsExt::from_mode(0o700);
        let dir = tempfile::Builder::new().prefix(PREFIX).permissions(private).tempdir().map_err(
            |error| {
                io::Error::other(format!(
                    "no scratch space ({error}); set TMPDIR to a local disk with room"
                ))
            },
        )?;
        let lock = File::open(dir.path())?;
        // A file system without locks only means that nobody sweeps it.
        let _ = lock.try_lock();
        Ok(Self { dir, _lock: lock })
    }

    pub fn trace_path(&self) -> PathBuf {
        self.dir.path().join("trace.json")
    }

    /// For one capture's steps of a trace that several share.
    pub fn slice_path(&self) -> PathBuf {
        self.dir.path().join("slice.json")
    }

    pub fn attachments_dir(&self) -> PathBuf {
        self.dir.path().join("attachments")
    }
}

/// Removes this user's scratch directories whose processes are dead.
pub fn sweep() {
    /// Longer than it takes to lock a new one.
    const YOUTH: Duration = Duration::from_secs(2);
    let is_own_and_old = |it: std::fs::Metadata| {
        let age = it.modified().ok().and_then(|at| at.elapsed().ok());
        it.is_dir() && it.uid() == host::user() && age.is_some_and(|age| age > YOUTH)
    };
    for entry in std::fs::read_dir(std::env::temp_dir()).into_iter().flatten().flatten() {
        if entry.file_name().to_string_lossy().starts_with(PREFIX)
            && entry.metadata().is_ok_and(is_own_and_old)
            && File::open(entry.path()).is_ok_and(|dir| dir.try_lock().is_ok())
        {
            let _ = std::fs::remove_dir_all(entry.path());
        }
    }
}
