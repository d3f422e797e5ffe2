//! The collectives that a handle stands for.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// The most that a collected handle passes on, since a job may collect its last one with new ones
/// without end.
const MAX_INHERITED: usize = 1024;

/// Those of one handle. The default is that of a handle of which nothing is known.
#[derive(Debug, Clone, Default)]
pub struct Collectives(Arc<BTreeSet<Collective>>);

/// How a collective was given to one of gloo's groups.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Queued {
    /// A number that no other group has meanwhile.
    pub group: usize,
    /// A barrier begins by waiting for all of its group's earlier work.
    pub is_barrier: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Collective {
    /// No other has it, and those that are queued later have higher ones.
    number: u64,
    pub queued: Option<Queued>,
}

impl Collective {
    /// Whether it comes after `other` in the queue of one group, if that is known.
    pub fn is_behind(self, other: Self) -> Option<bool> {
        Some(self.queued?.group == other.queued?.group && self.number > other.number)
    }
}

impl Collectives {
    /// A new one. `queued` is known only as it is issued.
    pub fn one(queued: Option<Queued>) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(Arc::new([Collective { number: NEXT.fetch_add(1, Relaxed), queued }].into()))
    }

    /// Those of a handle that waits for all of `handles`.
    pub fn collect(handles: &[Self]) -> Self {
        let latest = handles.iter().flat_map(|it| it.0.iter().rev().take(MAX_INHERITED));
        Self(Arc::new(latest.copied().collect()))
    }

    /// At least one.
    pub(super) fn iter(&self) -> impl Iterator<Item = Collective> {
        let unknown = self.0.is_empty().then_some(Collective { number: u64::MAX, queued: None });
        self.0.iter().copied().chain(unknown)
    }

    pub(super) fn overlaps(&self, other: &Self) -> bool {
        !self.0.is_disjoint(&other.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_collected_handle_has_all_of_its_own_and_passes_on_only_the_latest() {
        let each = Vec::from_iter((0..MAX_INHERITED + 50).map(|_| Collectives::one(None)));
        let mut all = Collectives::collect(&each);
        assert!(each.iter().all(|it| all.overlaps(it)));

        for oldest in 50..60 {
            let new = Collectives::one(None);
            all = Collectives::collect(&[all, new.clone()]);
            assert_eq!(all.iter().count(), MAX_INHERITED + 1);
            let kept = [&each[oldest - 1], &each[oldest], &new].map(|it| all.overlaps(it));
            assert_eq!(kept, [false, true, true]);
        }
    }
}
