//! What the tables of a summary hold, whatever they are drawn with.

use std::collections::BTreeMap;
use std::fmt;

use dyn_prof_analysis::summary::{Change, Changes, Rank, Summary, Total};
use dyn_prof_client::words;

use super::rank_label;

#[derive(Debug, Clone, PartialEq)]
pub struct Table {
    pub title: String,
    /// The first is that of the rows' names, and the rest those of their figures.
    pub headings: &'static [&'static str],
    pub rows: Vec<Row>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Row {
    /// Text from a trace.
    pub name: String,
    pub figures: Vec<Figure>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Figure {
    Count(f64),
    Millis(f64),
    /// A difference, in milliseconds.
    Growth(f64),
    Share(f64),
    /// Floating-point operations, and those in a second.
    Flops(f64),
    FlopRate(f64),
    Bytes(f64),
    Absent,
}

impl Figure {
    pub fn micros(micros: f64) -> Self {
        Self::Millis(micros / 1e3)
    }

    /// `flops` in `micros`.
    pub fn flop_rate(flops: f64, micros: f64) -> Self {
        if flops > 0.0 && micros > 0.0 {
            Self::FlopRate(flops / micros * 1e6)
        } else {
            Self::Absent
        }
    }

    pub fn share(part: f64, whole: f64) -> Self {
        if whole > 0.0 { Self::Share(part / whole) } else { Self::Absent }
    }

    /// What it is sorted by.
    pub fn value(self) -> f64 {
        match self {
            Self::Count(it) | Self::Millis(it) | Self::Growth(it) | Self::Share(it) => it,
            Self::Flops(it) | Self::FlopRate(it) | Self::Bytes(it) => it,
            Self::Absent => 0.0,
        }
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Count(count) => write!(f, "{count}"),
            Self::Millis(ms) => f.write_str(&words::millis(ms)),
            Self::Growth(ms) if ms < 0.0 => write!(f, "-{}", words::millis(-ms)),
            Self::Growth(ms) => write!(f, "+{}", words::millis(ms)),
            Self::Share(share) => write!(f, "{:.0}%", share * 100.0),
            Self::Flops(flops) => write!(f, "{}FLOP", words::si(flops)),
            Self::FlopRate(rate) => write!(f, "{}FLOP/s", words::si(rate)),
            Self::Bytes(bytes) if bytes < 0.0 => write!(f, "-{}", words::bytes(-bytes as u64)),
            Self::Bytes(bytes) => f.write_str(&words::bytes(bytes as u64)),
            Self::Absent => f.write_str("-"),
        }
    }
}

/// Each rank's mean step, and its parts.
pub fn steps(summary: &Summary) -> Table {
    let row = |rank: &Rank| {
        let parts = rank.mean_step()?.parts();
        let whole = parts.iter().sum();
        let longest = rank.steps.iter().map(|step| step.ms).fold(0.0, f64::max);
        let mut figures = vec![Figure::Count(rank.steps.len() as f64)];
        figures.extend([whole, longest].map(Figure::Millis));
        figures.extend(parts.map(|part| Figure::share(part, whole)));
        Some(Row { name: rank_label(rank), figures })
    };
    Table {
        title: "Steps".into(),
        headings: &[
            "Rank",
            "Steps",
            "Mean",
            "Longest",
            "Compute",
            "Communication",
            "Data",
            "Optimizer",
            "Other",
        ],
        rows: summary.ranks.iter().filter_map(row).collect(),
    }
}

pub fn devices(summary: &Summary) -> Table {
    let row = |rank: &Rank| {
        let it = rank.device?;
        let times =
            [it.span_us, it.busy_us, it.idle_us, it.compute_us, it.communication_us, it.overlap_us];
        Some(Row { name: rank_label(rank), figures: times.map(Figure::micros).into() })
    };
    Table {
        title: "Devices".into(),
        headings: &["Rank", "Span", "Busy", "Idle", "Compute", "Communication", "Overlap"],
        rows: summary.ranks.iter().filter_map(row).collect(),
    }
}

