//! The worker processes of torch's data loaders.

use dyn_prof_analysis::history::Worker;
use dyn_prof_os::procfs::{self, Tree};
use dyn_prof_os::workers::LOADER_NAME;
use dyn_prof_protocol::stacks::{Frame, Thread};

use crate::reader::Reader;
use crate::state;

/// Those of the process `pid`, oldest first. Its other children may be ranks, with their own.
pub fn of(pid: u32) -> Vec<Worker> {
    let tree = Tree::read();
    let is_fork_server =
        |pid| procfs::arguments(pid).iter().any(|it| it.contains("multiprocessing.forkserver"));
    let mut workers = Vec::new();
    for child in tree.children(pid) {
        match read(child) {
            Some(worker) => workers.push(worker),
            None if is_fork_server(child) => workers.extend(tree.children(child).filter_map(read)),
            None => {}
        }
    }
    workers
}

fn read(pid: u32) -> Option<Worker> {
    worker(pid, &Reader::of_process(pid).and_then(|it| it.threads()).unwrap_or_default())
}

/// The process `pid`, which has those `threads`, if it is one. With none, it is known by its name.
pub fn worker(pid: u32, threads: &[Thread]) -> Option<Worker> {
    let is_loop = |it: &Frame| it.function == "_worker_loop" && it.file.ends_with("/worker.py");
    let main = threads.iter().find(|it| it.stack.main).map_or(&[][..], |it| &it.stack.frames);
    // Beyond the loop, a forked one has the frames of its parent.
    let frames = match main.iter().position(is_loop) {
        Some(end) => main[..=end].to_vec(),
        None if procfs::name(pid) == LOADER_NAME => Vec::new(),
        None => return None,
    };
    Some(Worker { pid, state: state::of_process(pid), frames })
}
