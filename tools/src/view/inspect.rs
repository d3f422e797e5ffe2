//! A model's modules, or one tensor, for a person.

use std::collections::HashMap;

use dyn_prof_analysis::inspect::{Excerpt, Figures, Histogram, Inspected, Listed, Shown};
use dyn_prof_client::words;
use serde_json::Value;

use super::Column::{Left, Right};
use super::Page;

const LONGEST_BAR: u64 = 40;

pub fn describe(page: &mut Page, rank: u32, answer: &Inspected) {
    page.paragraph();
    page.line(format!("rank {rank}, step {}", answer.step));
    match &answer.tensor {
        Some(shown) => tensor(page, shown),
        None => tree(page, answer),
    }
    if let Some(file) = &answer.file {
        page.paragraph();
        page.line(format!("saved {file}"));
    }
}

/// Each module, and under it its own tensors. Names are whole, so that they can be copied.
fn tree(page: &mut Page, Inspected { modules, tensors, .. }: &Inspected) {
    let places: HashMap<_, _> = modules.iter().map(|it| it.path.as_str()).zip(1..).collect();
    // The place of the nearest module above `name`, and how many there are.
    let above = |name: &str| {
        let ends =
            name.rmatch_indices('.').map(|(at, _)| at).chain((!name.is_empty()).then_some(0));
        let mut found = ends.filter_map(|end| places.get(&name[..end]).copied()).peekable();
        (found.peek().copied().unwrap_or(0), "  ".repeat(found.count()))
    };
    let mut rows: Vec<(usize, [String; 6])> = Vec::new();
    for (module, place) in modules.iter().zip(1..) {
        let name = if module.path.is_empty() { "(model)" } else { &module.path };
        let mut row: [String; 6] = Default::default();
        (row[0], row[1]) = (above(&module.path).1 + name, module.class.clone());
        rows.push((place, row));
    }
    for listed @ Listed { name, kind, note, .. } in tensors {
        let ((place, indent), [dtype, shape, size]) = (above(name), facts(listed));
        let note = note.clone().unwrap_or_default();
        rows.push((place, [indent + name, kind.clone(), dtype, shape, size, note]));
    }
    rows.sort_by_key(|(place, _)| *place);
    let rows: Vec<_> = rows.into_iter().map(|(_, row)| row).collect();
    let columns =
        [Left("name"), Left("kind"), Left("dtype"), Left("shape"), Right("size"), Left("")];
    page.table(columns, &rows);
}

fn facts(listed: &Listed) -> [String; 3] {
    let size = |bytes| if bytes < 1024 { format!("{bytes} B") } else { words::bytes(bytes) };
    let dtype = listed.dtype.trim_start_matches("torch.").to_owned();
    [dtype, format!("{:?}", listed.shape), listed.bytes.map_or("?".to_owned(), size)]
}

fn tensor(page: &mut Page, Shown { listed, stats, histogram, slice }: &Shown) {
    page.line(format!("{}: {}, {}", listed.name, listed.kind, facts(listed).join(", ")));
    listed.note.iter().for_each(|note| page.line(format!("note: {note}")));
    figures(page, stats);
    histogram.iter().for_each(|histogram| bars(page, histogram));
    slice.iter().for_each(|excerpt| elements(page, excerpt));
}

fn figures(page: &mut Page, it: &Figures) {
    page.paragraph();
    let finite = [it.min, it.max, it.mean, it.abs_mean, it.norm];
    page.table(
        ["min", "max", "mean", "abs mean", "norm"].map(Right),
        &[finite.map(|figure| figure.map_or("-".to_owned(), number))],
    );
    page.paragraph();
    let counts = [
        ("elements", it.count),
        ("negative", it.negative_count),
        ("zero", it.zero_count),
        ("positive", it.positive_count),
        ("nan", it.nan_count),
        ("-inf", it.neg_inf_count),
        ("+inf", it.pos_inf_count),
    ];
    page.table(counts.map(|it| Right(it.0)), &[counts.map(|it| it.1.to_string())]);
}

fn bars(page: &mut Page, Histogram { edges, counts }: &Histogram) {
    let most = counts.iter().copied().max().unwrap_or(0).max(1);
    let row = |(&edge, &count): (&f64, &u64)| {
        let bar = "#".repeat(count.saturating_mul(LONGEST_BAR).div_ceil(most) as usize);
        [number(edge), count.to_string(), bar]
    };
    let rows: Vec<_> = edges.iter().zip(counts).map(row).collect();
    page.paragraph();
    page.table([Right("from"), Right("count"), Left("")], &rows);
}

/// A line for each run along the last dimension, after the index of its first element.
fn elements(page: &mut Page, excerpt: &Excerpt) {
    page.paragraph();
    let cell = |value: &Value| match (value.as_str(), value.as_f64()) {
        (Some(word), _) => word.to_owned(),
        (_, Some(float)) if value.is_f64() => number(float),
        _ => value.to_string(),
    };
    let cells: Vec<_> = excerpt.values.iter().map(cell).collect();
    let Some(width) = cells.iter().map(String::len).max() else {
        return page.line("the slice is empty");
    };
    let index = |position| format!("{:?}", excerpt.index_of(position));
    let (margin, row_len) = (index(cells.len() - 1).len(), excerpt.row_len().max(1));
    for (number, row) in cells.chunks(row_len).enumerate() {
        let row: Vec<_> = row.iter().map(|cell| format!("{cell:>width$}")).collect();
        page.line(format!("{:margin$}  {}", index(number * row_len), row.join("  ")));
    }
}

/// Five digits or so. `--json` has them all.
fn number(value: f64) -> String {
    match value.abs() {
        size if size < 1e9 && size.fract() == 0.0 => format!("{value}"),
        0.01..1e4 => format!("{value:.5}"),
        _ => format!("{value:.4e}"),
    }
}
