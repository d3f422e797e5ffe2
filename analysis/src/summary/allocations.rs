//! What `profile_memory` records: each device's peak, and its largest allocations.
//!
//! Half of such a trace's events are allocations, so only the largest are kept as it streams by.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use serde::Deserialize;

use crate::trace::{Event, TrackKey};

pub const EVENT_NAME: &[u8] = b"[memory]";
const KEPT: usize = 4096;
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
pub struct Moment {
    pub bytes: i64,
    pub at: Reverse<i64>,
    pub track: TrackKey,
}

#[derive(Debug, Default)]
pub struct OnDevice {
    pub peak: Option<Moment>,
    pub reserved: i64,
    pub net: i64,
    pub largest: BinaryHeap<Reverse<Moment>>,
}

/// By torch's type and index of the device.
#[derive(Debug, Default)]
pub struct Allocations(pub BTreeMap<(i32, i32), OnDevice>);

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
}

impl OnDevice {
    fn keep(&mut self, moment: Moment) {
        self.largest.push(Reverse(moment));
        if self.largest.len() > KEPT {
            self.largest.pop();
        }
    }
}
