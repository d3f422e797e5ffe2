//! An excerpt as JSON or CSV. A job may have millions of rows, so each is written as it is made.

use std::collections::HashMap;
use std::io::{self, Write};

use dyn_prof_analysis::csv::{Cell, write_row};
use dyn_prof_analysis::excerpt::{Excerpt, LastStep, Tables, Track};
use serde::{Serialize, Serializer};

const COLUMNS: [&str; 11] = [
    "rank",
    "host",
    "pid",
    "attempt",
    "step",
    "ms",
    "first_step",
    "last_step",
    "min_ms",
    "typical_ms",
    "max_ms",
];

#[derive(Serialize)]
struct Document<'a> {
    #[serde(serialize_with = "one_at_a_time")]
    ranks: &'a [Track],
    files: &'a [String],
    unseen: &'a [String],
    error: (),
}

#[derive(Serialize)]
struct Rank<'a> {
    rank: u32,
    host: &'a str,
    pid: u32,
    attempt: usize,
    started_unix_ms: f64,
    ended_unix_ms: f64,
    #[serde(flatten)]
    tables: Tables<'a>,
    #[serde(flatten)]
    last_step: LastStep,
}

fn one_at_a_time<S: Serializer>(tracks: &[Track], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(tracks.iter().map(|track| Rank {
        rank: track.rank(),
        host: &track.identity.host,
        pid: track.identity.pid,
        attempt: track.attempt,
        started_unix_ms: track.unix_us().start as f64 / 1e3,
        ended_unix_ms: track.unix_us().end as f64 / 1e3,
        tables: track.tables(),
        last_step: track.last_step(),
    }))
}

pub fn json(
    mut out: impl Write,
    excerpt: &Excerpt,
    files: &[String],
    unseen: &[String],
) -> io::Result<()> {
    serde_json::to_writer(
        &mut out,
        &Document { ranks: &excerpt.tracks, files, unseen, error: () },
    )?;
    writeln!(out)
}

/// A step fills `step`, `ms` and its logged numbers. A rolled-up stretch fills the other columns.
pub fn csv(mut out: impl Write, excerpt: &Excerpt) -> io::Result<()> {
    let names = excerpt.number_names();
    let logged = names.iter().map(|name| format!("log.{name}"));
    write_row(&mut out, COLUMNS.map(String::from).into_iter().chain(logged))?;
    for track in &excerpt.tracks {
        let (tables, identity) = (track.tables(), &track.identity);
        let single = tables.numbers.iter().filter(|it| it.count == 1);
        let values: HashMap<_, _> = single.map(|it| ((it.step, it.name), it.value)).collect();
        let mut write = |step: Option<u64>, ms: Option<f64>, stretch: [Option<f64>; 5]| {
            let [rank, pid] = [identity.rank, identity.pid].map(|it| Cell::Number(it.into()));
            let who = [rank, identity.host.as_str().into(), pid, (track.attempt as f64).into()];
            let logged = names.iter().map(|&name| values.get(&(step?, name)).copied());
            let figures = [step.map(|it| it as f64), ms].into_iter().chain(stretch).chain(logged);
            write_row(&mut out, who.into_iter().chain(figures.map(Cell::from)))
        };
        let mut steps = tables.steps.iter().peekable();
        for stretch in tables.rolled_up.iter().map(Some).chain([None]) {
            let end = stretch.map_or(u64::MAX, |it| it.first_step);
            while let Some(it) = steps.next_if(|it| it.step < end) {
                write(Some(it.step), Some(it.ms), [None; 5])?;
            }
            if let Some(it) = stretch {
                let (first, last) = (it.first_step as f64, it.last_step as f64);
                write(None, None, [first, last, it.min_ms, it.typical_ms, it.max_ms].map(Some))?;
            }
        }
    }
    Ok(())
}
