//! Files that get their names only when they are whole.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::path::PathBuf;

use rustix::fs::{self, AtFlags, Mode, OFlags};
use rustix::io::Errno;

use super::Dir;
use crate::host;

/// The one way to link a nameless file that needs no privilege.
fn path_in_proc(file: &File) -> PathBuf {
    format!("/proc/thread-self/fd/{}", file.as_raw_fd()).into()
}

/// How the name of a draft ends, where it needs one.
pub const DRAFT_SUFFIX: &str = ".partial";

/// A file that is being written. It vanishes unless it is given a name.
#[derive(Debug)]
pub struct Draft {
    pub file: File,
    dir: Dir,
    /// Its hidden name, where it cannot do without one.
    name: Option<String>,
}

impl Draft {
    /// Gives it the first of `names` that is free.
    pub fn publish(&self, names: impl IntoIterator<Item = String>) -> io::Result<PathBuf> {
        self.flush()?;
        for name in names {
            match self.take_name(&name) {
                Ok(()) => return Ok(self.dir.path.join(name)),
                Err(Errno::EXIST) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Err(io::ErrorKind::AlreadyExists.into())
    }

    /// Puts it in the place of `name`.
    pub fn replace(self, name: &str) -> io::Result<()> {
        self.flush()?;
        if let Some(hidden) = &self.name {
            return self.dir.rename(hidden, name);
        }
        // A link cannot replace. The stopover is always the same, so the next writer clears it.
        let stopover = format!(".{name}{DRAFT_SUFFIX}");
        let _ = self.dir.remove(&stopover);
        self.take_name(&stopover)?;
        self.dir.rename(&stopover, name)
    }

    /// Gives it `name`, unless that is taken.
    fn take_name(&self, name: &str) -> Result<(), Errno> {
        match &self.name {
            Some(hidden) => self.dir.name_if_free(hidden, name),
            None => {
                let nameless = path_in_proc(&self.file);
                fs::linkat(fs::CWD, nameless, &self.dir.handle, name, AtFlags::SYMLINK_FOLLOW)
            }
        }
    }

    /// NFS sends a file's data, and reports a full disk, when any descriptor of it is closed.
    fn flush(&self) -> io::Result<()> {
        let copy = std::os::fd::IntoRawFd::into_raw_fd(self.file.try_clone()?);
        // SAFETY: `copy` is open, nothing else owns it, and it is not used again.
        Ok(unsafe { rustix::io::try_close(copy) }?)
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        if let Some(hidden) = &self.name {
            let _ = self.dir.remove(hidden);
        }
    }
}

impl Dir {
    /// Starts a file that has no final name yet.
    pub fn draft(&self) -> io::Result<Draft> {
        match self.create_nameless() {
            Some(file) => Ok(Draft { file, dir: self.clone(), name: None }),
            None => self.hidden_draft(),
        }
    }

    pub(super) fn hidden_draft(&self) -> io::Result<Draft> {
        let name = format!(".{:x}{DRAFT_SUFFIX}", host::unique());
        Ok(Draft { file: self.create(&name)?, dir: self.clone(), name: Some(name) })
    }

    /// Makes a file that not even a killed process leaves behind. NFS, for one, has none.
    fn create_nameless(&self) -> Option<File> {
        let flags = OFlags::RDWR | OFlags::TMPFILE;
        let file = File::from(self.open_at(".".as_ref(), flags, Mode::RUSR | Mode::WUSR).ok()?);
        self.access.grant(&file, 0o600, 0o060);
        path_in_proc(&file).exists().then_some(file)
    }

    /// Fails unless a file can be written in it now. A full disk shows only once data is sent.
    pub fn check_writable(&self) -> io::Result<()> {
        self.draft_of(b"\n")?.flush()
    }

    /// Starts a file with `content`.
    pub fn draft_of(&self, content: &[u8]) -> io::Result<Draft> {
        let mut draft = self.draft()?;
        draft.file.write_all(content)?;
        Ok(draft)
    }
}
