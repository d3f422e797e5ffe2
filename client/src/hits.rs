//! Reading the hits of a job's watchpoints, while it runs or afterwards.

use std::collections::HashSet;

use dyn_prof_monitor::hits::{HitReader, Missing};
use dyn_prof_monitor::snapshot::Snapshot;
use dyn_prof_protocol::query::Query;
use dyn_prof_protocol::watchpoint::{Duplicates, Hit, WatchQuery};

use crate::ask::ask;
use crate::watchpoints::{self, TIMEOUT};

#[derive(Default)]
pub struct HitFeed {
    pub files: HitReader,
    seen: HashSet<String>,
    duplicates: Duplicates,
    /// Whether any NaN or infinity has been seen to begin, and whether any has not.
    has_origin: bool,
    has_inherited: bool,
    /// How many hits it has left out, as they only follow from an earlier one.
    pub hidden: usize,
}

impl HitFeed {
    /// The hits that are new since the last call. With `shows_all`, none is hidden.
    pub fn fresh(&mut self, job: &Snapshot, shows_all: bool) -> Vec<Hit> {
        let mut hits = self.files.fresh(job.control());
        // The ranks that share no directory with us have theirs in another.
        let near = Snapshot::take(job.control());
        let far = job.ranks().filter(|it| near.rank(it.token).is_none());
        let far: Vec<_> = far.map(|it| it.record.rank).collect();
        let query = Query::Watch(WatchQuery::Hits);
        if !far.is_empty()
            && let Ok(replies) = ask::<Vec<Hit>>(job, query, Some(&far), TIMEOUT)
        {
            hits.extend(replies.answers.into_iter().flat_map(|(_, hits)| hits));
        }
        hits.retain(|hit| self.seen.insert(format!("{hit:?}")));
        self.has_origin |= hits.iter().any(|hit| hit.is_overflow() && !hit.inherited);
        self.has_inherited |= hits.iter().any(|hit| hit.inherited);
        let sorted = self.duplicates.sort(hits).into_iter();
        let (shown, hidden): (Vec<_>, Vec<_>) = sorted.partition(|it| shows_all || !it.1);
        self.hidden += hidden.len();
        shown.into_iter().map(|(hit, _)| hit).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.seen.is_empty()
    }

    /// Whether it has seen a NaN or an infinity, but not where that began.
    pub fn lacks_origin(&self) -> bool {
        self.has_inherited && !self.has_origin
    }
}

/// The counts of the hits that `job` has not kept, and warnings of what it could not watch.
pub fn missing(job: &Snapshot) -> (Missing, Vec<String>) {
    let (counts, warnings) = match job.is_live().then(|| watchpoints::list(job)) {
        Some(Ok(mut list)) => {
            list.warnings.extend(list.failure.map(|it| it.to_string()));
            (list.left_out, list.warnings)
        }
        Some(Err(failure)) => (Vec::new(), vec![failure.to_string()]),
        None => Default::default(),
    };
    let mut missing = Missing::read(job.control());
    missing.update(counts);
    (missing, warnings)
}
