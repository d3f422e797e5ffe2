//! Values as msprobe writes them, but with no bare `NaN`, and with counts.

use serde::ser::{Serialize, SerializeMap, Serializer};
use serde_json::json;

use super::{Described, Value};
use crate::tensor::Stats;

const KEYS: [&str; 4] = ["Max", "Min", "Mean", "Norm"];

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::None => serializer.serialize_none(),
            Self::Tensor(tensor) => tensor.serialize(serializer),
            Self::Float(value) => typed(serializer, "float", Some(Strict(*value))),
            Self::Plain(kind, value) => typed(serializer, kind, value.as_ref()),
            // With a shape, readers take it for a tensor whose values they lack.
            Self::Unseen(kind, why) => {
                json!({"type": kind, "shape": null, "note": why}).serialize(serializer)
            }
            Self::List(items) => serializer.collect_seq(items),
            Self::Map(items) => serializer.collect_map(items.iter().map(|(key, item)| (key, item))),
        }
    }
}

fn typed<S: Serializer>(
    serializer: S,
    kind: &str,
    value: Option<impl Serialize>,
) -> Result<S::Ok, S::Error> {
    let mut map = serializer.serialize_map(None)?;
    map.serialize_entry("type", kind)?;
    if_some(&mut map, "value", value)?;
    map.end()
}

impl Serialize for Described {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let facts = &self.facts;
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("type", "torch.Tensor")?;
        map.serialize_entry("dtype", &facts.dtype)?;
        map.serialize_entry("shape", &facts.shape)?;
        let figures = self.stats.as_ref().map_or([None; 4], of_all_values);
        for (index, (key, figure)) in KEYS.iter().zip(figures).enumerate() {
            match figure {
                Some(end) if index < 2 && facts.dtype == "torch.bool" => {
                    map.serialize_entry(key, &(end != 0.0))?;
                }
                figure => map.serialize_entry(key, &figure.map(Strict))?,
            }
        }
        map.serialize_entry("requires_grad", &facts.requires_grad)?;
        if let Some(stats) = &self.stats {
            let inf_count = stats.inf_count();
            map.serialize_entry("nan_count", &stats.nan_count)?;
            map.serialize_entry("pos_inf_count", &stats.pos_inf_count)?;
            map.serialize_entry("neg_inf_count", &stats.neg_inf_count)?;
            map.serialize_entry("inf_count", &inf_count)?;
            map.serialize_entry("zero_count", &stats.zero_count)?;
            if_some(&mut map, "abs_mean", stats.abs_mean)?;
            if_some(
                &mut map,
                "finite",
                (stats.nan_count + inf_count > 0).then_some(Finite(stats)),
            )?;
        }
        if_some(&mut map, "md5", self.checksum.map(|sum| format!("{sum:08x}")))?;
        if_some(&mut map, "data_name", self.file.as_ref())?;
        if_some(&mut map, "device_mesh", facts.device_mesh.as_ref())?;
        if_some(&mut map, "placements", facts.placements.as_ref())?;
        if_some(&mut map, "note", facts.note.as_ref())?;
        map.end()
    }
}

fn if_some<M: SerializeMap>(
    map: &mut M,
    key: &str,
    value: Option<impl Serialize>,
) -> Result<(), M::Error> {
    value.map_or(Ok(()), |value| map.serialize_entry(key, &value))
}

/// The figures of [`KEYS`] with the values that are not finite, which is how msprobe sees those.
fn of_all_values(stats: &Stats) -> [Option<f64>; 4] {
    if stats.nan_count > 0 {
        return [Some(f64::NAN); 4];
    }
    let above = (stats.pos_inf_count > 0).then_some(f64::INFINITY);
    let below = (stats.neg_inf_count > 0).then_some(f64::NEG_INFINITY);
    let infinite_sum = above.into_iter().chain(below).reduce(|sum, next| sum + next);
    [
        above.or(stats.max).or(below),
        below.or(stats.min).or(above),
        infinite_sum.or(stats.mean),
        infinite_sum.map(|_| f64::INFINITY).or(stats.norm),
    ]
}

struct Finite<'a>(&'a Stats);

impl Serialize for Finite<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let figures = [self.0.max, self.0.min, self.0.mean, self.0.norm];
        serializer.collect_map(KEYS.iter().zip(figures.map(|figure| figure.map(Strict))))
    }
}

/// A float that is written as text if JSON has no number for it.
#[derive(Debug, Clone, Copy)]
pub struct Strict(pub f64);

impl Serialize for Strict {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            f64::INFINITY => serializer.serialize_str("Infinity"),
            f64::NEG_INFINITY => serializer.serialize_str("-Infinity"),
            value if value.is_nan() => serializer.serialize_str("NaN"),
            value => serializer.serialize_f64(value),
        }
    }
}
