//! How much memory this process has, and how much more it could take.

use std::fs::read_to_string;
use std::path::Path;

use dyn_prof_os::counters::{Resident, field};

pub const MIB: f64 = (1 << 20) as f64;

/// The bytes of this process's own memory that are in RAM: not files, and not shared.
pub fn resident() -> Option<u64> {
    Resident::open().ok()?.bytes()
}

/// The bytes that the host, and each cgroup above this process, could still give it.
pub fn available() -> Option<u64> {
    let host = read_to_string("/proc/meminfo").ok().and_then(|it| field(&it, "MemAvailable:"));
    let groups = read_to_string("/proc/self/cgroup").unwrap_or_default();
    let in_groups = cgroup_room(&groups, Path::new("/sys/fs/cgroup"));
    host.map(|kib| kib << 10).into_iter().chain(in_groups).min()
}

/// Hands freed memory back to the system, which the allocator would otherwise keep for good.
pub fn release_freed() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes no pointers, and locks what it changes.
    unsafe {
        libc::malloc_trim(0);
    }
}

fn cgroup_room(groups: &str, mount: &Path) -> Option<u64> {
    const V1: [&str; 3] = ["memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"];
    const V2: [&str; 3] = ["memory.max", "memory.current", "inactive_file"];
    /// The first version of cgroups has a number for that. The kernel is slow to make the other files.
    const NO_LIMIT: u64 = 1 << 62;
    let hierarchies = groups.lines().filter_map(|line| {
        let mut parts = line.splitn(3, ':').skip(1);
        match (parts.next()?, parts.next()?.trim_start_matches('/')) {
            ("", group) => Some((mount.to_owned(), group, V2)),
            ("memory", group) => Some((mount.join("memory"), group, V1)),
            _ => None,
        }
    });
    hierarchies
        .flat_map(|(root, group, [limit, usage, cache])| {
            Path::new(group).ancestors().filter_map(move |group| {
                let read = |name| read_to_string(root.join(group).join(name)).ok();
                let number = |name| read(name)?.trim().parse::<u64>().ok();
                let limit = number(limit).filter(|&bytes| bytes < NO_LIMIT)?;
                let reclaimable = read("memory.stat").and_then(|stat| field(&stat, cache));
                let used = number(usage)?.saturating_sub(reclaimable.unwrap_or(0));
                Some(limit.saturating_sub(used))
            })
        })
        .min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_cgroup_counts_and_its_idle_cache_is_room() {
        let mount = tempfile::tempdir().unwrap();
        for (file, text) in [
            ("pod/memory.max", "1000\n"),
            ("pod/memory.current", "900\n"),
            ("pod/memory.stat", "anon 5\ninactive_file 200\n"),
            ("pod/job/memory.max", "max\n"),
            ("pod/job/memory.current", "800\n"),
            ("memory/memory.limit_in_bytes", "70\n"),
            ("memory/memory.usage_in_bytes", "20\n"),
        ] {
            let path = mount.path().join(file);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        assert_eq!(cgroup_room("0::/pod/job\n", mount.path()), Some(300));
        assert_eq!(cgroup_room("4:memory:/docker/abc\n1:cpu:/\n", mount.path()), Some(50));
        assert_eq!(cgroup_room("0::/\n", mount.path()), None);
    }
}
