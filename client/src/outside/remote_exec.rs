//! `sys.remote_exec`, called by the target's own interpreter, since the versions must be equal.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use dyn_prof_os::{host, procfs};
use dyn_prof_stacks::Denial;

const CALL: &str = "\
import sys
try:
    sys.remote_exec(int(sys.argv[1]), sys.argv[2])
except Exception as error:
    sys.exit(f'{type(error).__name__}: {error}')";

/// The user and group that `pid` runs as.
pub fn owner(pid: u32) -> std::io::Result<(u32, u32)> {
    fs::metadata(format!("/proc/{pid}")).map(|it| (it.uid(), it.gid()))
}

/// Has the main thread of `pid` run `script`, when it next runs Python.
pub fn request(pid: u32, script: &Path) -> Result<(), String> {
    let link = format!("/proc/{pid}/exe");
    let program =
        fs::read_link(&link).map_err(|error| format!("cannot find its Python: {error}"))?;
    if !program.file_name().is_some_and(|it| it.to_string_lossy().starts_with("python")) {
        return Err(format!(
            "its Python is a part of {}; start the job with DYN_PROF_DIR set",
            program.display()
        ));
    }
    let mut command = Command::new(&link);
    command.arg0(&program).args(["-S", "-P", "-c", CALL, &pid.to_string()]).arg(script);
    command.env_clear().stdin(Stdio::null());
    let identity = |path: &str| fs::metadata(path).map(|it| (it.dev(), it.ino())).ok();
    let (user, group) = owner(pid).map_err(|error| format!("it has ended: {error}"))?;
    // Another user's program and libraries never get this one's rights.
    let is_own_program = identity(&link) == identity("/proc/self/exe");
    let changes_user = user != host::user() && !is_own_program;
    if changes_user {
        command.uid(user).gid(group);
    }
    for name in ["LD_LIBRARY_PATH", "PYTHONHOME"] {
        let source = if is_own_program { std::process::id() } else { pid };
        command.envs(procfs::variable(source, name).map(|value| (name, value)));
    }

    let output =
        command.output().map_err(|error| format!("cannot run {}: {error}", program.display()))?;
    let errors = String::from_utf8_lossy(&output.stderr);
    let error = errors.lines().last().unwrap_or_default();
    match error.split(':').next() {
        _ if output.status.success() => Ok(()),
        Some("PermissionError") if changes_user => Err(format!(
            "user {user} may not ptrace it, and root does not run that user's Python; run the \
             dyn-prof of the job's own environment as root"
        )),
        Some("PermissionError") => Err(Denial::of(pid).to_string()),
        Some("AttributeError") => Err(DISABLED.to_owned()),
        _ if error.contains("not enabled") => Err(DISABLED.to_owned()),
        _ => Err(format!("sys.remote_exec failed: {error}; start the job with `dyn-prof run`")),
    }
}

const DISABLED: &str = "its remote debugging is off, by PYTHON_DISABLE_REMOTE_DEBUG, \
    -X disable-remote-debug or its build; start the job without that, or with `dyn-prof run`";
