//! What can be seen of a host and a job from here.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use dyn_prof_monitor::config_file::ConfigFile;
use dyn_prof_monitor::control::{CONFIG, ControlDir, INBOX, STATUS, read_json};
use dyn_prof_monitor::segment::Name;
use dyn_prof_monitor::snapshot::Snapshot;
use dyn_prof_os::host;
use dyn_prof_protocol::status::{HostStatus, JobStatus};
use rustix::fs::{Access, AtFlags, CWD};

use crate::recorded::Fate;

/// A directory that things are written in.
#[derive(Debug)]
pub struct Space {
    pub path: PathBuf,
    pub is_writable: bool,
    pub free_bytes: Option<u64>,
}

impl Space {
    fn of(path: PathBuf) -> Self {
        let access = Access::WRITE_OK | Access::EXEC_OK;
        Self {
            is_writable: rustix::fs::accessat(CWD, &path, access, AtFlags::EACCESS).is_ok(),
            free_bytes: rustix::fs::statvfs(&path).ok().map(|it| it.f_bavail * it.f_frsize),
            path,
        }
    }
}

#[derive(Debug)]
pub struct HostFacts {
    pub user: u32,
    pub shared_memory: Space,
    pub scratch: Space,
    pub has_inotify: bool,
    /// Segments of other users, or of other versions.
    pub unreadable: Vec<Name>,
    /// The Python processes whose environment names a control directory, and that directory.
    pub launched: Vec<(u32, PathBuf)>,
}

impl HostFacts {
    pub fn gather() -> Self {
        Self {
            user: host::user(),
            shared_memory: Space::of("/dev/shm".into()),
            scratch: Space::of(std::env::temp_dir()),
            has_inotify: rustix::fs::inotify::init(rustix::fs::inotify::CreateFlags::CLOEXEC)
                .is_ok(),
            unreadable: Name::all().into_iter().filter(|name| !name.is_readable()).collect(),
            launched: fs::read_dir("/proc")
                .into_iter()
                .flatten()
                .flatten()
                .filter_map(launched)
                .collect(),
        }
    }
}

fn launched(process: fs::DirEntry) -> Option<(u32, PathBuf)> {
    let pid =
        process.file_name().to_str()?.parse().ok().filter(|&pid| pid != std::process::id())?;
    let environment = fs::read(process.path().join("environ")).ok()?;
    let variable = |prefix: &[u8]| {
        let mut values =
            environment.split(|&byte| byte == 0).filter_map(|it| it.strip_prefix(prefix));
        values.find(|value| !value.is_empty())
    };
    let dir = variable(b"DYN_PROF_DIR=").or_else(|| variable(b"PROF_CONFIG_PATH="))?;
    // A shell that has the variable is no job.
    let program = fs::read_link(process.path().join("exe")).ok()?;
    program.file_name()?.as_bytes().starts_with(b"python").then_some(())?;
    let dir = fs::read_link(process.path().join("cwd")).ok()?.join(OsStr::from_bytes(dir));
    Some((pid, dir.canonicalize().unwrap_or(dir)))
}

#[derive(Debug)]
pub struct JobFacts {
    pub dir: PathBuf,
    pub owner: Option<u32>,
    pub contents: io::Result<Contents>,
}

/// What is in a control directory that could be opened.
#[derive(Debug)]
pub struct Contents {
    pub control: ControlDir,
    pub inbox: Space,
    pub status: JobStatus,
    /// Whether any rank was seen in shared memory.
    pub is_in_sight: bool,
    /// The files in `status/`, live or stale.
    pub reports: Vec<HostStatus>,
    pub config_error: Option<String>,
    /// Of its last job, if none is live.
    pub fate: Option<Fate>,
}

impl JobFacts {
    pub fn gather(dir: &Path) -> Self {
        Self {
            dir: dir
                .canonicalize()
                .or_else(|_| std::path::absolute(dir))
                .unwrap_or_else(|_| dir.to_owned()),
            owner: dir.metadata().ok().map(|it| it.uid()),
            contents: ControlDir::find(dir).and_then(Contents::gather),
        }
    }
}

impl Contents {
    fn gather(control: ControlDir) -> io::Result<Self> {
        control.open()?;
        let snapshot = Snapshot::take_all(&control);
        let reports = control.part(STATUS).and_then(|dir| {
            let names = dir.names()?.into_iter().filter(|name| name.ends_with(".json"));
            Ok(names.filter_map(|name| read_json(&dir, &name).ok()).collect())
        });
        let (config, inbox) = (control.path().join(CONFIG), control.path().join(INBOX));
        Ok(Self {
            inbox: Space::of(if inbox.exists() { inbox } else { control.path().to_owned() }),
            status: snapshot.status(),
            is_in_sight: snapshot.ranks().any(|rank| snapshot.is_local(rank.token)),
            reports: reports.unwrap_or_default(),
            config_error: ConfigFile::read(&config).ok().and_then(|file| file.parse(&config).err()),
            fate: if snapshot.is_live() { None } else { Fate::find(&control) },
            control,
        })
    }
}
