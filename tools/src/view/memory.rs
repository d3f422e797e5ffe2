//! What a capture of memory found, as text.

use std::cmp::Reverse;

use dyn_prof_analysis::finding::Frame;
use dyn_prof_analysis::memory::{Growth, Kind, Parts, Peak, Reserved};
use dyn_prof_client::words::{self, bytes};
use dyn_prof_protocol::receipt::Receipt;

use super::Column::{self, Left, Right};
use super::Page;

const ROWS: usize = 5;

/// What the terminal and the page both show of the ranks' reports.
pub struct Digest {
    /// When and where the highest peak was reached, and what the allocator had reserved.
    pub sentences: Vec<String>,
    /// Each rank's peak, and the highest by module and by line.
    pub ranks: Vec<(String, Parts)>,
    pub modules: Vec<(String, Parts)>,
    pub lines: Vec<(String, Parts)>,
    /// The largest first.
    pub leaks: Vec<Leak>,
    pub advice: Vec<String>,
}

/// A line, with the most that it leaves on any rank.
pub struct Leak {
    pub place: String,
    pub bytes_per_step: u64,
    pub what: &'static str,
    pub ranks: String,
}

pub const NO_LEAK: &str = "Nothing stays behind from step to step.";
const UNTRACKED_ADVICE: &str = "The process grows by more than its lines allocate. Look for a buffer \
    that is being filled, such as a bytearray or a tensor from torch.empty, and for a C library that is \
    not told to free.";

impl Digest {
    /// Nothing, for another task.
    pub fn of(receipts: &[Receipt]) -> Option<Self> {
        let reports = || receipts.iter().filter_map(|it| Some((it.rank, it.memory.as_ref()?)));
        reports().next()?;
        let peaks = || reports().filter_map(|(rank, it)| Some((rank, it.peak.as_ref()?)));
        let highest = peaks().min_by_key(|(_, it)| Reverse(it.parts.bytes));
        let peak = || highest.into_iter().map(|it| it.1);
        let name = |name: &str| if name.is_empty() { "(the model)" } else { name }.to_owned();

        let all = reports().flat_map(|(rank, it)| it.growth.iter().map(move |it| (rank, it)));
        let mut all = Vec::from_iter(all);
        all.sort_by_key(|(_, it)| Reverse(it.bytes_per_step));
        let graph = all.iter().find_map(|(_, it)| it.graph_ends_at.as_ref()).map(graph_advice);
        let untracked =
            all.iter().any(|it| it.1.kind == Kind::Untracked).then(|| UNTRACKED_ADVICE.into());
        let mut leaks = Vec::new();
        while let Some(&(_, top)) = all.first() {
            let same = all.extract_if(.., |(_, it)| (&it.frame, it.kind) == (&top.frame, top.kind));
            let ranks = words::some_ranks(same.map(|(rank, _)| rank));
            leaks.push(Leak {
                place: place(top),
                bytes_per_step: top.bytes_per_step,
                what: what(top.kind),
                ranks,
            });
        }
        let moment = highest.map(|(rank, it)| moment(rank, it));
        Some(Self {
            sentences: moment
                .into_iter()
                .chain(peak().flat_map(|it| &it.reserved).map(reserved))
                .collect(),
            ranks: peaks().map(|(rank, it)| (rank.to_string(), it.parts)).collect(),
            modules: peak()
                .flat_map(|it| &it.modules)
                .map(|it| (name(&it.name), it.parts))
                .collect(),
            lines: peak().flat_map(|it| &it.lines).map(|it| (it.frame.brief(), it.parts)).collect(),
            leaks,
            advice: graph.into_iter().chain(untracked).collect(),
        })
    }
}

/// Adds each rank's peak, the highest of them in detail, and what stays behind on any.
pub fn describe(page: &mut Page, receipts: &[Receipt]) {
    let Some(digest) = Digest::of(receipts) else { return };
    page.paragraph();
    digest.sentences.into_iter().for_each(|it| page.line(it));
    parts(page, "RANK", digest.ranks.into_iter());
    parts(page, "MODULE", digest.modules.into_iter().take(ROWS));
    parts(page, "LINE", digest.lines.into_iter().take(ROWS));

    page.paragraph();
    page.line(if digest.leaks.is_empty() { NO_LEAK } else { "What stays behind" });
    let rows = digest.leaks.into_iter().take(2 * ROWS);
    let rows = rows.map(|it| [it.place, bytes(it.bytes_per_step), it.what.to_owned(), it.ranks]);
    page.table([Left("LINE"), Right("EACH STEP"), Left("WHAT"), Left("ON")], &Vec::from_iter(rows));
    digest.advice.into_iter().for_each(|it| page.line(it));
}

fn moment(rank: u32, peak: &Peak) -> String {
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

fn reserved(it: &Reserved) -> String {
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

fn place(growth: &Growth) -> String {
    let caller = growth.called_from.as_ref().map(|it| format!(", called from {}", it.brief()));
    growth.frame.brief() + &caller.unwrap_or_default()
}

fn graph_advice(end: &Frame) -> String {
    format!(
        "An autograd graph seems to be kept. It ends at {}: keep that result with .detach() or .item().",
        end.brief()
    )
}

fn what(kind: Kind) -> &'static str {
    match kind {
        Kind::Tensors => "tensors",
        Kind::DeviceTensors => "tensors on the device",
        Kind::SharedTensors => "tensors in shared memory",
        Kind::Arrays => "NumPy arrays",
        Kind::PythonObjects => "Python objects",
        Kind::NativeObjects => "C++ objects",
        Kind::Untracked => "other memory",
    }
}
