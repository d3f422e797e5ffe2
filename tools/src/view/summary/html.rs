//! A summary as markup for the page. Text from a trace enters only through [`escape`].

use dyn_prof_analysis::finding::Finding;

use super::tables::{self, Figure, Row, Table};
use super::{Report, charts, code, memory, remarks, warnings};
use crate::view::markup::{each, escape};

/// Keeps the page quick to open and to sort.
const MAX_ROWS: usize = 2000;

pub fn html(report: Report<'_>) -> String {
    let Report { summary, changes } = report;
    let mut tables = vec![tables::steps(summary), tables::devices(summary)];
    if let Some((step, names)) = changes.map(tables::changes) {
        tables.push(step);
        tables.extend(names);
    }
    tables.extend([code::modules(summary, usize::MAX), code::lines(summary)]);
    tables.extend([code::functions(summary), code::other(summary), tables::arithmetic(summary)]);
    tables.extend(memory::tables(summary));
    tables.extend(tables::names(summary));
    let tables = each(&tables, table);
    let (findings, charts) = (findings(report), charts::all(summary));
    let files = each(&summary.ranks, |rank| format!("<li>{}</li>", escape(&rank.file)));
    format!(r#"{findings}{charts}{tables}<ul class="files">{files}</ul>"#)
}

fn findings(report: Report<'_>) -> String {
    let note = |class: &str, text: &str| format!(r#"<p class="{class}">{}</p>"#, escape(text));
    let finding = |it: &Finding| {
        format!(r#"<p class="finding"><b>{}:</b> {}</p>"#, it.title(), escape(&it.body()))
    };
    each(&report.summary.finding_details, finding)
        + &each(remarks(report), |it| note("calm", &it))
        + &each(warnings(report.summary), |it| note("warning", &format!("Warning: {it}")))
}

/// Nothing, if it has no rows.
pub fn table(Table { title, headings, rows }: &Table) -> String {
    let cut = match rows.len() {
        0 => return String::new(),
        all if all > MAX_ROWS => format!(" <small>{MAX_ROWS} of {all}</small>"),
        _ => String::new(),
    };
    let headings = each(*headings, |text| format!("<th><button>{text}</button></th>"));
    let cell = |figure: &Figure| format!(r#"<td data-value="{}">{figure}</td>"#, figure.value());
    let rows = each(rows.iter().take(MAX_ROWS), |Row { name, figures }| {
        let name = escape(name);
        format!("<tr><td title=\"{name}\">{name}</td>{}</tr>\n", each(figures, cell))
    });
    format!(
        r#"<section><h2>{}{cut}</h2><div class="scroll"><table>
<thead><tr>{headings}</tr></thead>
<tbody>{rows}</tbody>
</table></div></section>
"#,
        escape(title)
    )
}
