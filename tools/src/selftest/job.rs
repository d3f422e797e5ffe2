//! The processes of a self-test, which share a process group and a temporary directory.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, ChildStdout, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use dyn_prof_monitor::control::ControlDir;
use dyn_prof_monitor::segment::Name;
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use serde::de::DeserializeOwned;
use tempfile::TempDir;

use super::TICK;

const CONTROL: &str = "prof";
const OUTPUT: &str = "output.txt";
const OUTPUT_LINES: usize = 40;
/// How long the job has to print its stacks, and then to die.
const GRACE: Duration = Duration::from_millis(500);
/// How the variables begin that would make it a rank of some other job.
const OF_OTHER_JOBS: [&str; 10] = [
    "DYN_PROF_",
    "PROF_CONFIG_PATH",
    "MSMONITOR_",
    "KINETO_USE_DAEMON",
    "RANK",
    "WORLD_SIZE",
    "LOCAL_",
    "OMPI_",
    "PMI_",
    "SLURM_",
];

/// `dyn_prof/_selftest.py`, running. Nothing of it outlasts this.
pub struct Job {
    process: Child,
    control: ControlDir,
    dir: TempDir,
}

/// The ways to talk to a [`Job`]. To drop this is to ask it to exit.
pub struct JobClient {
    python: PathBuf,
    dir: PathBuf,
    group: i32,
    questions: ChildStdin,
    answers: BufReader<ChildStdout>,
}

impl Job {
    pub fn start(python: &Path) -> io::Result<(Self, JobClient)> {
        let dir = tempfile::Builder::new().prefix("dyn_prof-selftest-").tempdir()?;
        let control = ControlDir::make(&dir.path().join(CONTROL))?;
        let mut process = module(python, "dyn_prof._selftest", dir.path())
            .arg(CONTROL)
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(File::create(dir.path().join(OUTPUT))?)
            .spawn()?;
        let client = JobClient {
            python: python.to_owned(),
            dir: dir.path().to_owned(),
            group: Pid::from_child(&process).as_raw_pid(),
            questions: process.stdin.take().ok_or(io::ErrorKind::BrokenPipe)?,
            answers: BufReader::new(process.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?),
        };
        Ok((Self { process, control, dir }, client))
    }

    /// How it ended, if it has.
    pub fn status(&mut self) -> io::Result<Option<ExitStatus>> {
        self.process.try_wait()
    }

    /// Kills it and any command that is asking it, unless it has ended.
    pub fn end(&mut self, wants_stacks: bool) {
        let pid = Pid::from_child(&self.process);
        if !matches!(self.status(), Ok(None)) {
            return;
        }
        if wants_stacks && kill_process(pid, Signal::USR1).is_ok() {
            std::thread::sleep(GRACE);
        }
        let _ = kill_process_group(pid, Signal::KILL);
        let killed = Instant::now();
        while matches!(self.status(), Ok(None)) && killed.elapsed() < GRACE {
            std::thread::sleep(TICK);
        }
    }

    pub fn last_output(&self) -> Vec<String> {
        let bytes = fs::read(self.dir.path().join(OUTPUT)).unwrap_or_default();
        let text = String::from_utf8_lossy(&bytes);
        let earlier = text.lines().count().saturating_sub(OUTPUT_LINES);
        text.lines().skip(earlier).map(str::to_owned).collect()
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.end(false);
        // Only a job that exits by itself removes its shared memory.
        let _ = fs::remove_file(Name::of(&self.control).path());
    }
}

impl JobClient {
    /// The job's next answer, or `None` if it has ended.
    pub fn receive<T: DeserializeOwned>(&mut self) -> Option<T> {
        // Python's start-up may have printed before the job took the stream for itself.
        let mut lines = (&mut self.answers).split(b'\n').map_while(Result::ok);
        lines.find_map(|line| serde_json::from_slice(&line).ok())
    }

    pub fn ask<T: DeserializeOwned>(&mut self, question: &str) -> Option<T> {
        self.questions.write_all(format!("{question}\n").as_bytes()).ok()?;
        self.receive()
    }

    /// Runs `dyn-prof` on the job, and returns what it answers in JSON.
    pub fn command<T: DeserializeOwned>(&self, line: &str) -> Result<T, String> {
        let mut command = module(&self.python, "dyn_prof", &self.dir);
        command.args(line.split(' ')).args([CONTROL, "--json"]).process_group(self.group);
        let printed = command.output().map_err(|error| error.to_string())?;
        let json = printed.stdout.iter().position(|&byte| byte == b'{').unwrap_or(0);
        serde_json::from_slice(&printed.stdout[json..]).map_err(|_| {
            let stderr = String::from_utf8_lossy(&printed.stderr);
            format!("`dyn-prof {line}` gave no answer ({}): {}", printed.status, stderr.trim())
        })
    }
}

/// Runs the Python module `name`, which is to write only in `dir`.
fn module(python: &Path, name: &str, dir: &Path) -> Command {
    let mut command = Command::new(python);
    command.args(["-m", name]).current_dir(dir).env("TMPDIR", dir);
    for (key, _) in std::env::vars_os() {
        if OF_OTHER_JOBS.iter().any(|start| key.as_encoded_bytes().starts_with(start.as_bytes())) {
            command.env_remove(key);
        }
    }
    command
}
