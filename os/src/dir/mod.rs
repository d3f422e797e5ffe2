//! Writing into a directory that others may write too.
//!
//! Everything goes through an open handle and never follows a link below it, nothing is
//! overwritten, and a file gets its name only when it is whole.

mod draft;

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rustix::fs::{self, AtFlags, FileType, Gid, Mode, OFlags, RenameFlags, Uid};
use rustix::io::Errno;

pub use self::draft::{DRAFT_SUFFIX, Draft};
use crate::{host, range_lock};

/// Who may use what we make: the owner of the control directory, and its group as far as it does.
#[derive(Debug, Clone, Copy)]
pub struct Access {
    owner: u32,
    group: u32,
    group_bits: u32,
}

impl Access {
    /// The access that a control directory with this metadata grants.
    pub fn like(dir: &std::fs::Metadata) -> Self {
        Self { owner: dir.uid(), group: dir.gid(), group_bits: dir.mode() & 0o2070 }
    }

    /// For this user alone.
    pub fn private() -> Self {
        Self { owner: host::user(), group: rustix::process::getegid().as_raw(), group_bits: 0 }
    }

    fn grant(self, file: &File, user_bits: u32, group_mask: u32) {
        // What root makes for a user's job must be that user's to read and remove.
        let owner = (host::user() == 0).then(|| Uid::from_raw(self.owner));
        let in_group = fs::fchown(file, owner, Some(Gid::from_raw(self.group))).is_ok();
        let group_bits = if in_group { self.group_bits & group_mask } else { 0 };
        // Some file systems have no modes. What we made there is still private as far as can be.
        let _ = fs::fchmod(file, Mode::from_raw_mode(user_bits | group_bits));
    }
}

#[derive(Debug, Clone)]
pub struct Dir {
    handle: Arc<File>,
    path: PathBuf,
    access: Access,
}

/// While this lives, [`Dir::is_in_use`] says so, to any process that shares the locks of its disk.
#[derive(Debug)]
pub struct InUse(Arc<File>);

impl Drop for InUse {
    fn drop(&mut self) {
        // To close it is not enough, since a forked child may have it too.
        let _ = range_lock::set(&self.0, WHOLE, libc::F_UNLCK);
    }
}

const WHOLE: range_lock::Range = (0, 0);
const AS_DIRECTORY: OFlags = OFlags::DIRECTORY.union(OFlags::CLOEXEC);

impl Dir {
    /// Opens `path`, which the user chose, and which may therefore be a link.
    pub fn open(path: &Path, access: Option<Access>) -> io::Result<Self> {
        let handle = File::from(fs::open(path, AS_DIRECTORY, Mode::empty())?);
        let access = access.unwrap_or(Access::like(&handle.metadata()?));
        Ok(Self { handle: handle.into(), path: path.to_owned(), access })
    }

    /// Opens `path`, making it and its parents with `access` if they are absent.
    pub fn make(path: &Path, access: Access) -> io::Result<Self> {
        match (Self::open(path, Some(access)), path.parent(), path.file_name()) {
            (Err(error), Some(parent), name) if error.kind() == io::ErrorKind::NotFound => {
                let parent = Self::make(parent, access)?;
                // It ends in `..`, or leads through that to something that was there all along.
                Self::open(path, Some(access))
                    .or_else(|error| parent.make_child(name.ok_or(error)?))
            }
            (opened, ..) => opened,
        }
    }

    /// Where it was when it was opened.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// What it passes on to the things that are made in it.
    pub fn access(&self) -> Access {
        self.access
    }

    pub fn metadata(&self) -> io::Result<std::fs::Metadata> {
        self.handle.metadata()
    }

    /// Whether its path still leads to it.
    pub fn is_in_place(&self) -> bool {
        let identity = |it: io::Result<std::fs::Metadata>| it.ok().map(|it| (it.dev(), it.ino()));
        identity(self.path.metadata()).is_some_and(|it| Some(it) == identity(self.metadata()))
    }

    /// Says that files are being written in it, if its file system has locks.
    pub fn mark_in_use(&self) -> Option<InUse> {
        range_lock::set(&self.handle, WHOLE, libc::F_RDLCK)
            .ok()
            .map(|()| InUse(self.handle.clone()))
    }

