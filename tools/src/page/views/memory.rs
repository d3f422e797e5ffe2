//! What a capture of memory found.

use std::cmp::Reverse;

use dyn_prof_analysis::memory::Parts;
use dyn_prof_protocol::receipt::Receipt;

use crate::view::markup::{each, escape, prose};
use crate::view::memory::{graph_advice, moment, place, reserved, what};
use crate::view::summary::{Figure, Row, Table, table};

const PARTS: &[&str] = &[
    "Of",
    "At peak",
    "Parameters",
    "Gradients",
    "Optimizer state",
    "Activations",
    "Temporaries",
    "Other",
];

/// Nothing, for another task.
pub fn tables(receipts: &[Receipt]) -> String {
    let reports =
        Vec::from_iter(receipts.iter().filter_map(|it| Some((it.rank, it.memory.as_ref()?))));
    let mut growth = Vec::from_iter(
        reports.iter().flat_map(|&(rank, it)| it.growth.iter().map(move |it| (rank, it))),
    );
    growth.sort_by_key(|(_, it)| Reverse(it.bytes_per_step));
    let rows = growth.iter().map(|(rank, it)| Row {
        name: format!("{}: {} on rank {rank}", place(it), what(it.kind)),
        figures: vec![Figure::Bytes(it.bytes_per_step as f64)],
    });
    let mut markup = match growth.is_empty() {
        _ if reports.is_empty() => return String::new(),
        true => r#"<p class="calm">Nothing stays behind from step to step.</p>"#.to_owned(),
        false => table(&Table {
            title: "What stays behind".into(),
            headings: &["Line", "Each step"],
            rows: rows.collect(),
        }),
    };
    let end = growth.iter().find_map(|(_, it)| it.graph_ends_at.as_ref());
    markup += &each(end, |it| format!(r#"<p class="finding">{}</p>"#, prose(&graph_advice(it))));

    let peaks = || reports.iter().filter_map(|&(rank, it)| Some((rank, it.peak.as_ref()?)));
    if let Some((rank, peak)) = peaks().min_by_key(|(_, it)| Reverse(it.parts.bytes)) {
        let said = [moment(rank, peak)].into_iter().chain(peak.reserved.iter().map(reserved));
        markup += &each(said, |it| format!(r#"<p class="notice">{}</p>"#, escape(&it)));
        markup += &parts(
            "The peak of each rank",
            peaks().map(|(rank, it)| (format!("rank {rank}"), it.parts)),
        );
        let name = |name: &str| if name.is_empty() { "(the model)" } else { name }.to_owned();
        markup += &parts("By module", peak.modules.iter().map(|it| (name(&it.name), it.parts)));
        markup += &parts("By line", peak.lines.iter().map(|it| (it.frame.brief(), it.parts)));
    }
    markup
}

fn parts(title: &str, rows: impl Iterator<Item = (String, Parts)>) -> String {
    let figure = |bytes: u64| if bytes > 0 { Figure::Bytes(bytes as f64) } else { Figure::Absent };
    let row = |(name, parts): (String, Parts)| Row {
        name,
        figures: [parts.bytes].into_iter().chain(parts.each()).map(figure).collect(),
    };
    table(&Table { title: title.into(), headings: PARTS, rows: rows.map(row).collect() })
}
