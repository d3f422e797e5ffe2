//! Which ranks the others waited for, and what those were doing.
//!
//! In a synchronous job every rank's step is slow, so a rank is at fault only by what it did itself.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::breakdown::Comparison;
use super::detail::{Detail, device_trouble};
use super::own_work::{self, Late};
use super::timeline::Timeline;
use crate::activity::{Activity, Purpose, Role};
use crate::finding::{Cause, Evidence, Finding, Frame, Kind};
use crate::history::{EventKind, Measure};

#[derive(Debug, Clone)]
pub struct Verdict {
    /// Empty if no rank is known to be at fault.
    pub ranks: Vec<u32>,
    pub activity: Activity,
    pub cause: Cause,
    pub purpose: Option<Purpose>,
    /// What the activity added to a step.
    pub activity_ms: f64,
    /// The call of the job's own in which it did.
    pub place: Option<Frame>,
    pub detail: Option<Detail>,
    /// Whether it is something that ordinary steps do not do, and not just more of the same.
    pub is_distinct: bool,
    /// Our hooks slow a framework's calls too, and one that was too short to be sampled looks new.
    pub may_be_hooked: bool,
    pub evidence: Evidence,
}

impl Verdict {
    /// `figures` are added to the verdict's own evidence.
    pub fn into_finding(
        self,
        kind: Kind,
        (first_step, last_step): (u64, u64),
        lost_ms: f64,
        text: String,
        advice: String,
        figures: impl IntoIterator<Item = (&'static str, f64)>,
    ) -> Finding {
        let Self { ranks, cause, mut evidence, .. } = self;
        evidence.figures.extend(figures.into_iter().map(|(name, it)| (name.to_owned(), it)));
        let (first_step, last_step, advice) = (Some(first_step), Some(last_step), Some(advice));
        Finding { kind, ranks, first_step, last_step, cause, lost_ms, text, evidence, advice }
    }
}

/// Judges the ranks that were slow. `job_ranks` is how many it has, unless some are out of sight.
pub fn blame(slow: &[Comparison], job_ranks: Option<usize>) -> Option<Verdict> {
    let worst =
        slow.iter().max_by(|a, b| a.excess_ms(|_| true).total_cmp(&b.excess_ms(|_| true)))?;
    let excess_ms = worst.excess_ms(|_| true);
    let by_own_work = |share: f64| {
        own_work::late(slow, excess_ms * share, job_ranks.is_some()).map(|late| match late {
            Late::Known(group) => Verdict::new(group.latest, group.activity, group.ranks),
            Late::Undecided => by_device(slow).unwrap_or_else(|| nobody(slow, worst, job_ranks)),
        })
    };
    let verdict = by_own_work(0.5)
        .or_else(|| by_device(slow))
        .or_else(|| by_standing_apart(slow, excess_ms * 0.5, job_ranks?))
        .or_else(|| by_own_work(0.35).filter(|_| job_ranks.is_some()));
    Some(verdict.unwrap_or_else(|| nobody(slow, worst, job_ranks)))
}

/// A host that waits for its device looks like any other, but the device's own figures do not.
fn by_device(slow: &[Comparison]) -> Option<Verdict> {
    let troubled = slow.iter().filter(|it| it.slow.timeline.setting.has_device);
    let troubled = Vec::from_iter(troubled.filter_map(|it| Some((it, device_trouble(it)?))));
    let (first, detail) = troubled.first()?.clone();
    let is_memory = matches!(detail, Detail::AllocatorRetries(_));
    Some(Verdict {
        cause: if is_memory { Cause::Memory } else { Cause::Device },
        activity_ms: first.excess_ms(|_| true),
        detail: Some(detail),
        is_distinct: true,
        ..Verdict::new(first, Activity::Device, troubled.iter().map(|it| it.0))
    })
}

/// A few ranks that are blocked where the rest are not have kept the rest waiting.
fn by_standing_apart(slow: &[Comparison], min_ms: f64, job_ranks: usize) -> Option<Verdict> {
    let mut groups: BTreeMap<_, (Vec<&Comparison>, bool)> = BTreeMap::new();
    for comparison in slow.iter().filter(|it| it.role_ms(Role::Unclear) >= min_ms) {
        let activity = comparison.main_activity(|it| it.role() == Role::Unclear);
        let place = comparison.place(activity);
        let group =
            groups.entry((activity, place.map(|it| it.share.place))).or_insert((Vec::new(), true));
        group.0.push(comparison);
        group.1 &= place.is_some_and(|it| it.is_new);
    }
    let is_alone = groups.len() == 1;
    groups.retain(|(activity, _), (_, is_new)| match activity {
        // A line that waits for the device holds up no other rank.
        Activity::Native => *is_new && slow.len() == job_ranks && job_ranks > 1,
        _ => *is_new || is_alone,
    });
    let ((activity, _), (group, _)) = groups.pop_first().filter(|_| groups.is_empty())?;
    let has_peers = group[0].slow.timeline.setting.has_peers;
    (group.len() * 2 <= job_ranks || !has_peers)
        .then(|| Verdict::new(group[0], activity, group.iter().copied()))
}

fn nobody(slow: &[Comparison], worst: &Comparison, job_ranks: Option<usize>) -> Verdict {
    let only_waits = |it: &Comparison| {
        it.role_ms(Role::Waiting) + it.role_ms(Role::Unclear) >= 0.7 * it.excess_ms(|_| true)
    };
    let waits = worst.main_activity(|it| matches!(it.role(), Role::Waiting | Role::Unclear));
    let activity = match waits {
        _ if !slow.iter().all(only_waits) => Activity::Unknown,
        Activity::Native | Activity::Device if job_ranks.is_some() => Activity::Device,
        // Otherwise the one that they waited for may be among those that were not seen.
        _ if job_ranks != Some(slow.len()) => Activity::Unknown,
        Activity::Collective
            if slow.iter().all(|it| it.role_ms(Role::Waiting) > it.role_ms(Role::Unclear)) =>
        {
            waits
        }
        Activity::Polling if slow.iter().all(|it| it.main_activity(|_| true) == waits) => waits,
        _ => Activity::Unknown,
    };
    let seen = Verdict::new(worst, worst.main_activity(|_| true), []);
    Verdict { activity, cause: activity.cause(), is_distinct: false, detail: None, ..seen }
}

impl Verdict {
    /// `ranks` are at fault, and `worst` is the one of them that is described.
    pub fn new<'a>(
        worst: &Comparison,
        activity: Activity,
        ranks: impl IntoIterator<Item = &'a Comparison<'a>>,
    ) -> Self {
        let usage = worst.slow.usage();
        let place = worst
            .place(activity)
            .filter(|_| !activity.is_placeless() || activity == Activity::Collecting);
        // A line that computes is also seen in native code, which elsewhere may wait for a device.
        let computes_at = place.filter(|_| activity == Activity::Computing);
        let activity_ms = worst
            .excess_ms(|it| it.cause() == activity.cause() && it.role() == activity.role())
            + computes_at.map_or(0.0, |it| worst.excess_at(it, Activity::Native).max(0.0));
        let throttled_ms = usage.get(Measure::ThrottledUs) as f64 / 1e3;
        let (read, written) = (usage.get(Measure::ReadBytes), usage.get(Measure::WrittenBytes));
        let purpose = place.and_then(|it| it.share.purpose).filter(|_| !activity.is_placeless());
        let detail = match activity {
            Activity::WithoutCore | Activity::Stopped
                if throttled_ms >= 0.3 * activity_ms * worst.slow.steps =>
            {
                Some(Detail::Throttled)
            }
            Activity::Files
                if purpose == Some(Purpose::Checkpoint) || written > 4 * read.max(1 << 10) =>
            {
                Some(Detail::Writing)
            }
            Activity::Files if read > 4 * written.max(1 << 10) => Some(Detail::Reading),
            _ => None,
        };
        let may_be_hooked = matches!(activity, Activity::Computing | Activity::Paging)
            && place.is_some_and(|it| it.share.is_in_framework)
            && worst.excess_ms(|it| it == Activity::Ours) >= activity_ms / 5.0;
        let is_distinct = match activity {
            Activity::Computing | Activity::Paging => place.is_some_and(|it| it.is_new),
            Activity::WithoutCore | Activity::Stopped => detail.is_some(),
            _ => activity.role() != Role::Unseen,
        };
        let mut evidence = Evidence::from([
            ("activity_ms", activity_ms),
            ("own_ms", worst.role_ms(Role::Own)),
            ("waiting_ms", worst.role_ms(Role::Waiting)),
        ]);
        let counts = [
            ("throttled_ms", throttled_ms),
            ("read_bytes", read as f64),
            ("written_bytes", written as f64),
            ("major_faults", usage.get(Measure::MajorFaults) as f64),
        ];
        evidence
            .figures
            .extend(counts.into_iter().filter(|it| it.1 > 0.0).map(|it| (it.0.to_owned(), it.1)));
        evidence.frames = place.map(|it| worst.frames(it)).unwrap_or_default();
        Self {
            ranks: Vec::from_iter(BTreeSet::from_iter(
                ranks.into_iter().map(|it| it.slow.timeline.rank()),
            )),
            activity,
            cause: activity.cause(),
            purpose,
            activity_ms,
            place: evidence.frames.first().cloned(),
            detail,
            is_distinct,
            may_be_hooked,
            evidence,
        }
    }

