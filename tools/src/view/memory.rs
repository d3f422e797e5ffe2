//! What a capture of memory found, as text.

use std::cmp::Reverse;

use dyn_prof_analysis::finding::Frame;
use dyn_prof_analysis::memory::{Growth, Kind, Parts, Peak, Reserved};
use dyn_prof_client::words::{self, bytes};
use dyn_prof_protocol::receipt::Receipt;

use super::Column::{self, Left, Right};
use super::Page;

const ROWS: usize = 5;

/// Adds each rank's peak, the highest of them in detail, and what stays behind on any.
pub fn describe(page: &mut Page, receipts: &[Receipt]) {
    let reports = || receipts.iter().filter_map(|it| Some((it.rank, it.memory.as_ref()?)));
    let peaks = || reports().filter_map(|(rank, it)| Some((rank, it.peak.as_ref()?)));
    if let Some((rank, peak)) = peaks().min_by_key(|(_, it)| Reverse(it.parts.bytes)) {
        page.paragraph();
        page.line(moment(rank, peak));
        peak.reserved.iter().for_each(|it| page.line(reserved(it)));
        parts(page, "RANK", peaks().map(|(rank, it)| (rank.to_string(), it.parts)));
        let name = |name: &str| if name.is_empty() { "(the model)" } else { name }.to_owned();
        parts(page, "MODULE", peak.modules.iter().take(ROWS).map(|it| (name(&it.name), it.parts)));
        parts(page, "LINE", peak.lines.iter().take(ROWS).map(|it| (it.frame.brief(), it.parts)));
    }
    if reports().next().is_some() {
        growth(
            page,
            reports().flat_map(|(rank, it)| it.growth.iter().map(move |it| (rank, it))).collect(),
        );
    }
}

pub fn moment(rank: u32, peak: &Peak) -> String {
    let mut text = format!(
        "The tensors of rank {rank} peak at {} on {}",
        bytes(peak.parts.bytes),
        peak.device
    );
    text.extend(
        peak.step.map(|it| format!(", {} into step {it}", words::millis(peak.ms_into_step))),
    );
    text.extend(peak.pass.iter().map(|it| format!(", in the {it} pass")));
    text.extend(peak.module.iter().filter(|it| !it.is_empty()).map(|it| format!(" of {it}")));
    text.extend(peak.frame.iter().map(|it| format!(", at {}", it.brief())));
    text + "."
}

pub fn reserved(it: &Reserved) -> String {
    format!(
        "At the end its allocator had {} in use of {} reserved. {} lay free in segments that are \
         partly in use, and the largest free block had {}.",
        bytes(it.allocated_bytes),
        bytes(it.reserved_bytes),
        bytes(it.fragmented_bytes),
        bytes(it.largest_free_bytes),
    )
}

fn parts(page: &mut Page, heading: &'static str, rows: impl Iterator<Item = (String, Parts)>) {
    let columns: Vec<Column> =
        [Left(heading), Right("AT PEAK")].into_iter().chain(Parts::NAMES.map(Right)).collect();
    let rows = Vec::from_iter(rows.map(|(name, parts)| {
        let sizes = [parts.bytes].into_iter().chain(parts.each());
        Vec::from_iter(
            [name].into_iter().chain(sizes.map(|it| if it > 0 { bytes(it) } else { "-".into() })),
        )
    }));
    if !rows.is_empty() {
        page.paragraph();
        page.grid(&columns, &rows);
    }
}

/// Each line comes once, with the most that it leaves on any rank.
fn growth(page: &mut Page, mut all: Vec<(u32, &Growth)>) {
    page.paragraph();
    page.line(if all.is_empty() {
        "Nothing stays behind from step to step."
    } else {
        "What stays behind"
    });
    all.sort_by_key(|(_, it)| Reverse(it.bytes_per_step));
    let ends = all.iter().find_map(|(_, it)| it.graph_ends_at.as_ref());
    let mut rows = Vec::new();
    while let Some(&(_, top)) = all.first().filter(|_| rows.len() < 2 * ROWS) {
        let same = all.extract_if(.., |(_, it)| (&it.frame, it.kind) == (&top.frame, top.kind));
        let ranks = words::some_ranks(same.map(|(rank, _)| rank));
        rows.push([place(top), bytes(top.bytes_per_step), what(top.kind).to_owned(), ranks]);
    }
    page.table([Left("LINE"), Right("EACH STEP"), Left("WHAT"), Left("ON")], &rows);
    if let Some(end) = ends {
        page.line(graph_advice(end));
    }
}

pub fn place(growth: &Growth) -> String {
    let caller = growth.called_from.as_ref().map(|it| format!(", called from {}", it.brief()));
    growth.frame.brief() + &caller.unwrap_or_default()
}

pub fn graph_advice(end: &Frame) -> String {
    format!(
        "An autograd graph seems to be kept. It ends at {}: keep that result with .detach() or .item().",
        end.brief()
    )
}

pub fn what(kind: Kind) -> &'static str {
    match kind {
        Kind::Tensors => "tensors",
        Kind::DeviceTensors => "tensors on the device",
        Kind::SharedTensors => "tensors in shared memory",
        Kind::Arrays => "NumPy arrays",
        Kind::PythonObjects => "Python objects",
        Kind::NativeObjects => "C++ objects",
    }
}
