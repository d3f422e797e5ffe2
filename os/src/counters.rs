//! What the kernel counts of this process and its threads, from files that are kept open.

use std::fs::{File, read_to_string};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use crate::cgroup;

/// A file of `/proc`, whose content is made anew for each reading.
struct ProcFile(File);

impl ProcFile {
    fn open(path: &str) -> io::Result<Self> {
        let named = |error: io::Error| io::Error::new(error.kind(), format!("{path}: {error}"));
        File::open(path).map(Self).map_err(named)
    }

    fn parse<T>(&self, parse: impl FnOnce(&str) -> Option<T>) -> Option<T> {
        let mut buffer = [0; 512];
        let length = self.0.read_at(&mut buffer, 0).ok()?;
        parse(&String::from_utf8_lossy(&buffer[..length]))
    }
}

/// The number after `name` on the line that starts with it.
pub fn field(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok())
}

/// A number of a `stat` file, by its position in proc(5). The name before them may hold anything.
pub(crate) fn stat_field(stat: &str, position: usize) -> Option<u64> {
    stat.rsplit_once(") ")?.1.split(' ').nth(position - 3)?.parse().ok()
}

fn from_ticks(ticks: u64) -> Duration {
    Duration::from_millis(ticks * 1000 / rustix::param::clock_ticks_per_second().max(1))
}

/// How long ago this process began.
pub fn process_age() -> Option<Duration> {
    let began = from_ticks(stat_field(&read_to_string("/proc/self/stat").ok()?, 22)?);
    let now = rustix::time::clock_gettime(rustix::time::ClockId::Boottime);
    Duration::try_from(now).ok()?.checked_sub(began)
}

/// Whether the process `pid` is stopped, by a signal or a debugger.
pub fn is_stopped(pid: u32) -> bool {
    let stat = read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    stat.rsplit_once(") ").is_some_and(|it| it.1.starts_with(['T', 't']))
}

/// A thread's totals so far.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ThreadTotals {
    pub on_core: Duration,
    pub in_kernel: Duration,
    /// It grows only as each wait ends.
    pub waiting_for_core: Duration,
    pub turns_on_core: u64,
    pub minor_faults: u64,
    pub major_faults: u64,
    pub read_bytes: u64,
    pub written_bytes: u64,
}

/// What a thread is doing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ThreadState {
    /// On a core, or ready for one.
    Running,
    /// Blocked in the system call with this number and first argument.
    InCall(libc::c_long, u64),
    /// Blocked outside any, which is in a page fault or by a signal that stops.
    Interrupted,
}

/// A thread. A kernel may be built without some of the files.
pub struct Thread {
    stat: ProcFile,
    schedstat: io::Result<ProcFile>,
    syscall: io::Result<ProcFile>,
    io: io::Result<ProcFile>,
}

impl Thread {
    /// One of this process's.
    pub fn open(id: i32) -> io::Result<Self> {
        Self::at(&format!("/proc/self/task/{id}"))
    }

    /// The main one of the process `pid`.
    pub fn main_of(pid: u32) -> io::Result<Self> {
        Self::at(&format!("/proc/{pid}/task/{pid}"))
    }

    fn at(dir: &str) -> io::Result<Self> {
        let open = |name| ProcFile::open(&format!("{dir}/{name}"));
        Ok(Self {
            stat: open("stat")?,
            schedstat: open("schedstat"),
            syscall: open("syscall"),
            io: open("io"),
        })
    }

    /// Why some figures are missing.
    pub fn faults(&self) -> impl Iterator<Item = &io::Error> {
        [&self.schedstat, &self.syscall, &self.io].into_iter().filter_map(|it| it.as_ref().err())
    }

    /// `None` once it has ended.
    pub fn totals(&self) -> Option<ThreadTotals> {
        let [minor_faults, major_faults, ticks] = self.stat.parse(|stat| {
            Some([stat_field(stat, 10)?, stat_field(stat, 12)?, stat_field(stat, 15)?])
        })?;
        let [on_core, waiting_for_core, turns_on_core] =
            self.schedstat.as_ref().ok().and_then(schedule).unwrap_or_default();
        let io = self.io.as_ref().ok();
        let (read_bytes, written_bytes) = io
            .and_then(|it| it.parse(|text| field(text, "rchar:").zip(field(text, "wchar:"))))
            .unwrap_or_default();
        let in_kernel = from_ticks(ticks);
        Some(ThreadTotals {
            on_core: Duration::from_nanos(on_core),
            in_kernel,
            waiting_for_core: Duration::from_nanos(waiting_for_core),
            turns_on_core,
            minor_faults,
            major_faults,
            read_bytes,
            written_bytes,
        })
    }

    pub fn state(&self) -> Option<ThreadState> {
        self.syscall.as_ref().ok()?.parse(|text| {
            let mut words = text.split_whitespace();
            Some(match words.next()? {
                "running" => ThreadState::Running,
                "-1" => ThreadState::Interrupted,
                number => {
                    let argument = u64::from_str_radix(words.next()?.strip_prefix("0x")?, 16);
                    ThreadState::InCall(number.parse().ok()?, argument.ok()?)
                }
            })
        })
    }
}