    /// Whether both blame the same ranks for the same thing.
    pub fn is_like(&self, other: &Self) -> bool {
        let function = |it: &Self| it.place.clone().map(|it| (it.file, it.function));
        (&self.ranks, self.cause, function(self)) == (&other.ranks, other.cause, function(other))
    }

    /// Looks at what happened in `steps` that was not so already in step `before`: a compilation's
    /// reason, or work of our own, which is then the cause unless the evidence shows another.
    pub fn with_events(mut self, timelines: &[&Timeline], steps: &Range<u64>, before: u64) -> Self {
        let is_ours = self.activity == Activity::Ours;
        let events = timelines.iter().flat_map(|timeline| {
            let near = timeline
                .events
                .iter()
                .filter(|it| it.first_step < steps.end && it.last_step >= steps.start);
            near.filter(|it| it.first_step > before || is_ours)
                .map(|it| (timeline.rank(), &it.kind))
        });
        let is_at_fault =
            |rank: &u32| self.ranks.is_empty() || self.ranks.binary_search(rank).is_ok();
        let events = Vec::from_iter(events.filter(|it| is_at_fault(&it.0)));
        if self.activity == Activity::Compiling {
            let compilations = events.iter().filter_map(|&(_, kind)| match kind {
                EventKind::Compilation { us, .. } => Some((us, kind)),
                _ => None,
            });
            self.detail = compilations.max_by_key(|it| it.0).map(|it| Detail::Event(it.1.clone()));
            return self;
        }
        let is_own_work = |it: &&(u32, &EventKind)| {
            matches!(it.1, EventKind::Pause | EventKind::Capture { .. } | EventKind::Watchpoints)
        };
        let could_be_ours = is_ours
            || !self.is_distinct
            || self.may_be_hooked
            || self.activity == Activity::Contending;
        let ours = Vec::from_iter(events.iter().filter(is_own_work).filter(|_| could_be_ours));
        if let Some((_, kind)) = ours.iter().min_by_key(|it| *it.1 != EventKind::Pause) {
            self.ranks = Vec::from_iter(BTreeSet::from_iter(ours.iter().map(|it| it.0)));
            (self.activity, self.cause, self.is_distinct) = (Activity::Ours, Cause::DynProf, true);
            (self.place, self.purpose, self.detail) =
                (None, None, Some(Detail::Event((*kind).clone())));
            self.evidence.frames.clear();
        }
        self
    }
}
