//! The page's two pictures, as markup that needs no script.

use std::collections::BTreeSet;

use dyn_prof_analysis::summary::{Breakdown, Rank, Step, Summary};
use dyn_prof_client::words;

use super::rank_label;
use crate::view::markup::{each, escape};

/// The plot's edges, within a picture of 480 by 190.
const LEFT: f64 = 58.0;
const RIGHT: f64 = 466.0;
const TOP: f64 = 10.0;
const BOTTOM: f64 = 166.0;
/// As many as the style sheet has. More ranks repeat them, and get no legend.
const COLOURS: usize = 8;
const MAX_STEP_LABELS: usize = 8;
/// Ranks in step draw the same line, so they get columns for as long as those can be told apart.
const MAX_COLUMNS: usize = 100;

/// Nothing, if there are no steps.
pub fn all(summary: &Summary) -> String {
    let ranks: Vec<_> = summary.ranks.iter().filter(|rank| !rank.steps.is_empty()).collect();
    if ranks.is_empty() {
        return String::new();
    }
    format!(
        r#"<div class="charts">
<section><h2>Step time by rank</h2>{}</section>
<section><h2>Where the mean step goes</h2>{}</section>
</div>"#,
        step_times(&ranks),
        breakdown(&ranks, summary.straggler),
    )
}

fn step_times(ranks: &[&Rank]) -> String {
    let steps = || ranks.iter().flat_map(|rank| &rank.steps);
    let numbers = Vec::from_iter(BTreeSet::from_iter(steps().map(|it| it.step)));
    let ceiling = round_up(steps().map(|it| it.ms).fold(0.0, f64::max));
    let x = |step: u64| {
        let place = numbers.partition_point(|&it| it < step) as f64 + 0.5;
        LEFT + (RIGHT - LEFT) * place / numbers.len() as f64
    };
    let y = |ms: f64| BOTTOM - (BOTTOM - TOP) * ms / ceiling;

    let grid = each([0.0, ceiling / 2.0, ceiling], |ms| {
        let (y, text) =
            (y(ms), if ms > 0.0 { words::millis(ms).replace(".0 ", " ") } else { "0".into() });
        format!(
            r#"<path class="grid" d="M{LEFT} {y}H{RIGHT}"/><text class="y" x="{}" y="{y}">{text}</text>"#,
            LEFT - 6.0
        )
    });
    let labels = each(numbers.iter().step_by(numbers.len().div_ceil(MAX_STEP_LABELS)), |&step| {
        format!(r#"<text class="x" x="{:.1}" y="{}">{step}</text>"#, x(step), BOTTOM + 17.0)
    });
    let has_columns = numbers.len() == 1 || ranks.len() * numbers.len() <= MAX_COLUMNS;
    let width = (0.7 * (RIGHT - LEFT) / numbers.len() as f64).min(80.0) / ranks.len() as f64;
    let series = each(ranks.iter().enumerate(), |(index, rank)| {
        let name = name(rank);
        let column = |&Step { step, ms, .. }: &Step| {
            let left = x(step) + width * (index as f64 - ranks.len() as f64 / 2.0);
            let (top, height, time) = (y(ms), BOTTOM - y(ms), words::millis(ms));
            let place =
                format!(r#"x="{left:.2}" y="{top:.1}" width="{width:.2}" height="{height:.1}""#);
            format!("<rect {place}><title>{name}, step {step}: {time}</title></rect>")
        };
        let shapes = if has_columns {
            each(&rank.steps, column)
        } else {
            let points = each(&rank.steps, |it| format!("{:.1},{:.1} ", x(it.step), y(it.ms)));
            format!(r#"<polyline points="{points}"><title>{name}</title></polyline>"#)
        };
        format!(r#"<g class="c{}">{shapes}</g>"#, index % COLOURS)
    });
    let keys = ranks.iter().enumerate().map(|(index, rank)| (format!("c{index}"), name(rank)));
    let legend = legend(keys.filter(|_| ranks.len() <= COLOURS));
    format!(
        r#"<svg viewBox="0 0 480 190" role="img" aria-label="Step time by rank">{grid}{labels}{series}</svg>{legend}"#
    )
}

fn breakdown(ranks: &[&Rank], straggler: Option<u32>) -> String {
    let parts = |rank: &Rank| rank.mean_step().unwrap_or_default().parts();
    let whole = |rank: &Rank| parts(rank).iter().sum::<f64>();
    let longest = ranks.iter().map(|rank| whole(rank)).fold(f64::MIN_POSITIVE, f64::max);
    let bars = each(ranks, |rank| {
        let segments = each(Breakdown::NAMES.into_iter().zip(parts(rank)), |(part, ms)| {
            let (width, time) = (100.0 * ms / longest, words::millis(ms));
            let text = if width >= 20.0 { time.as_str() } else { "" };
            format!(
                r#"<i class="{part}" style="width:{width:.2}%" title="{part}: {time}">{text}</i>"#
            )
        });
        let is_late = straggler.is_some() && rank.rank == straggler;
        format!(
            r#"<span>{}{}</span><div>{segments}</div><span>{}</span>"#,
            name(rank),
            if is_late { "<b>straggler</b>" } else { "" },
            words::millis(whole(rank)),
        )
    });
    let legend = legend(Breakdown::NAMES.map(|part| (part.into(), part.into())));
    format!(r#"<div class="bars">{bars}</div>{legend}"#)
}

/// Each key is a class and its markup.
fn legend(keys: impl IntoIterator<Item = (String, String)>) -> String {
    let keys = each(keys, |(class, text)| format!(r#"<li class="{class}">{text}</li>"#));
    format!(r#"<ul class="legend">{keys}</ul>"#)
}

fn name(rank: &Rank) -> String {
    format!("{}{}", if rank.rank.is_some() { "rank " } else { "" }, escape(&rank_label(rank)))
}

/// The next round number, whose half is round too.
fn round_up(value: f64) -> f64 {
    let value = value.max(1e-3);
    let unit = 10_f64.powf(value.log10().floor());
    let round = [1.0, 1.2, 1.6, 2.0, 3.0, 4.0, 6.0, 8.0].map(|it| it * unit);
    round.into_iter().find(|&it| it >= value).unwrap_or(10.0 * unit)
}
