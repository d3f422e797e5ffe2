//! Rules for what the host does that costs the device time.

use super::Capture;
use super::over::{Loss, Over};
use crate::finding::{Cause, Finding, Kind};
use crate::summary::model::DeviceLoss;

/// A device's steps can be a few milliseconds long.
const MIN_LOSS_MS: f64 = 0.5;

struct Limit {
    kind: Kind,
    min_share: f64,
    min_count: f64,
    /// What is counted.
    events: [&'static str; 2],
    advice: &'static str,
}

const LIMITS: [Limit; 3] = [
    Limit {
        kind: Kind::DeviceSync,
        min_share: 0.05,
        min_count: 1.0,
        events: ["wait for the device, which then idles", "waits for the device, which then idles"],
        advice: "Keep such values on the device, and read them only every so many steps.",
    },
    Limit {
        kind: Kind::UnpinnedCopies,
        min_share: 0.05,
        min_count: 1.0,
        events: ["copy of pageable memory", "copies of pageable memory"],
        advice: "Give the loader pin_memory=True, and copy with non_blocking=True.",
    },
    Limit {
        kind: Kind::SmallKernels,
        min_share: 0.1,
        min_count: 100.0,
        events: ["kernel", "kernels of under 10 µs, and their launches"],
        advice: "Fuse them with torch.compile or fused=True, or replay them as a CUDA graph.",
    },
];

pub fn rule(capture: &Capture) -> Vec<Finding> {
    LIMITS.iter().filter_map(|limit| limit.apply(capture)).collect()
}

impl Limit {
    fn apply(&self, capture: &Capture) -> Option<Finding> {
        let losses = capture.ranks.iter().filter_map(|rank| {
            let is_many = |it: &&DeviceLoss| it.typical_count >= self.min_count;
            let loss = rank.device_losses.iter().find(|it| it.kind == self.kind).filter(is_many)?;
            Loss::new(rank, loss.typical_us / 1e3, loss)
        });
        let over = Over::of(capture, losses.filter(|it| it.reaches(self.min_share, MIN_LOSS_MS)))?;
        let DeviceLoss { name, line, typical_count: count, .. } = over.worst.to;
        let (share, place) = (over.worst.of_step(), &over.place);
        let events = self.events[usize::from(*count > 1.0)];
        let name = name.trim_start_matches("void ").split('<').next().unwrap_or_default();
        let at = super::wording::whereabouts(line.as_slice(), None);
        let text =
            format!("{share} goes to {count:.0} {events}{place}. The costliest is {name}{at}.");
        let mut finding = over.finding(self.kind, Cause::Device, text, self.advice);
        finding.evidence.figures.insert("count".into(), *count);
        finding.evidence.frames.extend(line.clone());
        Some(finding)
    }
}
