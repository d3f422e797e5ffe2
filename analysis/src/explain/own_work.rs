//! Which of the ranks whose own work grew were late, since some ways to wait look like work.

use std::collections::BTreeMap;

use super::breakdown::{Breakdown, Comparison};
use super::detail::device_trouble;
use crate::activity::{Activity, Role};
use crate::history::Measure;

/// A rank that is less late than this share of the latest has waited too.
pub const AS_LATE: f64 = 0.8;
/// More than a rank writes in a step while it waits for a file.
const MIN_WRITTEN_BYTES: f64 = 1e6;

/// Ranks that were late for the same cause, in the same function.
pub struct Group<'a> {
    pub ranks: Vec<&'a Comparison<'a>>,
    pub latest: &'a Comparison<'a>,
    pub activity: Activity,
    looks: Looks,
}

pub enum Late<'a> {
    Known(Group<'a>),
    /// Some ranks waited for the others, and it may have been either way round.
    Undecided,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Looks {
    Working,
    /// A loop that spins on a flag or a file of the job's own looks the same.
    Busy,
    Blocked,
}

/// `None` if no rank's own work grew by `min_ms`. `sees_all` says that no rank's history is missing.
pub fn late<'a>(slow: &'a [Comparison<'a>], min_ms: f64, sees_all: bool) -> Option<Late<'a>> {
    let most_ms =
        slow.iter().map(own_ms).reduce(f64::max).filter(|&ms| ms >= min_ms && ms > 0.0)?;
    let groups = groups(slow.iter().filter(|it| own_ms(it) >= most_ms * AS_LATE));
    let (mut working, mut busy, mut blocked) = (Vec::new(), Vec::new(), Vec::new());
    for group in groups {
        match group.looks {
            Looks::Working => working.push(group),
            Looks::Busy => busy.push(group),
            Looks::Blocked => blocked.push(group),
        }
    }
    if !working.is_empty() || busy.is_empty() {
        let groups = if working.is_empty() { blocked } else { working };
        let latest =
            groups.into_iter().max_by(|a, b| own_ms(a.latest).total_cmp(&own_ms(b.latest)));
        return latest.map(Late::Known);
    }
    let is_held_up = |it: &&Comparison| {
        it.role_ms(Role::Unclear) >= most_ms * AS_LATE || device_trouble(it).is_some()
    };
    let held_up = Vec::from_iter(slow.iter().filter(is_held_up));
    let others = Others {
        blocked: held_up.len() + blocked.iter().map(|it| it.ranks.len()).sum::<usize>(),
        on_devices: held_up.iter().filter(|it| waits_for_sound_device(it)).count(),
        may_be_unseen: !sees_all && busy.iter().any(|it| it.ranks.len() == slow.len()),
    };
    Some(among_busy(busy, others))
}

/// The ranks that the busy ones could have been spinning for.
struct Others {
    blocked: usize,
    /// Those of them whose hosts wait for their devices, as hosts do when another rank is late.
    on_devices: usize,
    /// Whether some are out of sight, and none of those in sight has waited.
    may_be_unseen: bool,
}

fn waits_for_sound_device(rank: &Comparison) -> bool {
    rank.main_activity(|_| true) == Activity::Native && device_trouble(rank).is_none()
}

/// Ranks that spin all do so in one place, so those that are far fewer than the rest were late.
fn among_busy(mut busy: Vec<Group>, others: Others) -> Late {
    busy.sort_by_key(|it| it.ranks.len());
    let is_decided = match Vec::from_iter(busy.iter().map(|it| it.ranks.len()))[..] {
        [only] if others.blocked == 0 => only == 1 || !others.may_be_unseen,
        [only] => 2 * only <= others.blocked || only <= others.on_devices,
        [fewest, next, ..] => 2 * fewest <= next,
        [] => false,
    };
    busy.into_iter().next().filter(|_| is_decided).map_or(Late::Undecided, Late::Known)
}

fn own_ms(comparison: &Comparison) -> f64 {
    comparison.role_ms(Role::Own)
}

fn groups<'a>(late: impl Iterator<Item = &'a Comparison<'a>>) -> impl Iterator<Item = Group<'a>> {
    let mut groups = BTreeMap::new();
    for rank in late {
        let activity = rank.main_activity(|it| it.role() == Role::Own);
        let place = rank.place(activity).filter(|_| !activity.is_placeless());
        let function =
            place.and_then(|it| rank.frames(it).into_iter().next()).map(|it| it.function);
        let looks = looks(rank, activity);
        let group = groups.entry((activity.cause(), function, looks));
        let group = group.or_insert(Group { ranks: Vec::new(), latest: rank, activity, looks });
        group.ranks.push(rank);
        if own_ms(rank) >= own_ms(group.latest) {
            (group.latest, group.activity) = (rank, activity);
        }
    }
    groups.into_values()
}

fn looks(rank: &Comparison, activity: Activity) -> Looks {
    let in_framework = |it: &Breakdown| -> f64 {
        it.shares()
            .filter(|it| it.0.activity == activity && it.0.is_in_framework)
            .map(|it| it.1)
            .sum()
    };
    let written = |it: &Breakdown| it.usage().get(Measure::WrittenBytes) as f64;
    match activity {
        Activity::Computing if rank.excess(in_framework) < 0.1 * own_ms(rank) => Looks::Busy,
        Activity::Files if rank.excess(written) >= MIN_WRITTEN_BYTES => Looks::Working,
        _ if activity.may_be_a_wait() => Looks::Blocked,
        _ => Looks::Working,
    }
}
