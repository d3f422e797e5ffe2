//! A summary on the terminal.

use dyn_prof_analysis::summary::Summary;
use dyn_prof_protocol::text::shortened;

use super::tables::{self, Row, Table};
use super::{Report, code, memory, remarks, scope, warnings};
use crate::view::Column::{Left, Right};
use crate::view::Page;

/// A kernel's name can fill a screen.
const NAME_BYTES: usize = 60;
const BRIEF_ROWS: usize = 3;
/// A tree needs more rows than a list, for the parents of what matters.
const TREE_FACTOR: usize = 3;

/// The long form, with `top` rows in each table of names.
pub fn text(report: Report<'_>, top: usize) -> Page {
    let Report { summary, changes } = report;
    let mut page = Page::default();
    overview(&mut page, report, top);
    add(&mut page, &tables::devices(summary), usize::MAX);
    add(&mut page, &code::modules(summary, top.saturating_mul(TREE_FACTOR)), usize::MAX);
    let lists = [code::lines, code::functions, code::other, tables::arithmetic];
    for table in lists.map(|list| list(summary)).into_iter().chain(tables::names(summary)) {
        add(&mut page, &table, top);
    }
    if let Some((step, names)) = changes.map(tables::changes) {
        add(&mut page, &step, usize::MAX);
        for table in names {
            add(&mut page, &table, top);
        }
    }
    page
}

/// Adds the short form.
pub fn brief(page: &mut Page, summary: &Summary) {
    overview(page, Report { summary, changes: None }, BRIEF_ROWS);
    add(page, &code::modules(summary, BRIEF_ROWS * TREE_FACTOR), usize::MAX);
    for table in [code::lines(summary), tables::arithmetic(summary)] {
        add(page, &table, BRIEF_ROWS);
    }
    let [operators, kernels, ..] = tables::names(summary);
    add(page, if kernels.rows.is_empty() { &operators } else { &kernels }, BRIEF_ROWS);
}

fn overview(page: &mut Page, report: Report<'_>, top: usize) {
    let summary = report.summary;
    page.paragraph();
    page.line(format!("Summary of {}", scope(summary)));
    summary.findings.iter().chain(&remarks(report)).for_each(|it| page.line(it));
    page.warnings(&warnings(summary));
    add(page, &tables::steps(summary), usize::MAX);
    let [peaks, allocations] = memory::tables(summary);
    add(page, &peaks, usize::MAX);
    add(page, &allocations, top);
}

fn add(page: &mut Page, table: &Table, most: usize) {
    let Table { title, headings, rows } = table;
    if rows.is_empty() || most == 0 {
        return;
    }
    page.paragraph();
    page.line(match rows.len() {
        all if all > most => format!("{title} ({most} of {all})"),
        _ => title.clone(),
    });
    let column = |(index, &text)| if index == 0 { Left(text) } else { Right(text) };
    let columns: Vec<_> = headings.iter().enumerate().map(column).collect();
    let cells = |Row { name, figures }: &Row| {
        let figures = figures.iter().map(ToString::to_string);
        [shortened(name, NAME_BYTES)].into_iter().chain(figures).collect()
    };
    page.grid(&columns, &rows.iter().take(most).map(cells).collect::<Vec<Vec<_>>>());
}
