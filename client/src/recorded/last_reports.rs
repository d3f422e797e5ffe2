//! The files that a killed job leaves in `status/`. They may be later than its history, and are
//! all that there is if the recorder was off or had written nothing yet.

use std::collections::{BTreeMap, HashSet};
use std::time::UNIX_EPOCH;

use dyn_prof_analysis::explain::{AttemptSummary, End, How};
use dyn_prof_monitor::control::{ControlDir, STATUS, read_json};
use dyn_prof_protocol::status::{HostStatus, RankStatus, millis};

/// A rank, and when its host wrote of it.
pub type Report = (RankStatus, f64);

pub fn read(control: &ControlDir) -> Vec<Report> {
    let Ok(dir) = control.part(STATUS) else { return Vec::new() };
    let read_one = |name: &String| {
        let unix_ms = millis(dir.modified(name).ok()?.duration_since(UNIX_EPOCH).ok()?);
        let HostStatus { ranks, .. } = read_json(&dir, name).ok()?;
        Some(ranks.into_iter().map(move |rank| (rank, unix_ms)))
    };
    let names = dir.names().unwrap_or_default();
    names.iter().filter(|it| it.ends_with(".json")).filter_map(read_one).flatten().collect()
}

/// Brings the `attempts` of a job that has no live rank up to date.
pub fn add(attempts: &mut Vec<AttemptSummary>, mut reports: Vec<Report>) {
    let recorded: HashSet<_> = attempts.iter().flat_map(|it| &it.ends).map(|it| it.token).collect();
    reports.sort_by(|a, b| a.1.total_cmp(&b.1));
    let latest = BTreeMap::from_iter(reports.into_iter().map(|it| (it.0.record.rank, it)));
    let (known, mut unknown): (Vec<_>, Vec<_>) =
        latest.into_values().partition(|it| recorded.contains(&it.0.token));

    if let Some(last) = attempts.last_mut() {
        for (rank, unix_ms) in &known {
            let is_its = |it: &&mut End| {
                it.token == rank.token && matches!(it.how, How::Unknown | How::OomKiller)
            };
            if let Some(end) = last.ends.iter_mut().find(is_its) {
                (end.step, end.unix_ms) = (end.step.max(rank.step), end.unix_ms.max(*unix_ms));
            }
        }
        let ranks: HashSet<_> = last.ends.iter().map(|it| it.rank).collect();
        let is_recorded = |it: &Report| ranks.contains(&it.0.record.rank);
        let since_ms = |it: &Report| {
            if is_recorded(it) { last.ended_unix_ms } else { last.started_unix_ms }
        };
        unknown.retain(|it| it.1 > since_ms(it));
        // A second process for one of its ranks is of a later attempt.
        if !unknown.iter().any(is_recorded) {
            last.ends.extend(unknown.drain(..).map(killed));
            last.ends.sort_by_key(|it| it.rank);
        }
    }
    if let Some(unix_ms) = unknown.iter().map(|it| it.1).reduce(f64::max) {
        let declared = unknown.iter().filter_map(|it| it.0.record.world_size).max();
        attempts.push(AttemptSummary {
            attempt: attempts.len() + 1,
            is_restart: !attempts.is_empty(),
            ranks: 0,
            world_size: unknown.len().max(declared.unwrap_or(0) as usize),
            first_step: None,
            last_step: None,
            started_unix_ms: unix_ms,
            ended_unix_ms: unix_ms,
            ends: unknown.into_iter().map(killed).collect(),
        });
    }
}

fn killed((RankStatus { record, host, step, token, .. }, unix_ms): Report) -> End {
    let (how, text) = (How::Unknown, End::KILLED.to_owned());
    let (rank, pid, frames) = (record.rank, record.pid, Vec::new());
    End { token, rank, host, pid, how, step, unix_ms, text, frames }
}
