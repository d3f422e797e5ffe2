//! A job and its ranks, as text.

use std::collections::BTreeMap;
use std::path::Path;

use dyn_prof_analysis::words::some_ranks;
use dyn_prof_client::recorded::{Fate, for_shell};
use dyn_prof_client::words;
use dyn_prof_protocol::status::{JobStatus, MemoryUse, RankRecord, RankStatus};
use dyn_prof_protocol::text::counted;

use super::Column::{self, Left, Right};
use super::Page;

/// Adds all that `job` says of itself.
pub fn describe(page: &mut Page, job: &JobStatus) {
    page.line(format!("{}: {}", job.dir.display(), size(job)));
    tabulate(page, &job.ranks);
    for problem in problems(job) {
        page.line(problem);
    }
}

/// Adds how the job in `dir` ended. `silent` has its hosts that no longer report.
pub fn fate(page: &mut Page, dir: &Path, fate: &Fate, silent: Option<&JobStatus>) {
    const MAX_HOSTS: usize = 2;
    let ranks = counted(fate.world_size, "rank");
    page.line(format!("{}: a job of {ranks} {}", dir.display(), fate.when()));
    let hosts = silent.into_iter().filter(|it| it.stale.len() <= MAX_HOSTS).flat_map(problems);
    fate.reasons().into_iter().chain(hosts).for_each(|line| page.line(line));
}

/// A line for the ranks that a live job lacks, for no reason that its status gives.
pub fn absent(job: &JobStatus) -> Option<String> {
    let mut ranks = job.absent_ranks();
    ranks.retain(|&rank| job.why_unseen(rank).is_none());
    (!ranks.is_empty()).then(|| {
        let (ranks, dir) = (some_ranks(ranks), for_shell(&job.dir));
        format!("absent: {ranks}, ended or not joined; `dyn-prof explain {dir}` tells of a death")
    })
}

/// "2 ranks" or "2 of 8 ranks".
pub fn size(job: &JobStatus) -> String {
    let live = job.ranks.len();
    match job.world_size as usize {
        size if size > live => format!("{live} of {size} ranks"),
        _ => counted(live, "rank"),
    }
}

/// A line for each thing that looks wrong.
pub fn problems(job: &JobStatus) -> impl Iterator<Item = String> {
    let stale = job.stale.iter().map(|host| {
        let (name, ranks) = (&host.host, words::ranks(host.ranks.iter().copied()));
        match job.is_cut_off {
            true => format!("stale: {name} ({ranks}) was last seen {} s ago", host.silent_s),
            false => format!("stale: {name} ({ranks}) has been silent for {} s", host.silent_s),
        }
    });
    let warnings = job.warnings.iter().map(|warning| format!("warning: {warning}"));
    let error = job.last_error.iter().map(|error| format!("last error: {error}"));
    let held_up = pauses(&job.ranks).into_iter().chain(overdue(&job.ranks));
    held_up.chain(stale).chain(warnings).chain(error)
}

/// A line for each place at which ranks are held.
pub fn pauses(ranks: &[RankStatus]) -> Vec<String> {
    let mut places: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (rank, pause) in ranks.iter().filter_map(|rank| Some((rank, rank.pause()?))) {
        places.entry((pause.place(rank.step), &pause.why)).or_default().push(rank);
    }
    let line = |((place, why), held): (_, Vec<&RankStatus>)| {
        let left_ms = held.iter().filter_map(|rank| rank.lease_left_ms).reduce(f64::min);
        let left = words::millis(left_ms.unwrap_or_default());
        let ranks = words::ranks(held.iter().map(|rank| rank.record.rank));
        format!("paused: {ranks}, {place}, for {left} more at most: {why}")
    };
    places.into_iter().map(line).collect()
}

fn overdue(ranks: &[RankStatus]) -> Option<String> {
    let late = || ranks.iter().filter(|rank| rank.overdue);
    let steps = || late().map(|rank| rank.step);
    Some(format!(
        "overdue: {}, in {} for {}; `dyn-prof stacks` shows where",
        words::ranks(late().map(|rank| rank.record.rank)),
        words::steps(steps().min()?, steps().max()?),
        words::millis(late().map(|rank| rank.in_step_ms).fold(0.0, f64::max)),
    ))
}

/// What `rank` is doing, and whether it is overdue.
pub fn state(rank: &RankStatus) -> String {
    format!("{}{}", rank.record.status, if rank.overdue { ", overdue" } else { "" })
}

/// How long ago the figures of `rank` were true, unless they are so now.
pub fn age(rank: &RankStatus) -> Option<String> {
    (rank.age_ms > 0.0).then(|| format!("{:.1} s ago", rank.age_ms / 1e3))
}