    /// Whether it is marked as in use, by someone who opened it for themselves.
    pub fn is_in_use(&self) -> bool {
        // To try to take it would make it look so to others who measure at the same time.
        range_lock::is_held(&self.handle, WHOLE)
    }

    /// Opens the directory `name` in this one.
    pub fn child(&self, name: impl AsRef<Path>) -> io::Result<Self> {
        let path = self.path.join(&name);
        match self.open_at(name.as_ref(), AS_DIRECTORY, Mode::empty()) {
            Ok(handle) => Ok(Self { handle: File::from(handle).into(), path, access: self.access }),
            Err(Errno::NOTDIR | Errno::LOOP) => Err(io::Error::other(format!(
                "{} is a symbolic link or a file where a directory belongs; remove it",
                path.display()
            ))),
            Err(error) => Err(error.into()),
        }
    }

    /// Opens the directory `name` in this one, making it if it is absent.
    pub fn make_child(&self, name: impl AsRef<Path>) -> io::Result<Self> {
        let made = fs::mkdirat(&self.handle, name.as_ref(), Mode::RWXU);
        match (self.child(name), made) {
            (Ok(child), Ok(())) => Ok(child.granted()),
            (Err(_), Err(cause)) if cause != Errno::EXIST => Err(cause.into()),
            (opened, _) => opened,
        }
    }

