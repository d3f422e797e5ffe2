//! The first screen: is the job well?

use dyn_prof_analysis::explain::{Explanation, Goodput, Part};
use dyn_prof_analysis::words::{millis, number};
use dyn_prof_client::recorded::{Fate, Reading};
use dyn_prof_protocol::status::{JobStatus, State};
use dyn_prof_protocol::text::counted;

use super::findings;
use crate::view::history::part_name;
use crate::view::markup::{each, escape, notice, prose};

const NO_HISTORY: &str = "There is no history here yet. A job has one a few seconds after it calls \
    `dyn_prof.init` with this directory, unless `DYN_PROF_RECORDER` turns the recorder off.";
const MAX_UNSEEN: usize = 20;

/// One line, for the top of every view.
pub fn state(job: &JobStatus) -> String {
    let Some(step) = job.ranks.iter().map(|it| it.step).max() else {
        return "No job is running here, so this is what it left".into();
    };
    format!(
        "{} of {} live, in step {}",
        job.ranks.len(),
        counted(job.world_size as usize, "rank"),
        number(step)
    )
}

pub fn overview(reading: &Reading, job: &JobStatus) -> String {
    let Explanation { attempts, goodput, findings, unseen, wall_ms, ranks } = &reading.explanation;
    let Some(attempt) = attempts.last() else {
        return notice(NO_HISTORY) + &each(unseen, |it| notice(it));
    };
    let (mood, word, detail) = health(&Fate::of(attempt, &reading.explanation), job);
    let step_ms = reading.timelines.latest_step_ms(attempt.attempt);
    let rate = |ms: f64| match ms {
        _ if mood == "bad" => "before it stopped".to_owned(),
        ..1e3 => format!("{:.1} steps a second", 1e3 / ms),
        _ => format!("{:.0} steps an hour", 3.6e6 / ms),
    };
    let trained = goodput.shares().find(|it| it.0 == Part::Training).map_or(0.0, |it| it.1);
    let counts = attempts.iter().filter_map(|it| Some(it.last_step? - it.first_step? + 1));
    let steps = number(counts.fold(0, u64::saturating_add));
    let size = format!("on {}, in {}", counted(*ranks, "rank"), counted(attempts.len(), "attempt"));
    let tiles = [
        tile(mood, "State", word, &detail),
        tile(
            "",
            "Step time",
            &step_ms.map_or("-".into(), millis),
            &step_ms.map(rate).unwrap_or_default(),
        ),
        tile("", "Goodput", &percent(trained), &format!("of {} trained", millis(*wall_ms))),
        tile("", "Recorded steps", &steps, &size),
    ];
    let found = match (findings.is_empty(), unseen.is_empty()) {
        (true, true) => r#"<p class="calm">No findings.</p>"#.into(),
        (true, false) => r#"<p class="calm">No findings in what was seen.</p>"#.into(),
        (false, _) => findings::list(&Vec::from_iter(findings)),
    };
    let gaps = each(unseen.iter().take(MAX_UNSEEN), |it| format!("<li>{}</li>", prose(it)));
    let gaps = (!unseen.is_empty())
        .then(|| format!("<section><h2>Not seen</h2><ul>{gaps}</ul></section>"));
    format!(
        r#"<div class="tiles">{}</div>{}<h2 class="apart">Findings <small>the costliest first</small></h2>{found}{}"#,
        tiles.concat(),
        shares(goodput),
        gaps.unwrap_or_default(),
    )
}

/// A class, a word, and what more there is to say.
fn health(fate: &Fate, job: &JobStatus) -> (&'static str, &'static str, String) {
    let is_paused = job.ranks.iter().any(|it| it.record.status == State::Paused);
    let hung_in = fate.hang().map(|it| it.first_step.unwrap_or(fate.step));
    match hung_in {
        _ if fate.is_over() && fate.is_normal() => ("good", "Ended", fate.when()),
        _ if fate.is_over() => ("bad", "Died", fate.when()),
        Some(step) => ("bad", "Hung", format!("in step {}", number(step))),
        None if !fate.findings.is_empty() => ("bad", "Has lost a rank", fate.how()),
        None if is_paused => ("", "Paused", "dyn-prof resume lets it go on".into()),
        None => ("good", "Running", String::new()),
    }
}

fn tile(class: &str, title: &str, value: &str, detail: &str) -> String {
    let [value, detail] = [value, detail].map(escape);
    format!(
        r#"<section class="{class}"><h2>{title}</h2><b>{value}</b><span>{detail}</span></section>"#
    )
}

fn shares(goodput: &Goodput) -> String {
    let parts = || goodput.shares().filter(|it| it.1 > 0.005);
    let text = |part, share| format!("{} {}", part_name(part), percent(share));
    let bar = each(parts(), |(part, share)| {
        format!(
            r#"<i class="{}" style="flex:{share:.4}" title="{}"></i>"#,
            part.name(),
            text(part, share)
        )
    });
    let keys = each(parts(), |(part, share)| {
        format!(r#"<li class="{}">{}</li>"#, part.name(), text(part, share))
    });
    format!(
        r#"<section><h2>Where the time went</h2><div class="shares">{bar}</div><ul class="legend">{keys}</ul></section>"#
    )
}

fn percent(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}
