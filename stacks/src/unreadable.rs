//! Why a process's stacks cannot be read, and what would allow it.

use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;

use dyn_prof_os::{counters, host, procfs};

#[derive(Debug, thiserror::Error)]
pub enum Unreadable {
    #[error("there is no such process, or it has ended; check its id with `ps`")]
    Gone,
    #[error(transparent)]
    Denied(Denial),
    #[error("cannot open its memory in /proc: {0}; mount /proc, and keep the job dumpable")]
    Memory(io::Error),
    #[error(
        "cannot open its interpreter, {0}: {1}; run this as root, who can open it as it is mapped"
    )]
    Binary(String, io::Error),
    #[error("it runs no CPython; use a debugger for a native program's stacks")]
    NotPython,
    #[error("its Python is older than 3.10; use CPython 3.10 to 3.15, or py-spy for this one")]
    TooOld,
    #[error(
        "cannot read the stacks of this Python {major}.{minor}, a free-threaded build; \
         use one that has the GIL",
        major = .0.0, minor = .0.1
    )]
    FreeThreaded((u8, u8)),
    #[error(
        "cannot read the stacks of this Python {major}.{minor}; \
         use a usual build of CPython 3.10 to 3.15, or a newer dyn_prof",
        major = .0.0, minor = .0.1
    )]
    UnknownBuild((u8, u8)),
    #[error("its Python has not started yet, or has finished; ask again")]
    NotRunning,
    #[error("its list of threads changed too fast to be read; ask again")]
    Changing,
}

impl Unreadable {
    /// What an `error` from one of the files of `pid` in `/proc` means.
    pub(crate) fn of(pid: u32, error: &io::Error) -> Self {
        match error.raw_os_error() {
            _ if !procfs::is_alive(pid) => Self::Gone,
            Some(libc::EACCES | libc::EPERM) => Self::Denied(Denial::of(pid)),
            // A thread of the kernel has no memory, and no program.
            Some(libc::ENOENT | libc::ESRCH) => Self::NotPython,
            _ => Self::Memory(io::Error::new(error.kind(), error.to_string())),
        }
    }
}

/// Which of the kernel's rules for ptrace keeps this process from another's memory.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Denial {
    #[error(
        "kernel.yama.ptrace_scope is 3, which keeps even root from its memory until the next boot; \
         start the job with `dyn-prof run`, which needs no such right"
    )]
    YamaForAll,
    #[error(
        "root lacks CAP_SYS_PTRACE here, as it does in most containers; start the container with \
         `--cap-add SYS_PTRACE`, or run this on its host"
    )]
    NoCapability,
    #[error("it belongs to user {0}; run this as that user, or as root")]
    OtherUser(u32),
    #[error(
        "it is not dumpable, as after a change of user or prctl(PR_SET_DUMPABLE, 0); run this as root"
    )]
    NotDumpable,
    #[error(
        "kernel.yama.ptrace_scope is {0}, which keeps users from their own processes' memory; \
         run this as root, or allow it with `sysctl kernel.yama.ptrace_scope=0`"
    )]
    Yama(u8),
    #[error(
        "the system denies the right to ptrace it: it has a group, a capability or a user namespace \
         that this command lacks, or SELinux, AppArmor or seccomp forbids it; run this as root on \
         its host"
    )]
    Policy,
}

struct Rights {
    user: u32,
    may_ptrace: bool,
    yama: u8,
    owner: u32,
    is_dumpable: bool,
}

impl Denial {
    /// Why access to `pid` was denied.
    pub fn of(pid: u32) -> Self {
        const CAP_SYS_PTRACE: u32 = 19;
        let read = |path: &str| fs::read_to_string(path).unwrap_or_default();
        let own = read("/proc/self/status");
        let capabilities = own.lines().find_map(|it| it.strip_prefix("CapEff:"));
        let capabilities = capabilities.and_then(|it| u64::from_str_radix(it.trim(), 16).ok());
        let owner = counters::field(&read(&format!("/proc/{pid}/status")), "Uid:").unwrap_or(0);
        // The kernel gives root the files of a process that is not dumpable.
        let memory = fs::metadata(format!("/proc/{pid}/mem"));
        Self::given(&Rights {
            user: host::user(),
            may_ptrace: capabilities.is_some_and(|it| it >> CAP_SYS_PTRACE & 1 == 1),
            yama: read("/proc/sys/kernel/yama/ptrace_scope").trim().parse().unwrap_or(0),
            owner: owner as u32,
            is_dumpable: memory.is_ok_and(|it| u64::from(it.uid()) == owner),
        })
    }

    fn given(rights: &Rights) -> Self {
        match *rights {
            Rights { yama: 3.., .. } => Self::YamaForAll,
            Rights { may_ptrace: true, .. } => Self::Policy,
            Rights { user: 0, .. } => Self::NoCapability,
            Rights { user, owner, .. } if user != owner => Self::OtherUser(owner),
            Rights { is_dumpable: false, .. } => Self::NotDumpable,
            Rights { yama: yama @ 1.., .. } => Self::Yama(yama),
            _ => Self::Policy,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rule_that_is_named_is_the_first_that_must_be_lifted() {
        let usual = Rights { user: 7, may_ptrace: false, yama: 1, owner: 7, is_dumpable: true };
        for (rights, denial) in [
            (Rights { ..usual }, Denial::Yama(1)),
            (Rights { yama: 0, ..usual }, Denial::Policy),
            (Rights { owner: 8, ..usual }, Denial::OtherUser(8)),
            (Rights { is_dumpable: false, ..usual }, Denial::NotDumpable),
            (Rights { user: 0, ..usual }, Denial::NoCapability),
            (Rights { user: 0, may_ptrace: true, ..usual }, Denial::Policy),
            (Rights { user: 0, may_ptrace: true, yama: 3, ..usual }, Denial::YamaForAll),
        ] {
            assert_eq!(Denial::given(&rights), denial);
        }
    }
}