    /// Makes a directory with the first of `names` that is free.
    pub fn make_new_child(&self, names: impl IntoIterator<Item = String>) -> io::Result<Self> {
        for name in names {
            match fs::mkdirat(&self.handle, &name, Mode::RWXU) {
                Ok(()) => return self.child(name).map(Self::granted),
                Err(Errno::EXIST) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Err(io::ErrorKind::AlreadyExists.into())
    }

    fn granted(self) -> Self {
        self.access.grant(&self.handle, 0o700, 0o2070);
        self
    }

    /// Makes the file `name`, which must not exist.
    pub fn create(&self, name: &str) -> io::Result<File> {
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::EXCL;
        let file = File::from(self.open_at(name.as_ref(), flags, Mode::RUSR | Mode::WUSR)?);
        self.access.grant(&file, 0o600, 0o060);
        Ok(file)
    }

    /// Makes `name`, which must not exist, a symbolic link to `target`.
    pub fn link(&self, name: &str, target: &Path) -> io::Result<()> {
        Ok(fs::symlinkat(target, &self.handle, name)?)
    }

    /// Opens the regular file `name` to read and write, making it if it is absent.
    pub fn open_or_create(&self, name: &str) -> io::Result<File> {
        self.create(name).or_else(|_| {
            let flags = OFlags::RDWR | OFlags::NONBLOCK;
            let file = File::from(self.open_at(name.as_ref(), flags, Mode::empty())?);
            // A hard link could lead anywhere.
            let is_own = file.metadata().is_ok_and(|it| it.is_file() && it.nlink() == 1);
            is_own.then_some(file).ok_or_else(|| io::Error::other("it is not a regular file"))
        })
    }

    /// Like [`open_or_create`](Self::open_or_create), but every write goes to the end.
    pub fn open_to_append(&self, name: &str) -> io::Result<File> {
        let file = self.open_or_create(name)?;
        fs::fcntl_setfl(&file, OFlags::APPEND)?;
        Ok(file)
    }

    /// The content of the regular file `name`, if it has at most `limit` bytes.
    pub fn read(&self, name: &str, limit: usize) -> io::Result<Vec<u8>> {
        let file = File::from(self.open_at(name.as_ref(), OFlags::NONBLOCK, Mode::empty())?);
        read_bounded(&file, limit)
    }

    /// Opens the regular file `name`, which may come from outside, and removes it.
    pub fn take(&self, name: &str) -> io::Result<File> {
        let file = self.open_file(name)?;
        self.remove(name).map(|()| file)
    }

    /// Opens the regular file `name`, which may come from outside, for reading.
    pub fn open_file(&self, name: &str) -> io::Result<File> {
        if name.contains('/') {
            return Err(io::ErrorKind::InvalidFilename.into());
        }
        let file = File::from(self.open_at(name.as_ref(), OFlags::NONBLOCK, Mode::empty())?);
        if !file.metadata()?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        Ok(file)
    }

    /// The names in it, in order.
    pub fn names(&self) -> io::Result<Vec<String>> {
        let mut names: Vec<String> = fs::Dir::read_from(&self.handle)?
            .map_while(Result::ok)
            .filter_map(|entry| entry.file_name().to_str().ok().map(str::to_owned))
            .filter(|name| name != "." && name != "..")
            .collect();
        names.sort();
        Ok(names)
    }

    /// When the entry `name` was last written, by the file system's clock.
    pub fn modified(&self, name: &str) -> io::Result<SystemTime> {
        self.metadata_of(name)?.modified()
    }

    pub fn size(&self, name: &str) -> io::Result<u64> {
        Ok(self.metadata_of(name)?.len())
    }

    fn metadata_of(&self, name: &str) -> io::Result<std::fs::Metadata> {
        File::from(self.open_at(name.as_ref(), OFlags::PATH, Mode::empty())?).metadata()
    }

    /// The time by the file system's clock, which need not agree with this host's.
    pub fn now(&self) -> SystemTime {
        let probed = self.draft().and_then(|draft| draft.file.metadata()?.modified());
        probed.unwrap_or_else(|_| SystemTime::now())
    }

    /// How old `name` is by the file system's clock, since its writer's and ours need not agree.
    pub fn age(&self, name: &str) -> Duration {
        let age = self.modified(name).ok().and_then(|at| self.now().duration_since(at).ok());
        age.unwrap_or_default()
    }

    pub fn remove(&self, name: &str) -> io::Result<()> {
        Ok(fs::unlinkat(&self.handle, name, AtFlags::empty())?)
    }

    /// Removes the directory `name` with its files. Of several who try, one succeeds.
    pub fn remove_child(&self, name: &str) -> io::Result<()> {
        let child = self.child(name)?;
        child.names()?.iter().for_each(|file| drop(child.remove(file)));
        Ok(fs::unlinkat(&self.handle, name, AtFlags::REMOVEDIR)?)
    }

    /// Renames `from` to `to`, in place of whatever has that name.
    pub fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        Ok(fs::renameat(&self.handle, from, &self.handle, to)?)
    }

    /// Frees `name` by giving what has it the name `name.N`, and returns that path.
    pub fn move_aside(&self, name: &str) -> io::Result<Option<PathBuf>> {
        for aside in (1..10_000).map(|number| format!("{name}.{number}")) {
            match self.name_if_free(name, &aside) {
                Ok(()) => {
                    // Where it had to be linked, it still has both names.
                    let _ = self.remove(name);
                    return Ok(Some(self.path.join(aside)));
                }
                Err(Errno::NOENT) => return Ok(None),
                Err(Errno::EXIST) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Err(io::ErrorKind::AlreadyExists.into())
    }

    fn open_at(&self, name: &Path, flags: OFlags, mode: Mode) -> Result<OwnedFd, Errno> {
        fs::openat(&self.handle, name, flags | OFlags::NOFOLLOW | OFlags::CLOEXEC, mode)
    }

    /// Gives `from` the name `to` unless that is taken, by the best means that the file system has.
    fn name_if_free(&self, from: &str, to: &str) -> Result<(), Errno> {
        let dir = &self.handle;
        let unsupported = |result: &Result<(), Errno>| {
            matches!(*result, Err(Errno::INVAL | Errno::NOSYS | Errno::NOTSUP | Errno::PERM))
        };
        let renamed = fs::renameat_with(dir, from, dir, to, RenameFlags::NOREPLACE);
        if !unsupported(&renamed) {
            return renamed;
        }
        let linked = fs::linkat(dir, from, dir, to, AtFlags::empty());
        if !unsupported(&linked) {
            return linked;
        }
        match fs::statat(dir, to, AtFlags::SYMLINK_NOFOLLOW) {
            Ok(_) => Err(Errno::EXIST),
            Err(_) => fs::renameat(dir, from, dir, to),
        }
    }
}

/// The content of `file`, which must be a regular file of at most `limit` bytes.
pub fn read_bounded(file: &File, limit: usize) -> io::Result<Vec<u8>> {
    let stat = fs::fstat(file)?;
    if FileType::from_raw_mode(stat.st_mode) != FileType::RegularFile {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut content = Vec::new();
    if stat.st_size as u64 <= limit as u64 {
        // With room to see its end, it takes two calls and not one for each doubling.
        content.reserve_exact(stat.st_size as usize + 1);
        file.take(limit as u64 + 1).read_to_end(&mut content)?;
    }
    if stat.st_size as u64 > limit as u64 || content.len() > limit {
        return Err(io::Error::other(format!("it is larger than {} MiB", limit >> 20)));
    }
    Ok(content)
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    fn dir_with_mode(mode: u32) -> (tempfile::TempDir, Dir) {
        let root = tempfile::tempdir().unwrap();
        std::fs::set_permissions(&root, PermissionsExt::from_mode(mode)).unwrap();
        let dir = Dir::open(root.path(), None).unwrap();
        (root, dir)
    }

    #[test]
    fn what_is_made_gets_the_group_permissions_and_no_others() {
        for (root_mode, dir_mode, file_mode) in
            [(0o700, 0o700, 0o600), (0o755, 0o750, 0o640), (0o2775, 0o2770, 0o660)]
        {
            let (_root, dir) = dir_with_mode(root_mode);
            let child = dir.make_child("a").unwrap();
            assert_eq!(child.metadata().unwrap().mode() & 0o7777, dir_mode);
            assert_eq!(child.create("f").unwrap().metadata().unwrap().mode() & 0o7777, file_mode);
        }
    }

    #[test]
    fn a_taken_name_or_a_planted_link_is_passed_over() {
        let (root, dir) = dir_with_mode(0o700);
        std::fs::write(root.path().join("taken"), "old").unwrap();
        symlink("victim", root.path().join("link")).unwrap();

        let names = ["taken", "link", "free"].map(String::from);
        let path = dir.draft_of(b"new").unwrap().publish(names).unwrap();

        assert_eq!(path, root.path().join("free"));
        assert_eq!(dir.read("taken", 10).unwrap(), b"old");
        assert_eq!(dir.names().unwrap(), ["free", "link", "taken"]);
    }

    #[test]
    fn what_is_moved_aside_displaces_nothing() {
        let (root, dir) = dir_with_mode(0o700);
        assert_eq!(dir.move_aside("t").unwrap(), None);
        for (content, aside) in [("first", "t.1"), ("second", "t.2")] {
            std::fs::write(root.path().join("t"), content).unwrap();
            assert_eq!(dir.move_aside("t").unwrap(), Some(root.path().join(aside)));
        }
        assert_eq!(dir.names().unwrap(), ["t.1", "t.2"]);
        assert_eq!(dir.read("t.1", 10).unwrap(), b"first");
    }

    #[test]
    fn a_path_may_lead_back_out_of_a_new_directory() {
        let (root, dir) = dir_with_mode(0o700);
        Dir::make(&root.path().join("new/../z"), dir.access()).unwrap().create("f").unwrap();
        assert!(root.path().join("z/f").exists());
    }

    #[test]
    fn a_link_is_no_directory() {
        let (root, dir) = dir_with_mode(0o700);
        symlink(".", root.path().join("link")).unwrap();
        let error = dir.make_child("link").unwrap_err();
        assert!(error.to_string().contains("symbolic link"), "{error}");
    }

    #[test]
    fn an_abandoned_draft_leaves_nothing() {
        let (_root, dir) = dir_with_mode(0o700);
        drop(dir.hidden_draft().unwrap());
        // As a killed process does, which runs no destructor.
        std::mem::forget(dir.draft_of(b"half").unwrap());
        assert!(dir.names().unwrap().is_empty());
    }

    #[test]
    fn either_kind_of_draft_is_published_or_replaces() {
        for start in [Dir::draft, Dir::hidden_draft] {
            let (_root, dir) = dir_with_mode(0o750);
            let draft_of = |content: &[u8]| {
                let mut draft = start(&dir).unwrap();
                draft.file.write_all(content).unwrap();
                draft
            };
            let path = draft_of(b"1").publish(["a".to_owned()]).unwrap();
            assert_eq!(path.metadata().unwrap().mode() & 0o777, 0o640);
            assert!(draft_of(b"2").publish(["a".to_owned()]).is_err());
            draft_of(b"3").replace("a").unwrap();
            assert_eq!(dir.read("a", 1).unwrap(), b"3");
            assert_eq!(dir.names().unwrap(), ["a"]);
        }
    }
}
