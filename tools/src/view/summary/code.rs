//! The tables in the job's own terms: modules, lines and functions.

use dyn_prof_analysis::summary::{Block, Summary, fold};

use super::tables::{Figure, Row, Table, sum_by_name, summed};

/// The `most` costliest blocks of the tree. A parent costs no less than its child, so it stays too.
pub fn modules(summary: &Summary, most: usize) -> Table {
    let blocks = fold(&summary.ranks);
    let mut shown = Vec::from_iter(0..blocks.len());
    shown.sort_by(|&a, &b| blocks[b].total_us().total_cmp(&blocks[a].total_us()));
    shown.truncate(most);
    shown.sort_unstable();

    let has_flops = blocks.iter().any(|it| it.flops > 0.0);
    let row = |block: &Block| {
        let times = [block.forward_us, block.backward_us, block.self_us].map(Figure::micros);
        let mut figures = Vec::from(times);
        figures.push(Figure::share(block.total_us(), steps_us(summary)));
        figures.extend(has_flops.then(|| Figure::flop_rate(block.flops, block.total_us())));
        Row { name: indented(block), figures }
    };
    let headings = &["Module", "Forward", "Backward", "Self", "Of steps", "Rate"];
    let cut = format!(" ({} of {})", shown.len(), blocks.len());
    Table {
        title: summed("Modules", summary) + if shown.len() < blocks.len() { &cut } else { "" },
        headings: &headings[..headings.len() - usize::from(!has_flops)],
        rows: shown.into_iter().map(|index| row(&blocks[index])).collect(),
    }
}

/// "    * ×12 (Block)".
fn indented(Block { name, class, depth, count, .. }: &Block) -> String {
    let name = name.rsplit('.').next().unwrap_or_default();
    let count = if name == "*" { format!(" ×{count}") } else { String::new() };
    let text = match (name, class.as_str()) {
        ("", class) => class.to_owned(),
        (name, class) if class.is_empty() || class == name => format!("{name}{count}"),
        (name, class) => format!("{name}{count} ({class})"),
    };
    "  ".repeat(*depth) + &text
}

pub fn lines(summary: &Summary) -> Table {
    let lines = summary.ranks.iter().flat_map(|rank| &rank.lines);
    let sums = sum_by_name(lines.map(|it| (it.frame.brief(), [it.total_us, it.other_us])));
    timed(summary, "Lines", &["Line", "Total", "Outside operators", "Of steps"], sums)
}

pub fn functions(summary: &Summary) -> Table {
    let functions = summary.ranks.iter().flat_map(|rank| &rank.functions);
    let functions = functions.map(|it| (it.frame().brief(), [it.total_us, it.self_us]));
    timed(summary, "Functions", &["Function", "Total", "Self", "Of steps"], sum_by_name(functions))
}

pub fn other(summary: &Summary) -> Table {
    let parts = summary.ranks.iter().flat_map(|rank| &rank.other_us);
    let mut sums = sum_by_name(parts.map(|(work, &us)| (work.name(), [us])));
    // A trace without samples has nothing to add.
    sums.drain(..usize::from(matches!(&sums[..], [(name, _)] if name == "unseen")));
    timed(summary, "What \"other\" was", &["Work", "Total", "Of steps"], sums)
}

/// The share is that of each row's first time.
fn timed<const N: usize>(
    summary: &Summary,
    title: &str,
    headings: &'static [&'static str],
    sums: Vec<(String, [f64; N])>,
) -> Table {
    let steps_us = steps_us(summary);
    let row = |(name, times): (String, [f64; N])| {
        let figures = times.map(Figure::micros).into_iter();
        Row { name, figures: figures.chain([Figure::share(times[0], steps_us)]).collect() }
    };
    Table { title: summed(title, summary), headings, rows: sums.into_iter().map(row).collect() }
}

fn steps_us(summary: &Summary) -> f64 {
    summary.ranks.iter().flat_map(|rank| &rank.steps).map(|it| it.ms * 1e3).sum()
}
