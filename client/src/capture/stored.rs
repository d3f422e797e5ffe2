//! A capture as it lies in the control directory.

use std::collections::BTreeSet;
use std::path::PathBuf;

use dyn_prof_monitor::control::{CAPTURES, ControlDir};
use dyn_prof_protocol::id::Id;
use dyn_prof_protocol::receipt::Receipt;
use dyn_prof_protocol::request::TaskKind;

#[derive(Debug)]
pub struct Stored {
    pub id: Id,
    /// It is not empty.
    pub receipts: Vec<Receipt>,
    dir: PathBuf,
}

impl Stored {
    /// Unless it has no receipt.
    pub fn read(control: &ControlDir, id: Id) -> Option<Self> {
        let (receipts, dir) =
            (control.receipts(&id), control.path().join(CAPTURES).join(id.as_str()));
        (!receipts.is_empty()).then_some(Self { id, receipts, dir })
    }

    /// Newest first.
    pub fn latest(control: &ControlDir, count: usize) -> Vec<Self> {
        let ids = stored_ids(control).into_iter().rev();
        ids.filter_map(|id| Self::read(control, id)).take(count).collect()
    }

    pub fn steps(&self) -> Option<(u64, u64)> {
        recorded_steps(&self.receipts)
    }

    /// Each rank's trace that is here. A receipt may name any file, so one counts only if it
    /// really lies in a folder with the capture's id, under a trace's name.
    pub fn traces(&self) -> Vec<(u32, PathBuf)> {
        let is_ours = |file: &PathBuf| {
            file.file_name().is_some_and(|it| it.to_string_lossy().contains(".trace.json"))
                && file.parent().is_some_and(|it| it.ends_with(self.id.as_str()))
                && file.is_file()
        };
        let profiles = self.receipts.iter().filter(|it| it.task == TaskKind::Profile);
        let found = profiles.filter_map(|receipt| {
            let named = receipt.files.first()?;
            // The directory may have been copied since.
            let places = [self.dir.join(named.file_name()?), named.clone()];
            Some((receipt.rank, places.iter().flat_map(|it| it.canonicalize()).find(is_ours)?))
        });
        found.collect()
    }
}

/// The first and the last that any rank recorded.
pub fn recorded_steps(receipts: &[Receipt]) -> Option<(u64, u64)> {
    let first = receipts.iter().filter_map(|it| it.first_step).min();
    first.zip(receipts.iter().filter_map(|it| it.last_step).max())
}

/// The captures that have a directory in `control`, oldest first.
pub fn stored_ids(control: &ControlDir) -> BTreeSet<Id> {
    let names = control.part(CAPTURES).and_then(|dir| dir.names()).unwrap_or_default();
    names.iter().filter_map(|name| name.parse().ok()).collect()
}