/// The tables of names, each summed over the ranks.
pub fn names(summary: &Summary) -> [Table; 4] {
    let title = |what| summed(what, summary);
    let totals = |what, headings, list: fn(&Rank) -> &[Total]| {
        let totals = summary.ranks.iter().flat_map(list);
        let sums = sum_by_name(totals.map(|it| (&*it.name, [it.total_us, it.count as f64])));
        let row = |(name, [total, count]): (String, [f64; 2])| {
            let (total, mean) = (Figure::micros(total), Figure::micros(total / count));
            Row { name, figures: vec![Figure::Count(count), total, mean] }
        };
        Table { title: title(what), headings, rows: sums.into_iter().map(row).collect() }
    };
    [
        Table {
            title: title("Operators"),
            headings: &["Operator", "Calls", "Self", "Share", "Total"],
            rows: operators(summary),
        },
        totals("Kernels", &["Kernel", "Calls", "Total", "Mean"], |it| &it.kernels),
        totals("Collectives", &["Collective", "Calls", "Total", "Mean"], |it| &it.collectives),
        totals("Ranges", &["Range", "Calls", "Total", "Mean"], |it| &it.ranges),
    ]
}

pub fn summed(what: &str, summary: &Summary) -> String {
    match summary.ranks.len() {
        1 => what.to_owned(),
        count => format!("{what}, summed over {count} traces"),
    }
}

/// The FLOPs of the steps as a whole, and then of each operator that has some.
pub fn arithmetic(summary: &Summary) -> Table {
    let ops = summary.ranks.iter().flat_map(|rank| &rank.ops).filter_map(|op| {
        let micros = op.flops_per_second.map_or(0.0, |rate| op.flops.unwrap_or(0.0) / rate * 1e6);
        Some((&*op.name, [op.flops?, micros]))
    });
    let mut sums = sum_by_name(ops);
    let steps_ms: f64 = summary.ranks.iter().flat_map(|rank| &rank.steps).map(|it| it.ms).sum();
    if !sums.is_empty() && steps_ms > 0.0 {
        let flops = sums.iter().map(|(_, [flops, _])| flops).sum();
        sums.insert(0, ("(whole steps)".into(), [flops, steps_ms * 1e3]));
    }
    let row = |(name, [flops, micros]): (String, [f64; 2])| Row {
        name,
        figures: vec![
            Figure::Flops(flops),
            Figure::micros(micros),
            Figure::flop_rate(flops, micros),
        ],
    };
    Table {
        title: summed("FLOPs", summary),
        headings: &["Of", "FLOPs", "Time", "Rate"],
        rows: sums.into_iter().map(row).collect(),
    }
}

fn operators(summary: &Summary) -> Vec<Row> {
    let ops = summary.ranks.iter().flat_map(|rank| &rank.ops);
    let all = ops.clone().map(|op| op.self_us).sum();
    let sums = sum_by_name(ops.map(|op| (&*op.name, [op.self_us, op.total_us, op.calls as f64])));
    let row = |(name, [own, total, calls]): (String, [f64; 3])| {
        let (share, [own, total]) = (Figure::share(own, all), [own, total].map(Figure::micros));
        Row { name, figures: vec![Figure::Count(calls), own, share, total] }
    };
    sums.into_iter().map(row).collect()
}

/// The largest first sum comes first.
pub fn sum_by_name<K: Ord + ToString, const N: usize>(
    entries: impl Iterator<Item = (K, [f64; N])>,
) -> Vec<(String, [f64; N])> {
    let mut sums = BTreeMap::new();
    for (name, values) in entries {
        let sum = sums.entry(name).or_insert([0.0; N]);
        *sum = std::array::from_fn(|index| sum[index] + values[index]);
    }
    let mut sums: Vec<_> = sums.into_iter().map(|(name, sum)| (name.to_string(), sum)).collect();
    sums.sort_by(|(_, a), (_, b)| b[0].total_cmp(&a[0]));
    sums
}

/// The step's table, and those of names.
pub fn changes(changes: &Changes) -> (Table, [Table; 5]) {
    let row = |it: &Change| Row {
        name: it.name.clone(),
        figures: vec![
            Figure::micros(it.before_us),
            Figure::micros(it.after_us),
            Figure::Growth(it.growth_us() / 1e3),
            Figure::share(it.growth_us(), it.before_us),
        ],
    };
    let table = |what: &str, list: &[Change]| Table {
        title: format!("Since the baseline: {what}"),
        headings: &["Name", "Before", "After", "Change", "Relative"],
        rows: list.iter().map(row).collect(),
    };
    let names = [
        ("modules' own time", &changes.modules),
        ("functions' own time", &changes.lines),
        ("operators' self time", &changes.ops),
        ("kernels", &changes.kernels),
        ("ranges", &changes.ranges),
    ];
    let names = names.map(|(what, list)| table(&format!("{what} per {}", changes.per), list));
    (table("the mean step", &changes.step), names)
}
