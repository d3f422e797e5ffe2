//! The tables of a trace that was recorded with `profile_memory`.

use dyn_prof_analysis::summary::{Allocation, Memory, Rank, Summary};

use super::rank_label;
use super::tables::{Figure, Row, Table};

/// Each rank's peak, and the largest allocations of the rank whose peak is highest.
pub fn tables(summary: &Summary) -> [Table; 2] {
    let all = || summary.ranks.iter().filter_map(|rank| Some((rank, rank.memory.as_ref()?)));
    let bytes = |bytes: i64| Figure::Bytes(bytes as f64);
    let peak = |(rank, it): (&Rank, &Memory)| Row {
        name: format!("{} ({})", rank_label(rank), it.device),
        figures: vec![
            bytes(it.peak_bytes),
            it.peak_step.map_or(Figure::Absent, |step| Figure::Count(step as f64)),
            it.reserved_bytes.map_or(Figure::Absent, bytes),
            bytes(it.net_bytes),
        ],
    };
    let allocation = |it: &Allocation| {
        let place =
            it.module.clone().filter(|it| !it.is_empty()).or(it.line.as_ref().map(|it| it.brief()));
        let mut name = it.op.clone().unwrap_or("(no operator)".into());
        name.extend(place.map(|it| format!(" in {it}")));
        Row { name, figures: vec![bytes(it.bytes), Figure::Count(it.count as f64)] }
    };
    let highest = all().max_by_key(|(_, it)| it.peak_bytes);
    let of = highest
        .filter(|_| summary.ranks.len() > 1)
        .map(|it| format!(" of rank {}", rank_label(it.0)));
    [
        Table {
            title: "Memory of tensors".into(),
            headings: &["Rank", "Peak", "In step", "Reserved", "Left at the end"],
            rows: all().map(peak).collect(),
        },
        Table {
            title: format!("Largest allocations{}", of.unwrap_or_default()),
            headings: &["By", "Size", "Times"],
            rows: highest.into_iter().flat_map(|(_, it)| &it.largest).map(allocation).collect(),
        },
    ]
}
