//! How much more memory this process could take.

use std::fs::read_to_string;
use std::path::Path;

use crate::cgroup;
use crate::counters::field;

/// In bytes, where it is known.
#[derive(Debug, Clone, Copy, Default)]
pub struct Room {
    pub host: Option<u64>,
    /// That of the tightest cgroup above this process, if any has a limit.
    pub cgroup: Option<u64>,
}

impl Room {
    pub fn read() -> Self {
        let kib = read_to_string("/proc/meminfo").ok().and_then(|it| field(&it, "MemAvailable:"));
        Self {
            host: kib.map(|it| it << 10),
            cgroup: cgroup_room(&cgroup::own(), Path::new(cgroup::MOUNT)),
        }
    }

    pub fn least(self) -> Option<u64> {
        self.host.into_iter().chain(self.cgroup).min()
    }
}

fn cgroup_room(groups: &str, mount: &Path) -> Option<u64> {
    const V1: [&str; 3] = ["memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"];
    const V2: [&str; 3] = ["memory.max", "memory.current", "inactive_file"];
    /// The first version of cgroups has a number for that. The kernel is slow to make the other files.
    const NO_LIMIT: u64 = 1 << 62;
    let rooms = cgroup::dirs(groups, mount, "memory").filter_map(|dir| {
        let [limit, usage, cache] = if dir.starts_with(mount.join("memory")) { V1 } else { V2 };
        let read = |name| read_to_string(dir.join(name)).ok();
        let number = |name| read(name)?.trim().parse::<u64>().ok();
        let limit = number(limit).filter(|&bytes| bytes < NO_LIMIT)?;
        let reclaimable = read("memory.stat").and_then(|stat| field(&stat, cache));
        Some(limit.saturating_sub(number(usage)?.saturating_sub(reclaimable.unwrap_or(0))))
    });
    rooms.min()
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