/// The nanoseconds on a core and waiting for one, and the turns on one.
fn schedule(schedstat: &ProcFile) -> Option<[u64; 3]> {
    schedstat.parse(|text| {
        let mut numbers = text.split_whitespace().map(|it| it.parse().ok());
        Some([numbers.next()??, numbers.next()??, numbers.next()??])
    })
}

/// How long the thread that opened this has waited for a core.
pub struct OwnWait(ProcFile);

impl OwnWait {
    pub fn open() -> io::Result<Self> {
        ProcFile::open("/proc/thread-self/schedstat").map(Self)
    }

    pub fn total(&self) -> Option<Duration> {
        Some(Duration::from_nanos(schedule(&self.0)?[1]))
    }
}

/// The bytes of this process's own memory that are in RAM: not files, and not shared.
pub struct Resident(ProcFile);

impl Resident {
    pub fn open() -> io::Result<Self> {
        ProcFile::open("/proc/self/statm").map(Self)
    }

    /// The same, of the process `pid`.
    pub fn of(pid: u32) -> io::Result<Self> {
        ProcFile::open(&format!("/proc/{pid}/statm")).map(Self)
    }

    pub fn bytes(&self) -> Option<u64> {
        self.0.parse(|statm| {
            let mut pages = statm.split(' ').skip(1).map(str::parse::<u64>);
            let (resident, shared) = (pages.next()?.ok()?, pages.next()?.ok()?);
            Some(resident.saturating_sub(shared) * rustix::param::page_size() as u64)
        })
    }
}

/// How long quotas have held back this process's cgroup and those above it, in all.
pub fn throttled_time() -> Option<Duration> {
    throttled_in(&cgroup::own(), Path::new(cgroup::MOUNT))
}

fn throttled_in(groups: &str, mount: &Path) -> Option<Duration> {
    let times = cgroup::dirs(groups, mount, "cpu").filter_map(|dir| {
        let stat = read_to_string(dir.join("cpu.stat")).ok()?;
        let second_version = field(&stat, "throttled_usec").map(Duration::from_micros);
        second_version.or(field(&stat, "throttled_time").map(Duration::from_nanos))
    });
    times.reduce(Duration::saturating_add)
}

/// The file that counts the OOM killer's victims in this process's cgroup, and its count.
pub fn oom_kills() -> Option<(PathBuf, u64)> {
    let groups = cgroup::own();
    cgroup::dirs(&groups, Path::new(cgroup::MOUNT), "memory")
        .flat_map(|dir| ["memory.events", "memory.oom_control"].map(|name| dir.join(name)))
        .find_map(|file| oom_kills_in(&file).map(|count| (file, count)))
}

/// The count in such a file. Its name may come from a history, so no other is opened.
pub fn oom_kills_in(file: &Path) -> Option<u64> {
    let is_cgroups =
        file.starts_with(cgroup::MOUNT) && file.components().all(|it| it != Component::ParentDir);
    field(&is_cgroups.then(|| read_to_string(file))?.ok()?, "oom_kill ")
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::os::fd::AsRawFd;

    use super::*;

    #[test]
    fn a_blocked_thread_shows_its_call_and_then_what_it_read() {
        let (mut reader, mut writer) = io::pipe().unwrap();
        let descriptor = reader.as_raw_fd() as u64;
        let (sender, ids) = std::sync::mpsc::channel();
        let running = std::thread::spawn(move || {
            sender.send(rustix::thread::gettid().as_raw_nonzero().get()).unwrap();
            reader.read_to_end(&mut Vec::new()).unwrap();
        });
        let thread = Thread::open(ids.recv().unwrap()).unwrap();
        while thread.state() != Some(ThreadState::InCall(libc::SYS_read, descriptor)) {
            std::thread::yield_now();
        }
        let before = thread.totals().unwrap();
        writer.write_all(&[0; 1000]).unwrap();
        while thread.totals().unwrap().read_bytes != before.read_bytes + 1000 {
            std::thread::yield_now();
        }
        drop(writer);
        running.join().unwrap();
    }

    #[test]
    fn a_name_with_brackets_does_not_shift_the_fields() {
        assert_eq!(stat_field("7 (a) b) S 1 2 3 4 5 6 99 8", 10), Some(99));
    }

    #[test]
    fn throttling_is_found_above_the_group_in_either_version() {
        let mount = tempfile::tempdir().unwrap();
        for (file, text) in [
            ("pod/cpu.stat", "usage_usec 9\nthrottled_usec 2000\n"),
            ("pod/job/cpu.stat", "usage_usec 9\n"),
            ("cpu,cpuacct/cpu.stat", "nr_throttled 1\nthrottled_time 3000000\n"),
        ] {
            let path = mount.path().join(file);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        let ms = |groups| throttled_in(groups, mount.path()).map(|it| it.as_millis());
        assert_eq!(ms("0::/pod/job\n"), Some(2));
        assert_eq!(ms("3:cpuset:/\n2:cpu,cpuacct:/docker/abc\n"), Some(3));
        assert_eq!(ms("0::/\n"), None);
    }
}
