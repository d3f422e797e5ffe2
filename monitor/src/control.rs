//! The control directory: what is where in it.

use std::collections::HashSet;
use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use dyn_prof_os::dir::Dir;
use dyn_prof_os::host;
use dyn_prof_protocol::FORMAT;
use dyn_prof_protocol::id::Id;
use dyn_prof_protocol::receipt::{self, Receipt};
use dyn_prof_protocol::request::{self, TEMPLATE};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// Saving this file makes a request.
pub const CONFIG: &str = "profiler_config.json";
/// Standing rules. Saving this file makes no request.
pub const RULES: &str = "rules.json";
/// Messages from the command and the daemon.
pub const INBOX: &str = "inbox";
/// Each host's live status.
pub const STATUS: &str = "status";
/// Receipts, and results by default.
pub const CAPTURES: &str = "captures";
/// The stacks that ranks have saved.
pub const STACKS: &str = "stacks";
/// Answers to queries, until they are read.
pub const REPLIES: &str = "replies";
/// What the flight recorder keeps.
pub const HISTORY: &str = "history";
/// One log per process.
pub const LOG: &str = "log";

/// Beside a capture's receipts: those that other hosts sent through the store.
const REMOTE_RECEIPTS: &str = "other-hosts.json";
/// More than any message, status or receipt that we write.
const MAX_RECORD_BYTES: usize = 16 << 20;

/// A job's control directory, by its canonical path.
///
/// It is opened anew for each use, so a job outlives the directory's removal and return.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ControlDir(PathBuf);

impl ControlDir {
    /// The directory at `path`, which must exist.
    pub fn find(path: &Path) -> io::Result<Self> {
        let found = Self(path.canonicalize()?);
        Dir::open(&found.0, None)?;
        Ok(found)
    }

    /// The directory whose canonical path a segment recorded.
    pub fn recorded(path: PathBuf) -> Self {
        Self(path)
    }

    /// Like [`make`](Self::make), for a path from a user. One that does not exist as it is written
    /// may have `~` and variables.
    pub fn make_named(written: &Path) -> io::Result<Self> {
        match written.exists() {
            true => Self::make(written),
            false => Self::make(&request::path::expand(written).map_err(io::Error::other)?),
        }
    }

    /// Makes the directory at `path`, and its parts, where they are absent.
    pub fn make(path: &Path) -> io::Result<Self> {
        make_private(path)?;
        let control = Self::find(path)?;
        if control.0.to_str().is_none() {
            return Err(io::Error::other("its path is not UTF-8, so no receipt could name it"));
        }
        let dir = control.open()?;
        for part in [INBOX, STATUS, CAPTURES, LOG] {
            dir.make_child(part)?;
        }
        Ok(control)
    }

    /// Its canonical path.
    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Opens it, unless it would hand the job to every user.
    pub fn open(&self) -> io::Result<Dir> {
        let dir = Dir::open(&self.0, None)?;
        if dir.metadata()?.mode() & 0o002 != 0 {
            return Err(io::Error::other(format!(
                "all users may write it, and so control the job; use a new subdirectory such as {}, or chmod o-w",
                self.0.join("prof").display()
            )));
        }
        Ok(dir)
    }

    pub fn is_missing(&self) -> bool {
        self.0.symlink_metadata().is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
    }

    /// Opens one of its parts.
    pub fn part(&self, name: &str) -> io::Result<Dir> {
        self.open()?.child(name)
    }

    /// Opens it for something that must not be lost, making it again if it was removed.
    pub fn reopen(&self) -> io::Result<Dir> {
        make_private(&self.0)?;
        self.open()
    }

