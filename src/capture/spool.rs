//! A result file that is written bit by bit, and that can go on in another directory.

use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::PathBuf;

use dyn_prof_os::dir::{Dir, Draft};

/// How much is kept in memory between writes.
const BUFFER: usize = 1 << 16;

/// A call that fails loses nothing, and may be made again.
pub struct Spool {
    draft: Draft,
    written: u64,
    unwritten: Vec<u8>,
}

impl Spool {
    pub fn new(dir: &Dir) -> io::Result<Self> {
        Ok(Self { draft: dir.draft()?, written: 0, unwritten: Vec::new() })
    }

    pub fn push(&mut self, bytes: impl AsRef<[u8]>) {
        self.unwritten.extend_from_slice(bytes.as_ref());
    }

    pub fn bytes(&self) -> u64 {
        self.written + self.unwritten.len() as u64
    }

    pub fn flush_if_full(&mut self) -> io::Result<()> {
        if self.unwritten.len() >= BUFFER { self.flush() } else { Ok(()) }
    }

    pub fn flush(&mut self) -> io::Result<()> {
        if !self.unwritten.is_empty() {
            self.draft.file.seek(SeekFrom::Start(self.written))?;
            self.draft.file.write_all(&self.unwritten)?;
            self.written = self.bytes();
            self.unwritten.clear();
        }
        Ok(())
    }

    /// A copy in `dir`, with `head` in place of its first `skipped` bytes.
    pub fn copy_to(&self, dir: &Dir, skipped: usize, head: &str) -> io::Result<Self> {
        (&self.draft.file).rewind()?;
        let mut content = (&self.draft.file).take(self.written).chain(&self.unwritten[..]);
        io::copy(&mut content.by_ref().take(skipped as u64), &mut io::sink())?;
        let mut draft = dir.draft()?;
        let written = io::copy(&mut head.as_bytes().chain(content), &mut draft.file)?;
        Ok(Self { draft, written, unwritten: Vec::new() })
    }

    /// Gives it the first of `names` that is free. More may be added afterwards.
    pub fn publish(&mut self, names: impl IntoIterator<Item = String>) -> io::Result<PathBuf> {
        self.flush()?;
        self.draft.publish(names)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_outlives_its_directory() {
        let root = tempfile::tempdir().unwrap();
        let parent = Dir::open(root.path(), None).unwrap();
        let mut spool = Spool::new(&parent.make_child("gone").unwrap()).unwrap();
        spool.push("old head, written");
        spool.flush().unwrap();
        spool.push(", and not");
        std::fs::remove_dir_all(root.path().join("gone")).unwrap();
        assert!(spool.publish(["file".to_owned()]).is_err());

        let mut copy = spool.copy_to(&parent, "old".len(), "a new").unwrap();
        copy.push(".");
        copy.publish(["file".to_owned()]).unwrap();
        assert_eq!(parent.read("file", 100).unwrap(), b"a new head, written, and not.");
    }
}
