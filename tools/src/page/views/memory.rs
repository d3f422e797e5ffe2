//! What a capture of memory found.

use dyn_prof_analysis::memory::Parts;
use dyn_prof_protocol::receipt::Receipt;

use crate::view::markup::{each, notice, prose};
use crate::view::memory::{Digest, NO_LEAK};
use crate::view::summary::{Figure, Row, Table, table};

const PARTS: &[&str] = &[
    "Name",
    "At peak",
    "Parameters",
    "Gradients",
    "Optimizer state",
    "Activations",
    "Temporaries",
    "Other",
];

/// Nothing, for another task.
pub fn memory(receipts: &[Receipt]) -> String {
    let Some(digest) = Digest::of(receipts) else { return String::new() };
    let rows = Vec::from_iter(digest.leaks.iter().map(|it| Row {
        name: format!("{}: {} on {}", it.place, it.what, it.ranks),
        figures: vec![Figure::Bytes(it.bytes_per_step as f64)],
    }));
    let leaks = match rows.is_empty() {
        true => format!(r#"<p class="calm">{NO_LEAK}</p>"#),
        false => table(&Table {
            title: "What stays behind".into(),
            headings: &["Line", "Each step"],
            rows,
        }),
    };
    [
        leaks,
        each(&digest.advice, |it| format!(r#"<p class="finding">{}</p>"#, prose(it))),
        each(&digest.sentences, |it| notice(it)),
        parts(
            "The peak of each rank",
            digest.ranks.into_iter().map(|it| (format!("rank {}", it.0), it.1)),
        ),
        parts("By module", digest.modules.into_iter()),
        parts("By line", digest.lines.into_iter()),
    ]
    .concat()
}

fn parts(title: &str, rows: impl Iterator<Item = (String, Parts)>) -> String {
    let figure = |bytes: u64| if bytes > 0 { Figure::Bytes(bytes as f64) } else { Figure::Absent };
    let row = |(name, parts): (String, Parts)| Row {
        name,
        figures: [parts.bytes].into_iter().chain(parts.each()).map(figure).collect(),
    };
    table(&Table { title: title.into(), headings: PARTS, rows: rows.map(row).collect() })
}
