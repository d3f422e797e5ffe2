//! Watchpoints and hits, as text.

use std::collections::BTreeMap;

use dyn_prof_client::watchpoints::Listed;
use dyn_prof_client::words;
use dyn_prof_monitor::hits::Missing;
use dyn_prof_protocol::text::counted;
use dyn_prof_protocol::watchpoint::{Hit, LeftOut};

use super::Column::{Left, Right};
use super::Page;
use super::stacks::jobs_own_frames;

pub fn list(page: &mut Page, watchpoints: &[Listed]) {
    if watchpoints.is_empty() {
        return page.line("no watchpoints");
    }
    let row = |Listed { id, watchpoint, ranks, steps, hits, left_out }: &Listed| {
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
            left_out.to_string(),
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
        Right("LEFT OUT"),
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

/// A sentence for each watchpoint that has left hits out, and for what has been deleted.
pub fn missing(missing: &Missing) -> Vec<String> {
    let mut by_watchpoint: BTreeMap<_, Vec<&LeftOut>> = BTreeMap::new();
    for count in &missing.left_out {
        by_watchpoint.entry(&count.watchpoint).or_default().push(count);
    }
    let left_out = by_watchpoint.into_values().filter_map(|counts| {
        let LeftOut { watchpoint, condition, last_step, last_name, rank, .. } =
            counts.iter().max_by_key(|it| it.last_step)?;
        let total = counts.iter().map(|it| it.count).fold(0, u64::saturating_add);
        Some(format!(
            "{watchpoint} ({condition}): {} left out, the last in step {last_step}, rank {rank}, \
             in {last_name}",
            counted(total as usize, "more hit")
        ))
    });
    let deleted = [("", missing.deleted_hits), ("the tensors of ", missing.deleted_tensors)];
    let deleted = deleted.into_iter().filter(|it| it.1 > 0).map(|(what, count)| {
        format!("to bound hits/, {what}{} had to be deleted", counted(count as usize, "old hit"))
    });
    left_out.chain(deleted).collect()
}
