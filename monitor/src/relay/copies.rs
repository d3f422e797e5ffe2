//! Telling a new save from this host's own copy of one that another host has passed on. Pure.

use std::time::Duration;

use dyn_prof_protocol::id::Id;
use serde::{Deserialize, Serialize};

use super::host_instant::HostInstant;

/// A mounted file reaches its hosts minutes apart.
pub const MOUNT_SKEW: Duration = Duration::from_secs(300);
/// A file in the control directory that is copied to each host does so in seconds.
pub const COPY_SKEW: Duration = Duration::from_secs(10);

/// A save, as the hosts know it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Save {
    pub id: Id,
    pub digest: u64,
}

/// What this host knows of the job's latest save.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Copies {
    latest: Option<Save>,
    /// Since when this host's own copy of it may be expected.
    awaited_since: Option<HostInstant>,
}

impl Copies {
    /// For a host that joins a job whose latest save is `latest`, which is history.
    pub fn after(latest: Option<Save>) -> Self {
        Self { latest, awaited_since: None }
    }

    /// Notes that `save` is now the job's latest.
    pub fn hear(&mut self, save: Save, now: HostInstant) {
        if self.latest.as_ref() != Some(&save) {
            *self = Self { latest: Some(save), awaited_since: Some(now) };
        }
    }

    /// Whether this host's `own` save is the job's latest. Each save has one copy per host.
    pub fn is_copy(&mut self, own: &Save, skew: Duration, now: HostInstant) -> bool {
        let is_awaited = self.awaited_since.take().is_some_and(|since| now < since + skew);
        self.latest
            .as_ref()
            .is_some_and(|it| it.id == own.id || it.digest == own.digest && is_awaited)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_first_equal_save_soon_after_is_a_copy() {
        let save =
            |millis: i64, digest| Save { id: Id::of_save(millis * 1_000_000, digest), digest };
        let start = HostInstant::now();
        let verdicts = |own: &[Save], after| {
            let mut copies = Copies::default();
            copies.hear(save(1, 7), start);
            own.iter().map(|it| copies.is_copy(it, COPY_SKEW, start + after)).collect::<Vec<_>>()
        };
        assert_eq!(verdicts(&[save(2, 7), save(3, 7)], Duration::ZERO), [true, false]);
        assert_eq!(verdicts(&[save(2, 8)], Duration::ZERO), [false]);
        assert_eq!(verdicts(&[save(2, 7)], COPY_SKEW), [false]);
        assert_eq!(
            verdicts(&[save(1, 7)], COPY_SKEW),
            [true],
            "the same file, in a shared directory"
        );
        assert!(!Copies::after(Some(save(1, 7))).is_copy(&save(2, 7), COPY_SKEW, start));
    }
}
