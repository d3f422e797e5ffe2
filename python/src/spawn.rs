//! Running a program from inside the job, without giving the job a child.
//!
//! `wait` does not return a child that was cloned to send no signal as it ends. But `exec` makes
//! any child an ordinary one, and an orphan would come back to a job that is its container's first
//! process. So such a clone starts the program, and stays as its parent.

use std::ffi::{CString, OsString, c_char, c_int, c_void};
use std::os::unix::ffi::OsStringExt;
use std::{io, mem, ptr};

use dyn_prof_os::host::without_signals;
use pyo3::prelude::*;

const STACK_BYTES: usize = 256 << 10;
const FAILED: c_int = 127;

/// Lists of C strings, each ended by a null pointer. The first argument is the program's path.
struct Program {
    arguments: Vec<*mut c_char>,
    environment: Vec<*mut c_char>,
}

/// Runs a program to its end, and says whether it succeeded. No fork hook runs.
#[pyfunction]
pub fn run_program(
    py: Python<'_>,
    arguments: Vec<OsString>,
    environment: Vec<OsString>,
) -> PyResult<bool> {
    let (arguments, environment) = (c_strings(arguments)?, c_strings(environment)?);
    // The clone has the job's handlers, and must never run one.
    Ok(py.detach(|| without_signals(|| run(&arguments, &environment)))?)
}

fn c_strings(strings: Vec<OsString>) -> io::Result<Vec<CString>> {
    strings.into_iter().map(|it| Ok(CString::new(it.into_vec())?)).collect()
}

fn run(arguments: &[CString], environment: &[CString]) -> io::Result<bool> {
    let pointers = |strings: &[CString]| {
        strings.iter().map(|it| it.as_ptr().cast_mut()).chain([ptr::null_mut()]).collect()
    };
    let mut program =
        Program { arguments: pointers(arguments), environment: pointers(environment) };
    let mut stack = vec![0_u128; STACK_BYTES / size_of::<u128>()];
    let top = stack.as_mut_ptr_range().end.cast();
    // With these nothing is copied, and no file stays open after the job has closed it.
    let flags = libc::CLONE_VM | libc::CLONE_FILES;
    // SAFETY: the stack is aligned, and it and `program` outlive the clone, which is waited for.
    // The clone shares this thread's thread-local storage, which `succeeds` does not use.
    let parent = unsafe { libc::clone(be_parent, top, flags, (&raw mut program).cast()) };
    if parent < 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(succeeds(parent))
}

/// Runs in the clone. It takes none of the job's locks, since it may be killed at any point.
extern "C" fn be_parent(program: *mut c_void) -> c_int {
    // SAFETY: `run` passes a live `Program`, whose lists end with null. All zeros is a valid set
    // of signals and of attributes. The handler that is changed is the clone's own copy.
    unsafe {
        let Program { arguments, environment } = &*program.cast::<Program>();
        // Or it would keep the memory of a job that has ended.
        libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
        libc::signal(libc::SIGCHLD, libc::SIG_DFL);
        let (mut attributes, none_blocked, mut child) = (mem::zeroed(), mem::zeroed(), 0);
        libc::posix_spawnattr_init(&mut attributes);
        libc::posix_spawnattr_setsigmask(&mut attributes, &none_blocked);
        libc::posix_spawnattr_setflags(&mut attributes, libc::POSIX_SPAWN_SETSIGMASK as _);
        let Some(&path) = arguments.first().filter(|it| !it.is_null()) else { return FAILED };
        let (arguments, environment) = (arguments.as_ptr(), environment.as_ptr());
        let error =
            libc::posix_spawn(&mut child, path, ptr::null(), &attributes, arguments, environment);
        if error == 0 && succeeds(child) { 0 } else { FAILED }
    }
}

/// Waits for `child`. The C library's `waitpid` would write to thread-local storage.
fn succeeds(child: libc::pid_t) -> bool {
    let (mut status, no_usage) = (FAILED, ptr::null_mut::<libc::rusage>());
    // SAFETY: `status` is live. With signals blocked, this returns only once the child has ended.
    unsafe { libc::syscall(libc::SYS_wait4, child, &raw mut status, libc::__WALL, no_usage) };
    status == 0
}
