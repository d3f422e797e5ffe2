//! The CSV file, with a row for each value.

use std::io::{self, Write};

use super::entry::{Item, Value};
use super::find::Place;
use super::gap::Agreement;
use crate::csv::{Cell, write_row};

/// The newest layout, which every row states.
const FORMAT: f64 = 1.0;
const OF_VERDICT: [&str; 9] =
    ["step", "rank", "entry", "value", "result", "reason", "mode", "error", "tolerance"];
const OF_DISTANCE: [&str; 5] =
    ["cosine", "max_abs_error", "max_rel_error", "within_0.1%", "within_0.5%"];
const OF_SIDE: [&str; 8] = ["dtype", "shape", "max", "min", "mean", "norm", "checksum", "scalar"];

#[derive(Default)]
pub struct Row<'a> {
    pub entry: &'a str,
    pub path: &'a str,
    pub items: [Option<&'a Item<'a>>; 2],
    pub verdict: Option<&'a Agreement>,
    pub reason: Option<&'a str>,
    /// Whether it is of an entry that only one run made, and that is no difference.
    pub is_unpaired: bool,
}

impl<'a> Row<'a> {
    /// For an entry, or with an empty name a whole dump, that one side lacks.
    pub fn lacking(entry: &'a str, reason: &'a str) -> Self {
        Self { entry, reason: Some(reason), ..Self::default() }
    }

    pub fn write(&self, place: Place, out: impl Write) -> io::Result<()> {
        let gap = self.verdict.and_then(|it| it.gap.as_ref());
        let result = match (self.reason, gap) {
            _ if self.is_unpaired => "unpaired",
            (Some(_), _) => "fail",
            (None, Some(_)) => "pass",
            (None, None) => "unseen",
        };
        let of_verdict: [Cell<'_>; OF_VERDICT.len()] = [
            place.step.map(|step| step as f64).into(),
            place.rank.map(f64::from).into(),
            self.entry.into(),
            self.path.into(),
            result.into(),
            self.reason.into(),
            self.verdict.and_then(|it| it.mode).map(|mode| mode.name()).into(),
            gap.map(|gap| gap.error).filter(|error| error.is_finite()).into(),
            gap.and_then(|it| it.allowed).into(),
        ];
        let distance = self.verdict.and_then(|it| it.distance);
        let of_distance: [_; OF_DISTANCE.len()] = distance.map_or([None; _], |it| {
            [it.cosine, it.max_abs, it.max_rel, it.within_1_permille, it.within_5_permille]
                .map(Some)
        });
        let cells = of_verdict.into_iter().chain(of_distance.map(Cell::from));
        write_row(out, cells.chain(self.items.into_iter().flat_map(of_side)).chain([FORMAT.into()]))
    }
}

pub fn write_heading(out: impl Write) -> io::Result<()> {
    let common = OF_VERDICT.into_iter().chain(OF_DISTANCE).map(str::to_owned);
    let sides = ["a", "b"].into_iter().flat_map(|side| OF_SIDE.map(|it| format!("{side}_{it}")));
    write_row(out, common.chain(sides).chain(["format".into()]))
}

fn of_side<'a>(item: Option<&'a Item<'_>>) -> [Cell<'a>; OF_SIDE.len()] {
    let tensor = item.and_then(Item::tensor);
    let figures = tensor.map(|it| it.figures).unwrap_or_default();
    let scalar = match item.map(|item| &item.value) {
        Some(Value::Float(number)) => Cell::Number(*number),
        Some(Value::Plain(json)) => {
            json.as_f64().map_or_else(|| json.to_string().into(), Cell::from)
        }
        _ => Cell::Empty,
    };
    [
        tensor.map(|it| it.dtype.as_str()).into(),
        tensor.map(|it| it.shown_shape()).into(),
        figures.max.into(),
        figures.min.into(),
        figures.mean.into(),
        figures.norm.into(),
        // Bare, a checksum such as 1234e567 would be read as a number.
        tensor.and_then(|it| it.checksum.as_ref()).map(|it| format!("#{it}")).into(),
        scalar,
    ]
}
