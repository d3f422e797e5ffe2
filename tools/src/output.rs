//! A file that the user asked for. It appears whole or not at all, and replaces nothing unasked.

use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use dyn_prof_client::{Failure, Result};
use tempfile::NamedTempFile;

pub struct Output {
    path: PathBuf,
    /// `None` where the command has no `--force`.
    may_replace: Option<bool>,
}

impl Output {
    /// Refuses a name that is taken before any long work is done for it.
    pub fn new(path: &Path, may_replace: bool) -> Result<Self> {
        Self::checked(path, Some(may_replace))
    }

    /// The same, for a command that never replaces a file.
    pub fn only_new(path: &Path) -> Result<Self> {
        Self::checked(path, None)
    }

    fn checked(path: &Path, may_replace: Option<bool>) -> Result<Self> {
        let output = Self { path: path.to_owned(), may_replace };
        match path.symlink_metadata() {
            Ok(it) if !it.is_file() && !it.is_symlink() => Err(Failure::bad_input(format!(
                "{} is not a regular file; choose another name",
                path.display()
            ))),
            Ok(_) if may_replace != Some(true) => {
                Err(output.failure(&io::ErrorKind::AlreadyExists.into()))
            }
            _ => Ok(output),
        }
    }

    /// Makes the file of what `fill` writes, if that succeeds.
    pub fn write<T>(&self, fill: impl FnOnce(&mut File) -> Result<T>) -> Result<T> {
        let mut draft = self.draft().map_err(|error| self.failure(&error))?;
        let value = fill(draft.as_file_mut())?;
        let named = if self.may_replace == Some(true) {
            draft.persist(&self.path)
        } else {
            draft.persist_noclobber(&self.path)
        };
        named.map(|_| value).map_err(|error| self.failure(&error.error))
    }

    pub fn write_text(&self, text: &str) -> Result<()> {
        self.write(|file| file.write_all(text.as_bytes()).map_err(|it| self.failure(&it)))
    }

    /// Says why the file could not be written, and what to do.
    pub fn failure(&self, error: &io::Error) -> Failure {
        let path = self.path.display();
        Failure::bad_input(match error.kind() {
            io::ErrorKind::AlreadyExists => {
                let force = self.may_replace.map_or("", |_| ", or replace it with --force");
                format!("{path} exists; choose another name{force}")
            }
            kind => format!("cannot write {path}: {kind}; choose another place"),
        })
    }

    fn draft(&self) -> io::Result<NamedTempFile> {
        let mut builder = tempfile::Builder::new();
        // The umask narrows this, as for any file that the user makes.
        builder.prefix(".").suffix(".partial").permissions(Permissions::from_mode(0o666));
        builder.tempfile_in(self.path.parent().unwrap_or(Path::new(".")))
    }
}
