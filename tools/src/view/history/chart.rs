//! Step times as bars in a terminal, one chart for each attempt.

use std::collections::BTreeSet;

use dyn_prof_analysis::excerpt::{Chart, Column, Excerpt, Track};
use dyn_prof_analysis::words::{millis, number};
use dyn_prof_protocol::text::counted;

use super::{MAX_LINES, scope};
use crate::view::Page;

const ROWS: usize = 8;
/// The top of a bar, by eighths of a row.
const BARS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const ROLLED_UP: char = '▒';
const LONGEST: char = '│';
const OFF_SCALE: char = '▲';
const AXIS_WIDTH: usize = 10;
/// Earlier attempts get a line each.
const MAX_CHARTS: usize = 3;
/// How many of an attempt's longest steps are named, if they are this many times the typical one.
const NAMED: (usize, f64) = (3, 1.5);

/// For a terminal of `width` characters.
pub fn charts(excerpt: &Excerpt, width: usize) -> Page {
    let (attempts, mut page) = (Vec::from_iter(excerpt.attempts()), Page::default());
    let width = width.saturating_sub(AXIS_WIDTH + 2).max(8);
    let skipped = attempts.len().saturating_sub(MAX_CHARTS + MAX_LINES);
    if skipped > 0 {
        page.line(format!("{} came first, which --json has.", counted(skipped, "other attempt")));
    }
    let mut marks = BTreeSet::new();
    for (index, tracks) in attempts.iter().enumerate().skip(skipped) {
        let label = label(tracks, attempts[..index].last().copied(), attempts.len() > 1);
        let Some(chart) = Chart::new(tracks, width) else {
            page.line(format!("{label}{}", scope(tracks)));
            continue;
        };
        let heading = format!("{label}{}; typically {}", scope(tracks), millis(chart.typical_ms()));
        if index + MAX_CHARTS < attempts.len() {
            page.line([heading].into_iter().chain(longest(&chart)).collect::<Vec<_>>().join("; "));
            continue;
        }
        page.paragraph();
        page.line(heading);
        for line in draw(&chart, width) {
            marks.extend(line.chars().skip(AXIS_WIDTH + 1));
            page.line(line.trim_end());
        }
        longest(&chart).into_iter().for_each(|line| page.line(line));
    }
    let meanings = [
        ('█', "median"),
        (ROLLED_UP, "median, rolled up"),
        (LONGEST, "longest"),
        (OFF_SCALE, "off the scale"),
    ];
    let used = meanings.iter().filter(|it| marks.contains(&it.0));
    let legend = Vec::from_iter(used.map(|(mark, meaning)| format!("{mark} {meaning}")));
    if legend.len() > 1 {
        page.line(legend.join("   "));
    }
    page
}

/// "Attempt 2, a restart: ", unless the job had only one.
fn label(tracks: &[Track], earlier: Option<&[Track]>, has_others: bool) -> String {
    let Some(first) = tracks.first().filter(|it| has_others || it.attempt > 1) else {
        return String::new();
    };
    let how = earlier.map_or("", |earlier| {
        let is_same = earlier.iter().any(|it| it.identity.token == first.identity.token);
        if is_same { ", with the counter set back" } else { ", a restart" }
    });
    format!("Attempt {}{how}: ", first.attempt)
}

