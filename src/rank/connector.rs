//! The relay's way to the job's store, which only the runtime knows.

use std::io;
use std::sync::Weak;

use dyn_prof_monitor::store::{Connector, Store};

use crate::context::RankContext;

pub struct RuntimeStore(pub Weak<RankContext>);

impl Connector for RuntimeStore {
    fn is_ready(&self) -> bool {
        self.0.upgrade().is_some_and(|it| it.state.lock().is_placed)
    }

    fn connect(&self) -> io::Result<Option<Box<dyn Store>>> {
        let is_wanted = std::env::var_os("DYN_PROF_RELAY").is_none_or(|it| it != "0");
        let context = self.0.upgrade().filter(|_| is_wanted);
        context.map_or(Ok(None), |it| it.runtime.store().map_err(io::Error::other))
    }
}
