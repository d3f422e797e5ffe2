//! Working as a job's user, so that root's powers never touch a path that the user controls.

use std::io;
use std::sync::mpsc;
use std::thread::JoinHandle;
use std::time::Duration;

use dyn_prof_os::host;
use rustix::process::{Gid, Uid, getgid, getuid};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};

/// The group of a user who has no account here, as in a container.
const NOBODY: u32 = 65534;
/// How long a caller waits for a job's file system.
pub const TIMEOUT: Duration = Duration::from_secs(4);

/// A thread that works as some user, and the result that it reports.
pub struct Work<T> {
    pub thread: JoinHandle<()>,
    result: mpsc::Receiver<Result<T, String>>,
}

/// Starts `work` as `user`. It reports once through its argument, and may go on after that.
pub fn start<T: Send + 'static>(
    user: u32,
    work: impl FnOnce(&dyn Fn(Result<T, String>)) + Send + 'static,
) -> Result<Work<T>, String> {
    let (sender, result) = mpsc::channel();
    let thread = host::spawn("dyn-prof-user", move || {
        let report = |result| drop(sender.send(result));
        match assume(user) {
            Ok(()) => work(&report),
            Err(error) => report(Err(format!(
                "cannot act as user {user}: {error}; give the daemon CAP_SETUID and CAP_SETGID, or run it as that user"
            ))),
        }
    });
    let thread = thread.map_err(|error| format!("cannot start a thread: {error}; try again"))?;
    Ok(Work { thread, result })
}

impl<T> Work<T> {
    pub fn wait(&self, timeout: Duration) -> Result<T, String> {
        self.result
            .recv_timeout(timeout)
            .map_err(|_| "its file system does not answer; check the mounts".to_owned())?
    }
}

/// Makes this thread, and no other, `user`'s. A daemon that is not root stays who it is.
fn assume(user: u32) -> io::Result<()> {
    if host::user() != 0 || user == 0 {
        return Ok(());
    }
    let (group, groups) = groups_of(user).unwrap_or((Gid::from_raw(NOBODY), Vec::new()));
    set_thread_groups(&groups)?;
    // The real and saved ids stay root's, or the user could signal the daemon.
    set_thread_res_gid(getgid(), group, getgid())?;
    Ok(set_thread_res_uid(getuid(), Uid::from_raw(user), getuid())?)
}

/// The primary group of `user`, and all of its groups.
fn groups_of(user: u32) -> Option<(Gid, Vec<Gid>)> {
    let (mut strings, mut groups) = (vec![0; 1 << 14], vec![0; 1 << 12]);
    let mut count = groups.len() as libc::c_int;
    // SAFETY: all zeros is a valid `passwd`, each buffer is as long as its call is told, and
    // `pw_name` is read only once it points into `strings`, which is still alive.
    let group = unsafe {
        let (mut entry, mut found) = (std::mem::zeroed(), std::ptr::null_mut());
        libc::getpwuid_r(user, &mut entry, strings.as_mut_ptr(), strings.len(), &mut found);
        if found.is_null() {
            return None;
        }
        if libc::getgrouplist(entry.pw_name, entry.pw_gid, groups.as_mut_ptr(), &mut count) < 0 {
            count = 0;
        }
        entry.pw_gid
    };
    let groups = groups.into_iter().take(count as usize).map(Gid::from_raw);
    Some((Gid::from_raw(group), groups.collect()))
}
