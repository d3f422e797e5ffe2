//! Why a job is not seen, or does not answer: `facts` looks, and `rules` judges.

mod facts;
mod rules;
pub mod selftest;

use std::path::Path;

use dyn_prof_monitor::snapshot;
use serde::Serialize;

use self::facts::{HostFacts, JobFacts};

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
pub struct Finding {
    pub level: Level,
    pub text: String,
    pub remedy: Option<String>,
}

fn ok(text: String) -> Finding {
    Finding { level: Level::Ok, text, remedy: None }
}

fn note(text: String, remedy: &str) -> Finding {
    Finding { level: Level::Note, text, remedy: Some(remedy.to_owned()) }
}

fn problem(text: String, remedy: &str) -> Finding {
    Finding { level: Level::Problem, ..note(text, remedy) }
}

/// Examines this host, and the job in `dir` or else all of the user's.
pub fn examine(dir: Option<&Path>) -> Vec<Finding> {
    let jobs: Vec<_> = match dir {
        Some(dir) => vec![JobFacts::gather(dir)],
        None => snapshot::local_jobs().iter().map(|job| JobFacts::gather(job.path())).collect(),
    };
    let host = HostFacts::gather();
    let mut findings = rules::of_host(&host);
    if dir.is_none() {
        findings.extend(rules::of_unnamed_jobs(&host, jobs.len()));
    }
    findings.extend(jobs.iter().flat_map(|job| rules::of_job(job, &host)));
    findings
}