/// The rows from the top, and then the axis of steps.
fn draw(chart: &Chart, width: usize) -> Vec<String> {
    // Room for the slower levels of the job, but not for a lone step that would flatten them.
    let mut typical = Vec::from_iter(chart.columns.iter().map(|it| it.typical_ms));
    typical.retain(|&ms| ms > 0.0);
    typical.sort_by(f64::total_cmp);
    let high_ms = typical.get(typical.len().saturating_sub(1) * 9 / 10).copied().unwrap_or(0.0);
    let highest_ms = chart.columns.iter().map(|it| it.longest_ms.max(it.typical_ms));
    let top_ms = highest_ms.fold(0.0, f64::max).min(2.0 * high_ms).max(f64::MIN_POSITIVE);

    let repeats = (width / chart.columns.len()).max(1);
    let row = |row: usize| {
        let is_marked = (row + 1).is_multiple_of(ROWS / 2);
        let time = top_ms * (row + 1) as f64 / ROWS as f64;
        let (time, tick) = if is_marked { (millis(time), '┤') } else { (String::new(), '│') };
        let cells = chart.columns.iter().map(|it| cell(it, row, top_ms));
        let cells = String::from_iter(cells.flat_map(|it| std::iter::repeat_n(it, repeats)));
        format!("{time:>0$} {tick}{cells}", AXIS_WIDTH - 1)
    };
    let (drawn, margin) = (chart.columns.len() * repeats, " ".repeat(AXIS_WIDTH));
    let axis = [
        format!("{:>1$} └{2}", 0, AXIS_WIDTH - 1, "─".repeat(drawn)),
        format!("{margin} {}", step_labels(chart, drawn)),
    ];
    (0..ROWS).rev().map(row).chain(axis).collect()
}

/// What `column` shows in `row`, counted from the bottom.
fn cell(column: &Column, row: usize, top_ms: f64) -> char {
    let eighths = |ms: f64| {
        let all = (ms / top_ms * (ROWS * 8) as f64).round().max(f64::from(ms > 0.0));
        (all as usize).saturating_sub(row * 8).min(8)
    };
    match (eighths(column.typical_ms), eighths(column.longest_ms)) {
        _ if row == ROWS - 1 && column.longest_ms.max(column.typical_ms) > top_ms => OFF_SCALE,
        (bar @ 1.., _) if column.is_rolled_up && (bar == 8 || row == 0) => ROLLED_UP,
        (bar @ 1.., _) => BARS[bar],
        (_, 4..) => LONGEST,
        _ => ' ',
    }
}

/// The first, the middle and the last step, as far as they fit in `width`.
fn step_labels(Chart { steps, .. }: &Chart, width: usize) -> String {
    let count = steps.end - steps.start;
    let [first, middle, last] = [0, count / 2, count - 1].map(|it| number(steps.start + it));
    let room = width.saturating_sub(first.len() + last.len());
    match count {
        1 => first,
        20.. if room >= middle.len() + 4 => format!("{first}{middle:^room$}{last}"),
        _ => format!("{first}{:room$}{last}", " "),
    }
}

/// "longest: 9.2 s (step 4,310), …", if any stand out. Each is the longest of its column.
fn longest(chart: &Chart) -> Option<String> {
    let limit_ms = chart.typical_ms() * NAMED.1;
    let mut long = Vec::from_iter(chart.columns.iter().filter(|it| it.longest_ms > limit_ms));
    long.sort_by(|a, b| b.longest_ms.total_cmp(&a.longest_ms));
    let named = long.iter().take(NAMED.0).map(|it| {
        let place = it.longest_step.map(|step| format!("step {}", number(step)));
        format!("{} ({})", millis(it.longest_ms), place.as_deref().unwrap_or("rolled up"))
    });
    (!long.is_empty()).then(|| format!("longest: {}", Vec::from_iter(named).join(", ")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_step_stands_out_and_flattens_nothing() {
        let column = |typical_ms, longest_ms, is_rolled_up| Column {
            typical_ms,
            is_rolled_up,
            longest_ms,
            longest_step: Some(4310),
        };
        let columns = vec![
            column(400.0, 410.0, true),
            column(400.0, 9200.0, false),
            Column::default(),
            column(450.0, 600.0, false),
            column(400.0, 400.0, false),
        ];
        let chart = Chart { steps: 0..10_000, columns };
        let expected = [
            " 800.0 ms ┤ ▲   ",
            "          │ │   ",
            "          │ │ │ ",
            "          │ │ ▄ ",
            " 400.0 ms ┤▒█ ██",
            "          │▒█ ██",
            "          │▒█ ██",
            "          │▒█ ██",
            "        0 └─────",
            "           0 9,999",
        ];
        assert_eq!(draw(&chart, 5), expected);
        assert_eq!(longest(&chart).unwrap(), "longest: 9.2 s (step 4,310)");
    }
}
