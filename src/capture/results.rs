//! The directory that a capture's results go to, and the fallbacks if it fails.

use std::io;
use std::path::{Path, PathBuf};

use dyn_prof_monitor::control::{CAPTURES, result_names};
use dyn_prof_monitor::quota::results_root;
use dyn_prof_os::dir::{Access, Dir, InUse};
use dyn_prof_protocol::id::Id;

use super::Capture;
use crate::launch::private_root;

/// A place for results, in the order in which they are tried.
#[derive(Debug, Clone, Copy, Default)]
enum Place {
    /// Where the request asks.
    #[default]
    Chosen,
    BesideReceipts,
    /// On this host's own disk.
    Spare,
}

/// Where a capture's results are going.
#[derive(Default)]
pub struct Destination {
    place: Place,
    /// What is wrong with the chosen place.
    fault: Option<String>,
    in_use: Option<InUse>,
}

impl Capture {
    /// Runs `write` in the directory of its results. If that fails, it is run again in the next
    /// place, where the later results then go too. This may wait for a disk.
    pub(crate) fn write_results<T>(
        &self,
        mut write: impl FnMut(&Dir) -> io::Result<T>,
    ) -> io::Result<T> {
        let mut destination = self.state.destination.lock();
        loop {
            let place = destination.place;
            let written = self.open(place).and_then(|dir| {
                destination.in_use = dir.mark_in_use();
                Ok((write(&dir)?, dir))
            });
            let error = match (written, &destination.fault) {
                (Ok((value, _)), None) => return Ok(value),
                (Ok((value, dir)), Some(fault)) => {
                    self.warn(format!("{fault}, so results are in {}", dir.path().display()));
                    return Ok(value);
                }
                (Err(error), _) => error,
            };
            let chosen = self.promised_path.clone().unwrap_or_else(|| self.root());
            let fault = format!("cannot write in {}: {error}", chosen.display());
            let fault = destination.fault.get_or_insert(fault).clone();
            destination.place = match place {
                Place::Chosen if chosen != self.control.path().join(CAPTURES) => {
                    Place::BesideReceipts
                }
                Place::Chosen | Place::BesideReceipts => Place::Spare,
                Place::Spare => return Err(io::Error::other(fault)),
            };
        }
    }

    fn root(&self) -> PathBuf {
        results_root(&self.spec().request, &self.control, &self.workdir)
    }

    fn open(&self, place: Place) -> io::Result<Dir> {
        // A control directory that has failed must not take the chosen one with it.
        let access = || self.control.reopen().map_or_else(|_| Access::private(), |it| it.access());
        let make = |path: &Path| Dir::make(path, access());
        match (place, self.promised_path.as_deref().and_then(Path::parent)) {
            (Place::Spare, _) => spare_dir(&self.queued.id),
            (Place::Chosen, Some(parent)) => make(parent),
            (Place::Chosen, None) if self.spec().request.prof_dir.is_some() => {
                make(&self.root())?.make_child(self.id())
            }
            _ => self.control.reopen()?.make_child(CAPTURES)?.make_child(self.id()),
        }
    }
}

/// Saves a backend's trace that cannot be delivered from the sweeping of its scratch directory, and
/// says where it is. That takes no time and no room.
pub fn keep_raw_trace(raw: &Path, id: &Id, rank: u32) -> Option<String> {
    let dir = spare_dir(id).ok()?;
    let mut paths = result_names(rank, ".raw.pt.trace.json").map(|name| dir.path().join(name));
    let path = paths.find(|path| !path.exists())?;
    std::fs::hard_link(raw, &path).ok()?;
    Some(format!("the backend's own trace, unchecked and without markers, is {}", path.display()))
}

/// The last place for what the capture `id` leaves.
pub fn spare_dir(id: &Id) -> io::Result<Dir> {
    Dir::open(&private_root()?, None)?.make_child(CAPTURES)?.make_child(id.as_str())
}
