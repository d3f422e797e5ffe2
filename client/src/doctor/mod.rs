//! Why a job is not seen, or does not answer: `facts` are gathered, and `checks` judges them.

mod checks;
mod facts;

use std::path::Path;

use serde::Serialize;

use self::facts::{HostFacts, JobFacts};
use crate::jobs;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Ok,
    /// It works, but not as well as it could.
    Note,
    Problem,
}

impl Level {
    pub fn word(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Note => "note",
            Self::Problem => "problem",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Check {
    pub level: Level,
    pub text: String,
    pub remedy: Option<String>,
}

pub fn ok(text: String) -> Check {
    Check { level: Level::Ok, text, remedy: None }
}

pub fn note(text: String, remedy: &str) -> Check {
    Check { level: Level::Note, text, remedy: Some(remedy.to_owned()) }
}

pub fn problem(text: String, remedy: &str) -> Check {
    Check { level: Level::Problem, ..note(text, remedy) }
}

/// Examines this host, and the job in `dir` or else all of the user's.
pub fn examine(dir: Option<&Path>) -> Vec<Check> {
    let jobs: Vec<_> = match dir {
        Some(dir) => vec![JobFacts::gather(dir)],
        None => jobs::local().iter().map(|job| JobFacts::gather(job.path())).collect(),
    };
    let host = HostFacts::gather();
    let mut checks = checks::of_host(&host);
    if dir.is_none() {
        checks.extend(checks::of_unnamed_jobs(&host, jobs.len()));
    }
    checks.extend(jobs.iter().flat_map(|job| checks::of_job(job, &host)));
    checks
}
