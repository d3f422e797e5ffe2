//! Where the files of this process's cgroups are, in either version.

use std::path::{Path, PathBuf};

pub const MOUNT: &str = "/sys/fs/cgroup";

/// The groups that this process is in, a line each.
pub fn own() -> String {
    std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default()
}

/// Where `controller` may keep the files of a process in `groups`, from its own cgroup upwards.
pub fn dirs(groups: &str, mount: &Path, controller: &str) -> impl Iterator<Item = PathBuf> {
    let hierarchies = groups.lines().filter_map(move |line| {
        let mut parts = line.splitn(3, ':').skip(1);
        let (controllers, group) = (parts.next()?, parts.next()?.trim_start_matches('/'));
        let has_it = controllers.is_empty() || controllers.split(',').any(|it| it == controller);
        has_it.then(|| (mount.join(controllers), Path::new(group)))
    });
    hierarchies.flat_map(|(root, group)| group.ancestors().map(move |group| root.join(group)))
}