/// What `rank` and its workers have on the host, and what it has in use on its device.
pub fn memory(rank: &RankStatus) -> [Option<String>; 2] {
    let MemoryUse { resident_bytes, worker_bytes, device_allocated_bytes, .. } = rank.memory;
    let on_host = resident_bytes.map(|it| it.saturating_add(worker_bytes.unwrap_or(0)));
    [on_host, device_allocated_bytes].map(|it| it.map(words::bytes))
}

/// Adds a row for each of `ranks`.
pub fn tabulate(page: &mut Page, ranks: &[RankStatus]) {
    type Cell = fn(&RankStatus) -> Option<String>;
    // Each with what stands in an empty cell. A column of nothing else is left out.
    let columns: [(Column, Cell, &str); 10] = [
        (Right("RANK"), |it| Some(it.record.rank.to_string()), ""),
        (Left("HOST"), |it| Some(it.host.clone()), ""),
        (Right("PID"), |it| Some(it.record.pid.to_string()), ""),
        (Left("STATUS"), |it| Some(state(it)), ""),
        (Right("STEP"), |it| Some(it.step.to_string()), ""),
        (Right("STEP TIME"), |it| Some(it.step_ms.map_or("-".into(), words::millis)), ""),
        (Right("MEMORY"), |it| memory(it)[0].take(), "-"),
        (Right("ON DEVICE"), |it| memory(it)[1].take(), "-"),
        (Right("AS OF"), age, "now"),
        (Left("CAPTURE"), |it| Some(capture(&it.record)), ""),
    ];
    let shown = Vec::from_iter(
        columns.iter().filter(|(_, cell, _)| ranks.iter().any(|it| cell(it).is_some())),
    );
    let row = |rank| {
        Vec::from_iter(shown.iter().map(|(_, cell, empty)| cell(rank).unwrap_or((*empty).into())))
    };
    page.grid(&Vec::from_iter(shown.iter().map(|it| it.0)), &Vec::from_iter(ranks.iter().map(row)));
}

/// The steps of the running or next capture, then the ids that `cancel --id` takes.
fn capture(record: &RankRecord) -> String {
    let window = match (record.start_step, record.stop_step) {
        (Some(start), Some(stop)) if stop > start => Some(words::steps(start, stop - 1)),
        (Some(start), _) => Some(format!("from step {start}")),
        _ => record.exporting.then(|| "exporting".into()),
    };
    let parts: Vec<_> =
        window.into_iter().chain(record.pending.iter().map(ToString::to_string)).collect();
    if parts.is_empty() { "-".into() } else { parts.join(" ") }
}

#[cfg(test)]
mod tests {
    use dyn_prof_protocol::status::{StaleHost, State};

    use super::*;

    #[test]
    fn an_old_figure_shows_its_age() {
        let rank = |age_ms| RankStatus { host: "n".into(), age_ms, ..RankStatus::default() };
        let mut page = Page::default();
        tabulate(&mut page, &[rank(0.0), rank(1840.0)]);
        let text = page.to_string();
        let ends: Vec<_> = text.lines().map(|line| &line[line.len() - 12..]).collect();
        assert_eq!(ends[1..], ["      now  -", "1.8 s ago  -"]);
    }

    #[test]
    fn a_job_shows_all_its_problems() {
        let record = RankRecord {
            pid: 41,
            status: State::Ready,
            start_step: Some(20),
            stop_step: Some(23),
            ..RankRecord::default()
        };
        let rank = RankStatus { record, host: "n1".into(), step: 7, ..RankStatus::default() };
        let job = JobStatus {
            dir: "/run/prof".into(),
            world_size: 3,
            ranks: vec![RankStatus { step_ms: Some(12.34), ..rank }],
            stale: vec![StaleHost { host: "n2".into(), ranks: vec![1, 2], silent_s: 42 }],
            warnings: vec!["rank 0 is repeated".into()],
            last_error: Some("bad\x1b[2J".into()),
            ..JobStatus::default()
        };
        let mut page = Page::default();
        describe(&mut page, &job);
        assert_eq!(
            page.to_string(),
            "/run/prof: 1 of 3 ranks\n\
             RANK  HOST  PID  STATUS  STEP  STEP TIME  CAPTURE\n   \
                0  n1     41  READY      7    12.3 ms  steps 20-22\n\
             stale: n2 (ranks 1-2) has been silent for 42 s\n\
             warning: rank 0 is repeated\n\
             last error: bad\\u{1b}[2J\n"
        );
    }
}
