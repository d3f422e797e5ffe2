//! How the latest requests stand, for the log and for callers that wait.

use std::sync::Arc;

use dyn_prof_client::capture::CaptureStatus;
use dyn_prof_protocol::id::Id;
use parking_lot::Mutex;

use super::caller::Caller;
use super::log;

/// How many requests may be followed at once for one user. Each takes a thread.
const OPEN_PER_USER: usize = 256;
/// How many are remembered after they have ended.
const REMEMBERED: usize = 256;

/// Oldest first.
#[derive(Debug, Default)]
pub struct Requests(Mutex<Vec<Arc<Entry>>>);

/// One request to one job or process. It is open while the thread that follows it holds it.
#[derive(Debug)]
pub struct Entry {
    id: Id,
    user: u32,
    status: Mutex<CaptureStatus>,
}

impl Requests {
    pub fn open(&self, id: &Id, user: u32) -> Result<Arc<Entry>, String> {
        let is_open = |entry: &Arc<Entry>| Arc::strong_count(entry) > 1;
        let mut entries = self.0.lock();
        if entries.iter().filter(|it| it.user == user && is_open(it)).count() >= OPEN_PER_USER {
            return Err(format!(
                "{OPEN_PER_USER} requests are open already; wait for them, or cancel"
            ));
        }
        let surplus = entries.iter().filter(|it| !is_open(it)).count().saturating_sub(REMEMBERED);
        entries.extract_if(.., |it| !is_open(it)).take(surplus).for_each(drop);
        let entry = Arc::new(Entry { id: id.clone(), user, status: Mutex::default() });
        entries.push(entry.clone());
        Ok(entry)
    }

    /// All that `caller` may know of the request `id`.
    pub fn status(&self, id: &Id, caller: Caller) -> Option<CaptureStatus> {
        let entries = self.0.lock();
        let parts = entries.iter().filter(|it| it.id == *id && caller.reaches(it.user));
        parts.map(|entry| entry.status.lock().clone()).reduce(CaptureStatus::merge)
    }
}

impl Entry {
    pub fn update(&self, status: &CaptureStatus) {
        self.status.lock().clone_from(status);
    }

    /// Takes the final status. The log is the only place where a user of `dyno` can read it.
    pub fn close(&self, status: &CaptureStatus) {
        self.update(status);
        let id = &self.id;
        for receipt in &status.receipts {
            let files = receipt.files.iter().map(|file| file.display().to_string());
            let details = files.chain(receipt.reason.clone()).chain(receipt.warnings.clone());
            let details = Vec::from_iter(details).join("; ");
            log(format!("capture {id}, pid {}: {}: {details}", receipt.pid, receipt.outcome));
        }
        for absent in &status.missing {
            log(format!("capture {id}, pid {}: missing: {}", absent.pid, absent.reason));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_bounded_but_forgets_no_open_request_and_keeps_users_apart() {
        let (requests, ids) = (Requests::default(), [0, 1].map(|n| Id::of_save(n, 0)));
        let _open: Vec<_> =
            (0..OPEN_PER_USER).map(|_| requests.open(&ids[0], 7).unwrap()).collect();
        assert!(requests.open(&ids[0], 7).is_err());
        requests.open(&ids[1], 8).unwrap();
        for _ in 0..=REMEMBERED {
            requests.open(&Id::fresh(), 8).unwrap();
        }
        let knows = |id, user| requests.status(id, Caller::User(user)).is_some();
        assert_eq!([knows(&ids[0], 7), knows(&ids[0], 8), knows(&ids[1], 8)], [true, false, false]);
    }
}
