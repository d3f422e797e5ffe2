//! What a self-test has measured.

use std::process::ExitStatus;
use std::time::Duration;

use dyn_prof_analysis::parallel;
use dyn_prof_protocol::VERSION;
use serde::Deserialize;
use serde_json::{Map, Value};

/// As far as the job got.
#[derive(Debug, Default)]
pub struct Facts {
    pub setup: Option<Setup>,
    pub before: Option<Baseline>,
    pub trials: Vec<Trial>,
    pub after: Vec<Round>,
    /// The trial that was begun and not ended.
    pub under_way: Option<&'static str>,
}

#[derive(Debug, Deserialize)]
pub struct Setup {
    /// `cpu`, `cuda` or `xpu`.
    pub device: String,
    pub versions: Map<String, Value>,
}

/// The job before it joined.
#[derive(Debug, Deserialize)]
pub struct Baseline {
    /// Whether two runs gave the same weights.
    pub is_repeatable: bool,
    pub rounds: Vec<Round>,
}

/// The times of some steps, and of a fixed piece of work after each.
#[derive(Debug, Clone, Deserialize)]
pub struct Round {
    pub steps_ms: Vec<f64>,
    pub calibrations_ms: Vec<f64>,
}

/// One request, and what it did to the job.
#[derive(Debug)]
pub struct Trial {
    pub name: &'static str,
    pub result: Result<Recorded, String>,
    pub impact: Impact,
}

/// What a request recorded.
#[derive(Debug)]
pub struct Recorded {
    /// Events, checked calls or hits.
    pub items: u64,
    /// For a trace.
    pub kernels: Option<u64>,
}

/// The job's training runs while a request was served, and one more.
#[derive(Debug, Deserialize)]
pub struct Impact {
    pub longest_step_ms: f64,
    pub runs: u64,
    /// Those that ended with other weights than an undisturbed one.
    pub changed_runs: u64,
}

#[derive(Debug, Clone, Copy)]
pub enum JobEnd {
    Exited(ExitStatus),
    TimedOut(Duration),
    Interrupted,
}

impl Facts {
    /// The versions and the hardware.
    pub fn system(&self) -> Map<String, Value> {
        let uname = rustix::system::uname();
        let [release, machine] = [uname.release(), uname.machine()].map(|it| it.to_string_lossy());
        let cores = parallel::cores();
        let model = field("/proc/cpuinfo", "model name").unwrap_or_else(|| machine.to_string());
        let of_host = [
            ("Linux", Some(format!("{release} {machine}"))),
            ("CPU", Some(format!("{cores} x {model}"))),
            ("memory", field("/proc/meminfo", "MemTotal")),
            ("driver", field("/proc/driver/nvidia/version", "NVRM version")),
        ];
        let mut system = Map::from_iter([("dyn_prof".to_owned(), VERSION.into())]);
        system.extend(self.setup.iter().flat_map(|it| it.versions.clone()));
        system.extend(of_host.into_iter().filter_map(|(key, it)| Some((key.into(), it?.into()))));
        system
    }
}

/// The value on a line `name: value` of a file.
fn field(path: &str, name: &str) -> Option<String> {
    let text = std::fs::read_to_string(path).ok()?;
    let (_, value) = text.lines().find(|line| line.starts_with(name))?.split_once(':')?;
    Some(value.trim().to_owned())
}
