//! The segments' files in `/dev/shm`: naming, making, finding and removing them.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use dyn_prof_os::host;
use dyn_prof_protocol::status::SegmentLocation;
use rustix::fs::FallocateFlags;
use rustix::io::{Errno, retry_on_intr};

use super::layout::VERSION;
use super::locks::Lock;
use super::mapping::BYTES;
use crate::control::ControlDir;

const SHM: &str = "/dev/shm";
pub(super) const GATE_TIMEOUT: Duration = Duration::from_secs(5);

/// The name of a segment: `dyn_prof.v<layout>.<user>.<hash of the control directory's path>`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Name {
    /// The version of its layout.
    pub version: u32,
    /// The user whose job it is.
    pub user: u32,
    dir_hash: u64,
}

impl Name {
    /// The segment that this user's processes share for `dir`.
    pub fn of(dir: &ControlDir) -> Self {
        let dir_hash = xxhash_rust::xxh3::xxh3_64(dir.path().as_os_str().as_bytes());
        Self { version: VERSION, user: host::user(), dir_hash }
    }

    /// The segments on this host, live or dead, of any user and version.
    pub fn all() -> Vec<Self> {
        let entries = std::fs::read_dir(SHM).into_iter().flatten().flatten();
        entries.filter_map(|entry| Self::parse(entry.file_name().to_str()?)).collect()
    }

    fn parse(text: &str) -> Option<Self> {
        let mut parts = text.strip_prefix("dyn_prof.v")?.splitn(3, '.');
        let (version, user) = (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
        Some(Self { version, user, dir_hash: u64::from_str_radix(parts.next()?, 16).ok()? })
    }

    /// Whether it is for `dir`, whatever its user and version.
    pub fn is_for(self, dir: &ControlDir) -> bool {
        self.dir_hash == Self::of(dir).dir_hash
    }

    /// Whether this process may open it, and knows its layout.
    pub fn is_readable(self) -> bool {
        self.version == VERSION && [0, self.user].contains(&host::user())
    }

    pub fn path(self) -> PathBuf {
        Path::new(SHM).join(self.to_string())
    }

    /// Opens its file, which must be its user's alone.
    pub(super) fn open(self, create: bool) -> io::Result<File> {
        let foreign = |owner| {
            io::Error::other(format!(
                "it belongs to user {owner}; have them or root remove it, or use another control directory"
            ))
        };
        let mut options = OpenOptions::new();
        options.read(true).write(true).create(create).mode(0o600);
        let opened = options.custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(self.path());
        let metadata = match &opened {
            Ok(file) => file.metadata(),
            Err(_) => self.path().symlink_metadata(),
        };
        match metadata {
            Ok(metadata) if metadata.uid() != self.user => Err(foreign(metadata.uid())),
            Ok(metadata) if !metadata.is_file() => {
                Err(io::Error::other("it is not a file; remove it"))
            }
            _ => opened,
        }
    }

    /// Opens its file with the gate held, making it anew unless it is whole and in use.
    pub(super) fn enter(self) -> io::Result<File> {
        for _ in 0..100 {
            let file = self.open(true)?;
            Lock::Gate.take(&file, GATE_TIMEOUT)?;
            let metadata = file.metadata()?;
            let in_use = Lock::Slots.is_held(&file);
            if metadata.nlink() == 0 {
                // Its last member removed it while we waited.
            } else if in_use && metadata.len() == BYTES as u64 {
                return Ok(file);
            } else if !in_use && metadata.len() == 0 {
                return reserve(file).inspect_err(|_| self.unlink());
            } else {
                // Never emptied in place, since a reader may have it mapped.
                self.unlink();
            }
        }
        Err(io::Error::other("it keeps being removed"))
    }

    /// Removes it if nobody is in it, and says whether it did. `file` must hold the gate.
    pub(super) fn remove_if_unused(self, file: &File) -> bool {
        let unused = !Lock::Slots.is_held(file);
        if unused && file.metadata().is_ok_and(|metadata| metadata.nlink() > 0) {
            self.unlink();
        }
        unused
    }

    fn unlink(self) {
        let _ = std::fs::remove_file(self.path());
    }
}

impl std::fmt::Display for Name {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "dyn_prof.v{}.{}.{:016x}", self.version, self.user, self.dir_hash)
    }
}

/// Takes the pages now, so that a full `/dev/shm` is an error here and not a SIGBUS in a step.
fn reserve(file: File) -> io::Result<File> {
    file.set_permissions(PermissionsExt::from_mode(0o600))?;
    match retry_on_intr(|| rustix::fs::fallocate(&file, FallocateFlags::empty(), 0, BYTES as u64)) {
        Ok(()) => Ok(file),
        Err(Errno::NOSPC) => Err(io::Error::other(format!(
            "{SHM} is full; free {} MiB there, or enlarge it (docker: --shm-size)",
            BYTES.div_ceil(1 << 20)
        ))),
        Err(Errno::NOTSUP) => io::Write::write_all(&mut &file, &vec![0; BYTES]).map(|()| file),
        Err(error) => Err(error.into()),
    }
}

/// Removes the segments of jobs that were killed.
pub fn sweep() {
    for name in Name::all().into_iter().filter(|name| name.is_readable()) {
        if let Ok(file) = name.open(false)
            && Lock::Gate.try_take(&file).is_ok_and(|taken| taken)
        {
            name.remove_if_unused(&file);
            Lock::Gate.release(&file);
        }
    }
}

/// Where the segment `name` is for this process.
pub fn locate(name: Name) -> SegmentLocation {
    SegmentLocation {
        boot: boot_id(),
        device: std::fs::metadata(SHM).map_or(0, |metadata| metadata.dev()),
        name: name.to_string(),
    }
}

/// The name of the segment at `location`, if this process could read it while it is there.
pub fn visible_name(location: &SegmentLocation) -> Option<Name> {
    Name::parse(&location.name).filter(|name| name.is_readable() && *location == locate(*name))
}

/// Whether `location` is under this kernel, though perhaps in another container.
pub fn is_on_this_host(location: &SegmentLocation) -> bool {
    location.boot == boot_id()
}

fn boot_id() -> String {
    let id = std::fs::read_to_string("/proc/sys/kernel/random/boot_id");
    id.map_or_else(|_| host::name().to_owned(), |id| id.trim().to_owned())
}
