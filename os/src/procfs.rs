//! What `/proc` says of a process. Each answer is empty for one that is out of sight.

use crate::counters::stat_field;

/// Who started whom, among the processes that are alive.
pub struct Tree {
    /// Each with its parent, oldest first.
    processes: Vec<(u32, u32)>,
}

impl Tree {
    /// Not every kernel lists a process's children, so this looks at them all.
    pub fn read() -> Self {
        let mut found = Vec::from_iter(pids().filter_map(|pid| {
            let stat = live_stat(pid)?;
            Some((stat_field(&stat, 22)?, pid, stat_field(&stat, 4)? as u32))
        }));
        found.sort_unstable();
        Self { processes: found.into_iter().map(|(_, pid, parent)| (pid, parent)).collect() }
    }

    /// Each process with its parent, oldest first.
    pub fn all(&self) -> impl Iterator<Item = (u32, u32)> {
        self.processes.iter().copied()
    }

    /// Oldest first.
    pub fn children(&self, pid: u32) -> impl Iterator<Item = u32> {
        self.all().filter(move |it| it.1 == pid).map(|it| it.0)
    }
}

/// Every process in sight.
pub fn pids() -> impl Iterator<Item = u32> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|it| it.file_name().to_str()?.parse().ok())
}

pub fn parent(pid: u32) -> Option<u32> {
    Some(stat_field(&read(pid, "stat"), 4)? as u32)
}

/// Whether `pid` is there, and has not ended.
pub fn is_alive(pid: u32) -> bool {
    live_stat(pid).is_some()
}

fn live_stat(pid: u32) -> Option<String> {
    let is_live =
        |it: &String| it.rsplit_once(") ").is_some_and(|it| !it.1.starts_with(['Z', 'X']));
    Some(read(pid, "stat")).filter(is_live)
}

/// What `pid` calls itself.
pub fn name(pid: u32) -> String {
    read(pid, "comm").trim_end().to_owned()
}

/// The words of its command line.
pub fn arguments(pid: u32) -> Vec<String> {
    read(pid, "cmdline").split_terminator('\0').map(str::to_owned).collect()
}

/// `pid`, then its ancestors short of the first process, as Kineto lists them.
pub fn lineage(pid: u32) -> Vec<u32> {
    std::iter::successors(Some(pid), |&it| parent(it).filter(|&parent| parent > 1))
        .take(64)
        .collect()
}

/// A variable of the environment that `pid` started with.
pub fn variable(pid: u32, name: &str) -> Option<String> {
    let environment = read(pid, "environ");
    let value = environment.split('\0').find_map(|it| it.strip_prefix(name)?.strip_prefix('='));
    value.filter(|value| !value.is_empty()).map(str::to_owned)
}

/// A path from here to the file that `pid` has mapped, and whose own path ends with `ending`.
pub fn mapped_file(pid: u32, ending: &str) -> Option<String> {
    let maps = read(pid, "maps");
    let line = maps.lines().find(|line| line.ends_with(ending))?;
    Some(format!("/proc/{pid}/root{}", &line[line.find('/')?..]))
}

/// Whether `pid` is torch's launcher, which imports torch but does not train.
pub fn is_launcher(pid: u32) -> bool {
    const NAMES: [&str; 3] = ["torchrun", "torch.distributed.run", "torch.distributed.launch"];
    arguments(pid)
        .iter()
        .take(4)
        .any(|word| NAMES.contains(&word.rsplit('/').next().unwrap_or(word)))
}

pub(crate) fn read(pid: u32, file: &str) -> String {
    let bytes = std::fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default();
    String::from_utf8_lossy(&bytes).into_owned()
}
