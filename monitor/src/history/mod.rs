//! `history/`: each host's files, how they are written, and how they are kept within a size.
//!
//! A host appends to `<host>.<number>.history`, and begins another now and then. What is older
//! than its ranks' recent steps is rolled up into `<host>.older.history`.

mod excerpt;
mod retention;
#[cfg(test)]
mod tests;
mod writer;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader};

use dyn_prof_analysis::history::{History, Process};
use dyn_prof_os::dir::Dir;
use dyn_prof_os::host;

pub use self::excerpt::Excerpt;
pub use self::writer::{PERIOD, Writer, WriterThread};
use crate::control::{ControlDir, HISTORY};

const SUFFIX: &str = ".history";
const OLDER: &str = "older";

/// One host's files in one directory.
#[derive(Debug, Clone)]
pub struct HostFiles {
    pub host: String,
    dir: Dir,
    /// Oldest first, and without the rolled-up one.
    names: Vec<String>,
}

fn file_name(host: &str, part: &str) -> String {
    format!("{host}.{part}{SUFFIX}")
}

/// The host of a file, and its number or [`OLDER`].
fn parse_name(name: &str) -> Option<(&str, &str)> {
    name.strip_suffix(SUFFIX)?.rsplit_once('.').filter(|_| !name.starts_with('.'))
}

impl HostFiles {
    pub fn all_in(dir: &Dir) -> io::Result<Vec<Self>> {
        let mut hosts: BTreeMap<String, Vec<String>> = BTreeMap::new();
        for name in dir.names()? {
            if let Some((host, part)) = parse_name(&name) {
                let names = hosts.entry(host.to_owned()).or_default();
                names.extend((part != OLDER).then(|| name.clone()));
            }
        }
        Ok(hosts.into_iter().map(|(host, names)| Self { host, dir: dir.clone(), names }).collect())
    }

    /// This host's, if it has written any.
    pub fn own(control: &ControlDir) -> io::Result<Option<Self>> {
        match control.part(HISTORY) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            dir => Ok(Self::all_in(&dir?)?.into_iter().find(|it| it.host == host::name())),
        }
    }

    /// Without all but `count` of the files that are not rolled up.
    pub fn newest(mut self, count: usize) -> Self {
        self.names.drain(..self.names.len().saturating_sub(count));
        self
    }

    fn older(&self) -> String {
        file_name(&self.host, OLDER)
    }

    /// Returns what could not be read, and why.
    pub fn read_into(&self, history: &mut History) -> Vec<String> {
        self.for_each(|file| read(history, file, |_| true))
    }

    /// The same, but each file is a history of its own.
    fn read_each(&self, mut take: impl FnMut(History)) -> Vec<String> {
        self.for_each(|file| {
            let mut part = History::default();
            let damaged = read(&mut part, file, |_| true);
            take(part);
            damaged
        })
    }

    /// Gives the files, oldest first, to `read`, which counts their damaged blocks.
    fn for_each(&self, mut read: impl FnMut(File) -> io::Result<usize>) -> Vec<String> {
        // The rolled-up file is opened last, since it has whatever was removed before that.
        let older = self.older();
        let names = self.names.iter().rev().chain([&older]);
        let files = Vec::from_iter(names.map(|name| (name, self.dir.open_file(name))));
        let faults = files.into_iter().rev().filter_map(|(name, file)| {
            let path = self.dir.path().join(name);
            match file.and_then(&mut read) {
                Ok(0) => None,
                Ok(_) => Some(format!(
                    "{} is damaged, so some steps or stacks are missing",
                    path.display()
                )),
                Err(error) if error.kind() == io::ErrorKind::NotFound => None,
                Err(error) => Some(format!("cannot read {}: {error}", path.display())),
            }
        });
        faults.collect()
    }
}

fn read(
    history: &mut History,
    file: File,
    is_wanted: impl FnMut(&Process) -> bool,
) -> io::Result<usize> {
    history.read(BufReader::with_capacity(1 << 16, file), is_wanted)
}
