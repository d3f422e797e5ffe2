//! A summary on the terminal.

use dyn_prof_analysis::summary::Summary;
use dyn_prof_protocol::text::shortened;

use super::tables::{self, Row, Table};
use super::{Report, no_findings, scope, warnings};
use crate::view::Column::{Left, Right};
use crate::view::Page;

/// A kernel's name can fill a screen.
const NAME_BYTES: usize = 60;
const BRIEF_ROWS: usize = 3;

/// The long form, with `top` rows in each table of names.
pub fn text(report: Report<'_>, top: usize) -> Page {
    let Report { summary, changes } = report;
    let mut page = Page::default();
    overview(&mut page, summary);
    add(&mut page, &tables::devices(summary), usize::MAX);
    for table in tables::names(summary) {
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
    overview(page, summary);
    let [operators, kernels, ..] = tables::names(summary);
    add(page, if kernels.rows.is_empty() { &operators } else { &kernels }, BRIEF_ROWS);
}

fn overview(page: &mut Page, summary: &Summary) {
    page.paragraph();
    page.line(format!("Summary of {}", scope(summary)));
    for finding in &summary.findings {
        page.line(finding);
    }
    if summary.findings.is_empty() {
        page.line(no_findings(summary));
    }
    page.warnings(&warnings(summary));
    add(page, &tables::steps(summary), usize::MAX);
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
