//! Which of a job's NaN hits only repeat another's. No rank can tell that alone. Pure.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::Hit;

/// The hits of all ranks, as they come.
#[derive(Debug, Default)]
pub struct Duplicates {
    /// By step, the ranks on which one began, or was first seen.
    origins: BTreeMap<u64, BTreeSet<u32>>,
    /// The ranks and watchpoints whose latest new hit was a duplicate.
    repeating: HashSet<(u32, String)>,
}

impl Duplicates {
    /// Returns `hits` by step, a step's origins first, each with whether it is a duplicate.
    pub fn sort(&mut self, mut hits: Vec<Hit>) -> Vec<(Hit, bool)> {
        hits.sort_by_key(|hit| (hit.step, hit.received, hit.rank));
        let mark = |hit: Hit| {
            let is_duplicate = hit.is_overflow() && self.take(&hit);
            (hit, is_duplicate)
        };
        hits.into_iter().map(mark).collect()
    }

    fn take(&mut self, hit: &Hit) -> bool {
        let before = hit.step.saturating_sub(hit.every.max(1))..hit.step;
        let earlier = || self.origins.range(before.clone()).flat_map(|it| it.1);
        let mut now = self.origins.get(&hit.step).into_iter().flatten();
        let key = (hit.rank, hit.watchpoint.clone());
        let is_duplicate = if hit.received {
            now.any(|rank| *rank != hit.rank) || earlier().next().is_some()
        } else if hit.condition == "tensor_overflow" {
            hit.inherited && earlier().next().is_some()
        } else if hit.times > 1 && self.repeating.contains(&key) {
            true
        } else {
            // Weights and gradients follow another rank's into the next step.
            earlier().next().is_some() && earlier().all(|rank| *rank != hit.rank)
        };
        if is_duplicate {
            self.repeating.insert(key);
        } else {
            self.repeating.remove(&key);
            if !hit.received {
                self.origins.entry(hit.step).or_default().insert(hit.rank);
            }
        }
        is_duplicate
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hit(condition: &str, step: u64, rank: u32) -> Hit {
        Hit {
            condition: condition.into(),
            watchpoint: condition.into(),
            step,
            rank,
            ..Hit::default()
        }
    }

    fn shown(hits: &[Hit]) -> Vec<(u64, u32)> {
        let sorted = Duplicates::default().sort(hits.to_vec()).into_iter();
        sorted.filter(|it| !it.1).map(|(hit, _)| (hit.step, hit.rank)).collect()
    }

    #[test]
    fn a_hit_is_a_duplicate_only_if_its_origin_is_known() {
        let origin = hit("tensor_overflow", 10, 1);
        let received = Hit { received: true, ..hit("tensor_overflow", 10, 0) };
        let inherited = Hit { inherited: true, every: 5, ..hit("tensor_overflow", 15, 0) };
        let lasting = Hit { times: 10, ..hit("weight_overflow", 20, 0) };
        let duplicates = [received, inherited, hit("weight_overflow", 11, 0), lasting];
        assert_eq!(shown(&[&duplicates[..], std::slice::from_ref(&origin)].concat()), [(10, 1)]);
        for duplicate in duplicates {
            assert_eq!(shown(&[duplicate]).len(), 1);
        }
        let own = [origin, hit("weight_overflow", 11, 1), hit("tensor_overflow", 11, 0)];
        assert_eq!(shown(&own), [(10, 1), (11, 0), (11, 1)]);
    }
}
