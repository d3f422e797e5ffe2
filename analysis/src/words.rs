//! Phrases for ranks, steps and times.

use std::collections::{BTreeMap, BTreeSet};

/// "rank 3" or "ranks 0-3,8", in the form that `--rank-list` takes.
pub fn ranks(ranks: impl IntoIterator<Item = u32>) -> String {
    let ranks = Vec::from_iter(BTreeSet::from_iter(ranks));
    let runs = ranks.chunk_by(|a, b| a.checked_add(1) == Some(*b));
    let runs: Vec<_> = runs.map(|run| span(run[0].into(), run[run.len() - 1].into())).collect();
    format!("{} {}", if ranks.len() == 1 { "rank" } else { "ranks" }, runs.join(","))
}

/// Each different remark once, after the ranks that made it.
pub fn by_ranks<'a>(remarks: impl IntoIterator<Item = (u32, &'a str)>) -> Vec<String> {
    let mut by_remark: BTreeMap<_, Vec<u32>> = BTreeMap::new();
    for (rank, remark) in remarks {
        by_remark.entry(remark).or_default().push(rank);
    }
    let mut groups = Vec::from_iter(by_remark);
    groups.sort_by(|(_, a), (_, b)| a.cmp(b));
    groups.into_iter().map(|(remark, group)| format!("{}: {remark}", ranks(group))).collect()
}

/// "step 7" or "steps 7-9".
pub fn steps(first: u64, last: u64) -> String {
    format!("{} {}", if first == last { "step" } else { "steps" }, span(first, last))
}

/// "7" or "7-9".
pub fn span(first: u64, last: u64) -> String {
    if first == last { first.to_string() } else { format!("{first}-{last}") }
}

/// A time in the unit that suits it.
pub fn millis(ms: f64) -> String {
    match ms {
        ..1.0 => format!("{:.0} µs", ms * 1e3),
        ..1e3 => format!("{ms:.1} ms"),
        ..120e3 => format!("{:.1} s", ms / 1e3),
        ..7200e3 => format!("{:.0} min", ms / 60e3),
        _ => format!("{} h {} min", (ms / 3600e3) as u64, (ms / 60e3) as u64 % 60),
    }
}

/// A size in the unit that suits it.
pub fn bytes(bytes: u64) -> String {
    match bytes as f64 / 1024.0 {
        ..1.0 => format!("{bytes} B"),
        kib @ ..1024.0 => format!("{kib:.1} KiB"),
        kib @ ..1048576.0 => format!("{:.1} MiB", kib / 1024.0),
        kib => format!("{:.2} GiB", kib / 1048576.0),
    }
}

/// "1.5 G", to stand before a unit.
pub fn si(value: f64) -> String {
    let power = (value.max(1.0).log10() as usize / 3).min(5);
    format!("{:.1} {}", value / 1e3_f64.powi(power as i32), ["", "k", "M", "G", "T", "P"][power])
}

/// "52,118".
pub fn number(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", self::number(number / 1000), number % 1000),
    }
}

/// As [`ranks`], or their number if that would be long.
pub fn some_ranks(all: impl IntoIterator<Item = u32>) -> String {
    let all = Vec::from_iter(all);
    Some(ranks(all.iter().copied()))
        .filter(|it| it.len() <= 60)
        .unwrap_or(format!("{} ranks", all.len()))
}

/// "03:12:40 UTC".
pub fn clock(unix_ms: f64) -> String {
    let seconds = (unix_ms / 1e3) as u64;
    format!("{:02}:{:02}:{:02} UTC", seconds / 3600 % 24, seconds / 60 % 60, seconds % 60)
}

/// "SIGTERM", by Linux's numbers.
pub fn signal(number: i32) -> String {
    const NAMES: &str = "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM";
    let name = usize::try_from(number).ok().and_then(|it| NAMES.split(' ').nth(it.checked_sub(1)?));
    name.map_or(format!("signal {number}"), |name| format!("SIG{name}"))
}
