//! The directory that a capture's results go to.

use std::io;
use std::path::PathBuf;

use dyn_prof_monitor::control::CAPTURES;
use dyn_prof_monitor::dir::Dir;
use dyn_prof_monitor::quota::results_root;

use crate::controller::Ask;
use crate::job::Job;

/// Where the directories of captures like `ask` are.
pub fn root(ask: &Ask, job: &Job) -> PathBuf {
    results_root(&ask.order.request, &job.control, &job.workdir)
}

/// Opens that of `ask`, making it if it is absent.
pub fn open(ask: &Ask, job: &Job) -> io::Result<Dir> {
    let control = job.control.reopen()?;
    let parent = match ask.order.request.prof_dir {
        Some(_) => Dir::make(&root(ask, job), control.access()),
        None => control.make_child(CAPTURES),
    };
    parent?.make_child(ask.id.as_str())
}
