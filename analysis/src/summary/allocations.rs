//! What `profile_memory` records: each device's peak, and its largest allocations.
//!
//! Half of such a trace's events are allocations, so only the largest are kept as it streams by.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use serde::Deserialize;

use super::checked::Trace;
use super::lines::Samples;
use super::model::{Allocation, Memory};
use super::modules::name_of;
use super::owners::Owner;
use super::role::Source;
use super::segments::Segments;
use super::timeline::{LabelId, TrackKey};
use crate::trace::Event;

pub const EVENT_NAME: &[u8] = b"[memory]";
const KEPT: usize = 4096;
const SHOWN: usize = 20;
const MAX_DEVICES: usize = 64;

#[derive(Deserialize)]
struct Args {
    #[serde(rename = "Bytes")]
    bytes: i64,
    #[serde(rename = "Total Allocated", default)]
    allocated: i64,
    #[serde(rename = "Total Reserved", default)]
    reserved: i64,
    #[serde(rename = "Device Type", default)]
    kind: i32,
    #[serde(rename = "Device Id", default)]
    index: i32,
}

/// Ordered by size, and then with the earliest as the greatest.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Moment {
    bytes: i64,
    at: Reverse<i64>,
    track: TrackKey,
}

#[derive(Debug, Default)]
struct OnDevice {
    peak: Option<Moment>,
    reserved: i64,
    net: i64,
    largest: BinaryHeap<Reverse<Moment>>,
}

/// By torch's type and index of the device.
#[derive(Debug, Default)]
pub struct Allocations(BTreeMap<(i32, i32), OnDevice>);

impl Allocations {
    pub fn add(&mut self, event: &Event<'_>, at: i64) {
        let Some(Args { bytes, allocated, reserved, kind, index }) = event.parsed_args() else {
            return;
        };
        if self.0.len() >= MAX_DEVICES && !self.0.contains_key(&(kind, index)) {
            return;
        }
        let device = self.0.entry((kind, index)).or_default();
        let (pid, tid) = event.track();
        let moment = |bytes| Moment { bytes, at: Reverse(at), track: (pid.to_vec(), tid.to_vec()) };
        (device.reserved, device.net) =
            (device.reserved.max(reserved), device.net.saturating_add(bytes));
        if device.peak.as_ref().is_none_or(|it| allocated >= it.bytes) {
            device.peak = device.peak.take().max(Some(moment(allocated)));
        }
        let least = device.largest.peek().filter(|_| device.largest.len() >= KEPT);
        if bytes >= least.map_or(1, |it| it.0.bytes) {
            device.keep(moment(bytes));
        }
    }

    pub fn append(&mut self, later: Self) {
        for (key, more) in later.0 {
            let device = self.0.entry(key).or_default();
            device.peak = device.peak.take().max(more.peak);
            device.reserved = device.reserved.max(more.reserved);
            device.net = device.net.saturating_add(more.net);
            more.largest.into_iter().for_each(|it| device.keep(it.0));
        }
    }

    /// That of the accelerator with the highest peak, or failing that of the host.
    pub fn measure(
        &self,
        trace: &Trace,
        owners: &[Segments<Owner>],
        samples: &Samples,
    ) -> Option<Memory> {
        let (&(kind, index), device) =
            self.0.iter().max_by_key(|(key, it)| (key.0 != 0, &it.peak))?;
        let operators = Vec::from_iter(trace.tracks.iter().map(|track| {
            let spans = trace.spans_on(track).filter(|(it, _)| it.source == Source::Operator);
            // The one that the job called, and not the `aten::empty` within it.
            Segments::new(
                spans.map(|(_, it)| (it.range(), it.label)),
                |own, outer: Option<LabelId>| {
                    outer
                        .filter(|&it| trace.labels[it as usize].name.starts_with("aten::"))
                        .unwrap_or(own)
                },
            )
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
}

impl OnDevice {
    fn keep(&mut self, moment: Moment) {
        self.largest.push(Reverse(moment));
        if self.largest.len() > KEPT {
            self.largest.pop();
        }
    }
}
