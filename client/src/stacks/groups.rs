//! Equal stacks put together, and the judgement of which ranks stand out.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use dyn_prof_analysis::explain::{Seen, blockage};
use dyn_prof_analysis::words;
use dyn_prof_protocol::stacks::{RankStacks, Stack};
use serde::Serialize;

/// A rank that has been in its step for this long may be stuck.
const STILL_MS: f64 = 1000.0;

/// The threads that are in one place.
#[derive(Debug, Serialize)]
pub struct Group<'a> {
    pub ranks: BTreeSet<u32>,
    pub threads: usize,
    #[serde(flatten)]
    pub stack: &'a Stack,
}

/// The ranks that the others wait for, or else whose main threads are not where most are.
#[derive(Debug, PartialEq)]
pub struct Odd {
    pub ranks: BTreeSet<u32>,
    /// Why, as a sentence. Ranks may wait for each other with none at fault.
    pub why: String,
}

impl fmt::Display for Odd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.ranks.is_empty() {
            write!(f, "odd one out: {}; ", words::ranks(self.ranks.iter().copied()))?;
        }
        f.write_str(&self.why)
    }
}

/// The threads of `ranks` by stack: main threads first, and among those the odd and the rare.
/// `ended` are the ranks that are known to be gone.
pub fn group<'a>(
    ranks: impl IntoIterator<Item = &'a RankStacks>,
    ended: &BTreeSet<u32>,
) -> (Vec<Group<'a>>, Option<Odd>) {
    let ranks = Vec::from_iter(ranks);
    let mut members: BTreeMap<&Stack, Vec<u32>> = BTreeMap::new();
    for rank in &ranks {
        for thread in &rank.threads {
            members.entry(&thread.stack).or_default().push(rank.rank);
        }
    }
    let mut groups: Vec<_> = members
        .into_iter()
        .map(|(stack, all)| Group { threads: all.len(), ranks: all.into_iter().collect(), stack })
        .collect();
    let odd = waited_for(&ranks, ended).or_else(|| unlike_most(&groups));
    groups.sort_by_key(|group| {
        let is_usual = odd.as_ref().is_none_or(|odd| !group.ranks.is_subset(&odd.ranks));
        (!group.stack.main, is_usual, group.ranks.len(), group.ranks.first().copied())
    });
    (groups, odd)
}

fn waited_for(ranks: &[&RankStacks], ended: &BTreeSet<u32>) -> Option<Odd> {
    let stopped = ranks.iter().flat_map(|it| &it.stopped_ranks);
    let absent = BTreeSet::from_iter(stopped.chain(ended).copied());
    let is_still = ranks.iter().any(|it| it.in_step_ms >= STILL_MS) || !absent.is_empty();
    let seen = ranks.iter().filter_map(|it| {
        let (ident, state) = it.stepping;
        let stepping = it.threads.iter().find(|it| it.ident == ident);
        // A stack that could not be read is not known to be late.
        let thread = stepping.or(it.threads.first()).filter(|it| !it.stack.frames.is_empty())?;
        Some(Seen {
            rank: it.rank,
            state,
            frames: &thread.stack.frames,
            // In a job that moves, the counts of collectives are of another moment than the stacks.
            groups: if is_still { &it.process_groups } else { &[] },
        })
    });
    let blockage =
        blockage(&Vec::from_iter(seen), &absent).filter(|_| ranks.len() + absent.len() > 1)?;
    // A job that steps has a rank behind the others at most moments.
    let why = match is_still {
        true => blockage.sentence(&words::some_ranks(blockage.ranks.iter().copied())),
        false if blockage.ranks.is_empty() => return None,
        false => "at this moment, the others are in a collective".to_owned(),
    };
    Some(Odd { ranks: blockage.ranks, why })
}

fn unlike_most(groups: &[Group]) -> Option<Odd> {
    let mains = || groups.iter().filter(|it| it.stack.main && !it.stack.frames.is_empty());
    let processes: usize = mains().map(|it| it.threads).sum();
    let most = mains().find(|it| it.threads * 2 > processes)?;
    let ranks = BTreeSet::from_iter(
        mains().filter(|it| it.stack != most.stack).flat_map(|it| it.ranks.iter().copied()),
    );
    (!ranks.is_empty()).then(|| Odd { ranks, why: "the others are all in one place".to_owned() })
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    const COLLECTIVES: &str = "/torch/distributed/distributed_c10d.py";

    /// Ranks whose main threads are in `files`, and which each have two more in `pool.py`.
    fn ranks(files: &[&str]) -> Vec<RankStacks> {
        let thread = |main: bool, file: &str| {
            let frames = json!([{"function": "f", "file": file, "line": 1}]);
            json!({"ident": 1, "main": main, "partial": false, "frames": frames})
        };
        let rank = |(rank, file): (usize, &&str)| {
            let threads = [thread(true, file), thread(false, "pool.py"), thread(false, "pool.py")];
            from_value(json!({
                "format": 1, "id": "20260314-091500-123-5f3a9c1e", "rank": rank, "host": "n1",
                "pid": 1, "token": rank, "step": 1, "in_step_ms": 1.0, "threads": threads,
            }))
        };
        files.iter().enumerate().map(|it| rank(it).unwrap()).collect()
    }

    fn odd(files: &[&str]) -> Vec<u32> {
        group(&ranks(files), &BTreeSet::new()).1.into_iter().flat_map(|it| it.ranks).collect()
    }

    #[test]
    fn the_odd_main_thread_comes_first_and_other_threads_last() {
        let ranks = ranks(&["a.py", "a.py", "z.py", "a.py"]);
        let groups = group(&ranks, &BTreeSet::new())
            .0
            .into_iter()
            .map(|it| (Vec::from_iter(it.ranks), it.threads));
        assert_eq!(
            Vec::from_iter(groups),
            [(vec![2], 1), (vec![0, 1, 3], 3), (vec![0, 1, 2, 3], 8)]
        );
    }

    #[test]
    fn a_count_of_collectives_tells_only_once_the_job_stands_still() {
        let mut ranks = ranks(&["a.py", "a.py"]);
        for (rank, issued) in ranks.iter_mut().zip([8, 7]) {
            let group =
                json!([{"name": "0", "members": [[0, 2, 1]], "issued": issued, "pending": []}]);
            rank.process_groups = from_value(group).unwrap();
        }
        assert_eq!(group(&ranks, &BTreeSet::new()).1, None);
        ranks[0].in_step_ms = STILL_MS;
        assert_eq!(group(&ranks, &BTreeSet::new()).1.unwrap().ranks, [1].into());
    }

    #[test]
    fn a_rank_is_odd_against_a_collective_or_a_majority_and_never_by_a_guess() {
        assert_eq!(odd(&[COLLECTIVES, "a.py"]), [1]);
        assert_eq!(odd(&["a.py", "b.py", "a.py"]), [1]);
        assert_eq!(odd(&[COLLECTIVES, "a.py", "a.py"]), [1, 2]);
        for files in [&["a.py", "b.py"][..], &[COLLECTIVES; 2], &["a.py"], &[]] {
            assert_eq!(odd(files), [0; 0]);
        }
    }
}
