//! The relay's way to the job's store, which only the backend knows.

use std::io;
use std::sync::Weak;

use dyn_prof_monitor::store::{Connector, Store};

use super::Job;

pub struct BackendsStore(pub Weak<Job>);

impl Connector for BackendsStore {
    fn is_ready(&self) -> bool {
        self.0.upgrade().is_some_and(|job| job.desk.lock().is_placed)
    }

    fn connect(&self) -> io::Result<Option<Box<dyn Store>>> {
        let is_wanted = std::env::var_os("DYN_PROF_RELAY").is_none_or(|it| it != "0");
        let job = self.0.upgrade().filter(|_| is_wanted);
        job.map_or(Ok(None), |job| job.backend.store().map_err(io::Error::other))
    }
}