    /// Writes the template config, unless there is a config.
    pub fn offer_template(&self) -> io::Result<()> {
        let dir = self.open()?;
        if dir.modified(CONFIG).is_ok() {
            return Ok(());
        }
        match dir.draft_of(TEMPLATE.as_bytes())?.publish([CONFIG.to_owned()]) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
            _ => Ok(()),
        }
    }

    /// Writes `receipt`, and returns its path.
    pub fn write_receipt(&self, receipt: &Receipt) -> io::Result<PathBuf> {
        let dir = self.reopen()?.make_child(CAPTURES)?.make_child(receipt.id.as_str())?;
        write_receipt_in(&dir, receipt)
    }

    /// The receipts for `id` so far, by rank, with those that other hosts sent here.
    pub fn receipts(&self, id: &Id) -> Vec<Receipt> {
        let Ok(dir) = self.capture(id) else { return Vec::new() };
        let mut receipts: Vec<_> = receipts_in(&dir, "").collect();
        add_new(
            &mut receipts,
            read_json::<RemoteReceipts>(&dir, REMOTE_RECEIPTS).unwrap_or_default().receipts,
        );
        receipts.sort_by_key(|receipt| receipt.rank);
        receipts
    }

    /// The receipt for `id` of a process on this host, without reading every other rank's.
    pub fn receipt_of(&self, id: &Id, rank: u32, pid: u32) -> Option<Receipt> {
        let dir = self.capture(id).ok()?;
        let mut candidates = receipts_in(&dir, &format!("rank{rank}"));
        candidates.find(|it| (it.rank, &*it.host, it.pid) == (rank, host::name(), pid))
    }

    /// Keeps receipts that came from other hosts, apart from those that ranks wrote here.
    pub fn add_remote_receipts(&self, id: &Id, receipts: Vec<Receipt>) -> io::Result<()> {
        let dir = self.reopen()?.make_child(CAPTURES)?.make_child(id.as_str())?;
        let mut all: RemoteReceipts = read_json(&dir, REMOTE_RECEIPTS).unwrap_or_default();
        all.format = FORMAT;
        add_new(&mut all.receipts, receipts);
        dir.draft_of(&to_json(&all)?)?.replace(REMOTE_RECEIPTS)
    }

    fn capture(&self, id: &Id) -> io::Result<Dir> {
        self.part(CAPTURES)?.child(id.as_str())
    }
}

/// The content of [`REMOTE_RECEIPTS`].
#[derive(Default, Serialize, Deserialize)]
struct RemoteReceipts {
    format: u32,
    receipts: Vec<Receipt>,
}

/// Writes `receipt` in `dir`, and returns its path.
pub fn write_receipt_in(dir: &Dir, receipt: &Receipt) -> io::Result<PathBuf> {
    dir.draft_of(&to_json(receipt)?)?.publish(result_names(receipt.rank, receipt::SUFFIX))
}

/// Those that ranks have written in a capture's directory, under names that begin with `prefix`.
pub fn receipts_in<'a>(dir: &'a Dir, prefix: &str) -> impl Iterator<Item = Receipt> + use<'a> {
    let mut names = dir.names().unwrap_or_default();
    names.retain(|name| name.starts_with(prefix) && name.ends_with(receipt::SUFFIX));
    names.into_iter().filter_map(|name| read_json(dir, &name).ok())
}

/// Adds those of `more` whose processes have no receipt yet.
fn add_new(receipts: &mut Vec<Receipt>, more: Vec<Receipt>) {
    let writer = |receipt: &Receipt| (receipt.rank, receipt.host.clone(), receipt.pid);
    let mut writers: HashSet<_> = receipts.iter().map(writer).collect();
    receipts.extend(more.into_iter().filter(|receipt| writers.insert(writer(receipt))));
}

fn make_private(path: &Path) -> io::Result<()> {
    if let Some(parent) = path.parent() {
        std::fs::create_dir_all(parent)?;
    }
    match DirBuilder::new().mode(0o700).create(path) {
        Err(error) if !path.exists() => Err(error),
        _ => Ok(()),
    }
}

/// The names that a result of this process may take, best first.
pub fn result_names(rank: u32, suffix: &str) -> impl Iterator<Item = String> {
    let own = format!("rank{rank}-{}-{}", host::name(), std::process::id());
    let numbered = (2..1000).map({
        let own = own.clone();
        move |n| format!("{own}-{n}")
    });
    [format!("rank{rank}"), own].into_iter().chain(numbered).map(move |stem| stem + suffix)
}

pub fn to_json(value: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut text = serde_json::to_vec_pretty(value)?;
    text.push(b'\n');
    Ok(text)
}

/// Reads one of our own files.
pub fn read_json<T: DeserializeOwned>(dir: &Dir, name: &str) -> io::Result<T> {
    Ok(serde_json::from_slice(&dir.read(name, MAX_RECORD_BYTES)?)?)
}
