//! A private directory on a local disk, where a backend writes its raw trace.

use std::fs::File;
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use dyn_prof_monitor::control::ControlDir;
use dyn_prof_os::dir::Dir;
use dyn_prof_os::host;
use tempfile::TempDir;

const PREFIX: &str = "dyn_prof-scratch-";

/// Removed when dropped, and by [`sweep`] if its process is killed.
pub struct Scratch {
    dir: TempDir,
    _lock: File,
}

impl Scratch {
    pub const TRACE: &str = "trace.json";
    pub const ATTACHMENTS: &str = "attachments";

    /// Makes one with room for `bytes`: in `TMPDIR`, or else in the control directory. A profiler
    /// can save its recording only once, so this cannot wait for the first to fail.
    pub fn new(control: &ControlDir, bytes: u64, warn: impl FnOnce(String)) -> io::Result<Self> {
        let usual = Self::in_tmpdir();
        let room = usual.as_ref().map_or(0, Self::room);
        if room > bytes {
            return usual;
        }
        let other = control.reopen().and_then(|dir| Self::make(dir.path(), &shared_prefix()));
        let Some(other) = other.ok().filter(|it| it.room() > room) else { return usual };
        let fault = usual.err().map_or("TMPDIR is short of room".to_owned(), |it| it.to_string());
        warn(format!("the raw trace went through {}: {fault}", control.path().display()));
        Ok(other)
    }

    pub fn in_tmpdir() -> io::Result<Self> {
        let parent = std::env::temp_dir();
        Self::make(&parent, PREFIX).map_err(|error| {
            io::Error::other(format!(
                "no scratch space in {} ({error}); set TMPDIR to a local disk with room",
                parent.display()
            ))
        })
    }

    fn make(parent: &Path, prefix: &str) -> io::Result<Self> {
        Dir::open(parent, None)?.check_writable()?;
        let private = PermissionsExt::from_mode(0o700);
        let dir =
            tempfile::Builder::new().prefix(prefix).permissions(private).tempdir_in(parent)?;
        let lock = File::open(dir.path())?;
        // A file system without locks only means that nobody sweeps it.
        let _ = lock.try_lock();
        Ok(Self { dir, _lock: lock })
    }

    fn room(&self) -> u64 {
        // One that does not tell its size is taken to have enough.
        let disk = rustix::fs::statvfs(self.dir.path()).ok().filter(|it| it.f_blocks > 0);
        disk.map_or(u64::MAX, |it| it.f_bavail.saturating_mul(it.f_frsize))
    }

    pub fn exists(&self) -> bool {
        self.dir.path().is_dir()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }
}

/// In a directory that hosts share, only its own host can tell that one is locked.
fn shared_prefix() -> String {
    format!(".{PREFIX}{}@", host::name())
}

/// Removes this user's scratch directories whose processes are dead.
pub fn sweep(control: &ControlDir) {
    sweep_in(&std::env::temp_dir(), PREFIX);
    sweep_in(control.path(), &shared_prefix());
}

fn sweep_in(parent: &Path, prefix: &str) {
    /// Longer than it takes to lock a new one.
    const MIN_AGE: Duration = Duration::from_secs(2);
    let is_own_and_old = |it: std::fs::Metadata| {
        let age = it.modified().ok().and_then(|at| at.elapsed().ok());
        it.is_dir() && it.uid() == host::user() && age.is_some_and(|age| age > MIN_AGE)
    };
    for entry in std::fs::read_dir(parent).into_iter().flatten().flatten() {
        if entry.file_name().to_string_lossy().starts_with(prefix)
            && entry.metadata().is_ok_and(is_own_and_old)
            && File::open(entry.path()).is_ok_and(|dir| dir.try_lock().is_ok())
        {
            let _ = std::fs::remove_dir_all(entry.path());
        }
    }
}
