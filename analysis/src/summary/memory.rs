//! The peak and the largest allocations of a trace, each with its operator, module and line.

use std::cmp::Reverse;

use super::allocations::Moment;
use super::checked::Trace;
use super::lines::Samples;
use super::model::{Allocation, Memory};
use super::module_names::name_of;
use super::owners::Owner;
use super::role::Source;
use super::segments::Segments;
use super::timeline::LabelId;

const SHOWN: usize = 20;

/// That of the accelerator with the highest peak, or failing that of the host.
pub fn measure(trace: &Trace, owners: &[Segments<Owner>], samples: &Samples) -> Option<Memory> {
    let (&(kind, index), device) =
        trace.allocations.0.iter().max_by_key(|(key, it)| (key.0 != 0, &it.peak))?;
    let operators = Vec::from_iter(trace.tracks.iter().map(|track| {
        let spans = trace.spans_on(track).filter(|(it, _)| it.source == Source::Operator);
        // The one that the job called, and not the `aten::empty` within it.
        Segments::new(spans.map(|(_, it)| (it.range(), it.label)), |own, outer: Option<LabelId>| {
            outer.filter(|&it| trace.labels[it as usize].name.starts_with("aten::")).unwrap_or(own)
        })
    }));
    let describe = |Moment { bytes, at: Reverse(at), track }: &Moment| {
        let track = trace.track_keys.get_index_of(track);
        let label = |id: LabelId| &trace.labels[id as usize];
        let module = track.and_then(|it| owners.get(it)?.at(*at)?.module);
        Allocation {
            bytes: *bytes,
            count: 1,
            op: track.and_then(|it| operators[it].at(*at)).map(|it| label(it).name.clone()),
            module: module.map(|it| name_of(label(it)).to_owned()),
            line: samples.line_at(*at),
        }
    };
    let mut largest = Vec::<Allocation>::new();
    for Reverse(moment) in device.largest.clone().into_sorted_vec() {
        let next = describe(&moment);
        let is_same = |it: &&mut Allocation| {
            (it.bytes, &it.op, &it.module) == (next.bytes, &next.op, &next.module)
        };
        if let Some(known) = largest.iter_mut().find(is_same) {
            known.count += 1;
        } else if largest.len() < SHOWN {
            largest.push(next);
        }
    }
    let peak = device.peak.as_ref()?;
    Some(Memory {
        device: match kind {
            0 => "cpu".to_owned(),
            1 => format!("cuda:{index}"),
            _ => format!("device {index}"),
        },
        peak_bytes: peak.bytes,
        peak_step: trace.steps.at(peak.at.0).and_then(|it| Some(trace.steps.all().get(it)?.0)),
        peak_op: describe(peak).op,
        reserved_bytes: Some(device.reserved).filter(|&it| it > 0),
        net_bytes: device.net,
        largest,
    })
}
