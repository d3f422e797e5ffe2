//! Watchpoints and hits, as text.

use dyn_prof_monitor::watchpoint::Hit;

use super::page::Column::{Left, Right};
use super::stacks::jobs_own_frames;
use super::{Page, words};
use crate::exchange::watchpoints::Listed;

pub fn list(page: &mut Page, watchpoints: &[Listed]) {
    if watchpoints.is_empty() {
        return page.line("no watchpoints");
    }
    let row = |Listed { id, watchpoint, ranks, steps, hits }: &Listed| {
        let patterns: Vec<_> = watchpoint.patterns.iter().map(|it| it.as_str()).collect();
        let params =
            watchpoint.condition.params().iter().map(|(key, value)| format!(" {key}={value:?}"));
        [
            id.clone(),
            if patterns.is_empty() { "*".to_owned() } else { patterns.join(",") },
            watchpoint.every.to_string(),
            format!("{:?}", watchpoint.on_hit).to_lowercase(),
            words::ranks(ranks.iter().copied()),
            steps.to_string(),
            hits.to_string(),
            watchpoint.condition.name().to_owned() + &params.collect::<String>(),
        ]
    };
    let columns = [
        Left("ID"),
        Left("MATCH"),
        Right("EVERY"),
        Left("ON HIT"),
        Left("WHERE"),
        Right("STEPS"),
        Right("HITS"),
        Left("CONDITION"),
    ];
    page.table(columns, &watchpoints.iter().map(row).collect::<Vec<_>>());
}

pub fn hits(page: &mut Page, hits: &[Hit]) {
    for hit in hits {
        page.line(hit.to_string());
        jobs_own_frames(page, &hit.stack);
    }
}
