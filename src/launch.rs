//! The control directory of a job that names none, and what was saved there before it began.

use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::PathBuf;

use dyn_prof_monitor::config_file::ConfigFile;
use dyn_prof_monitor::control::{CONFIG, RULES};
use dyn_prof_os::host;
use dyn_prof_protocol::request;

/// The directory that the environment names.
pub fn dir_from_environment() -> io::Result<PathBuf> {
    let variable = |name: &str| std::env::var_os(name).filter(|value| !value.is_empty());
    match variable("DYN_PROF_DIR").or_else(|| variable("PROF_CONFIG_PATH")) {
        Some(dir) => Ok(dir.into()),
        None if variable("MSMONITOR_USE_DAEMON").is_some_and(|value| value == "1") => {
            let job = job_name(|name| variable(name)?.into_string().ok(), std::process::id());
            Ok(private_root()?.join(job))
        }
        None => Err(io::Error::other("give init a directory, or set DYN_PROF_DIR")),
    }
}

/// Whether the files in that directory ask to see `step`, if a job begins with it.
pub fn is_step_asked_for(step: u64) -> bool {
    let Ok(dir) = dir_from_environment() else { return false };
    let read = |name| ConfigFile::read(&dir.join(name)).ok();
    let parsed = read(CONFIG).and_then(|file| file.parse(&dir.join(CONFIG)).ok());
    let rules = read(RULES).and_then(|file| request::parse_rules(&file.content).ok());
    parsed.is_some_and(|it| it.request.start_in_new_job(step) == Some(step))
        || rules.is_some_and(|it| !it.watchpoints.is_empty())
}

/// A name that the ranks of one launch share, and no other launch on the host has.
fn job_name(variable: impl Fn(&str) -> Option<String>, pid: u32) -> String {
    const LAUNCH: [&str; 5] =
        ["SLURM_JOB_ID", "SLURM_STEP_ID", "PMIX_NAMESPACE", "TORCHELASTIC_RUN_ID", "MASTER_PORT"];
    let parts: Vec<_> = LAUNCH.into_iter().filter_map(variable).collect();
    let name =
        if parts.is_empty() { format!("pid-{pid}") } else { format!("job-{}", parts.join("-")) };
    name.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '-' }).take(200).collect()
}

/// This user's own directory under `TMPDIR`.
pub fn private_root() -> io::Result<PathBuf> {
    let root = std::env::temp_dir().join(format!("dyn_prof-{}", host::user()));
    let made = DirBuilder::new().mode(0o700).create(&root);
    // Anyone could have made it first.
    match root.symlink_metadata() {
        Ok(it) if it.is_dir() && it.uid() == host::user() && it.mode() & 0o077 == 0 => Ok(root),
        Ok(_) => Err(io::Error::other(format!(
            "{} is not this user's alone; set DYN_PROF_DIR",
            root.display()
        ))),
        Err(error) => Err(made.err().unwrap_or(error)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_of_a_launch_share_a_name_that_stays_in_its_directory() {
        let launched = |name: &str| match name {
            "TORCHELASTIC_RUN_ID" => Some("../run".to_owned()),
            "MASTER_PORT" => Some("29500".to_owned()),
            _ => None,
        };
        assert_eq!([1, 2].map(|pid| job_name(launched, pid)), ["job----run-29500"; 2]);
        assert_eq!([1, 2].map(|pid| job_name(|_| None, pid)), ["pid-1", "pid-2"]);
    }
}
