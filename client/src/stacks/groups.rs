//! Equal stacks put together, and the judgement of which ranks stand out.

use std::collections::{BTreeMap, BTreeSet};

use dyn_prof_protocol::stacks::{RankStacks, Stack};
use serde::Serialize;

/// Where torch's collectives are.
const COLLECTIVES: &str = "torch/distributed/distributed_c10d.py";

/// The threads that are in one place.
#[derive(Debug, Serialize)]
pub struct Group<'a> {
    pub ranks: BTreeSet<u32>,
    pub threads: usize,
    #[serde(flatten)]
    pub stack: &'a Stack,
}

/// The ranks whose main threads are not where the others' are.
#[derive(Debug, PartialEq)]
pub struct Odd {
    pub ranks: BTreeSet<u32>,
    /// Whether the others are in a collective. If not, they are a majority with one stack.
    pub keeps_others_waiting: bool,
}

/// The threads of `ranks` by stack: main threads first, and among those the odd and the rare.
pub fn group<'a>(ranks: impl IntoIterator<Item = &'a RankStacks>) -> (Vec<Group<'a>>, Option<Odd>) {
    let mut members: BTreeMap<&Stack, Vec<u32>> = BTreeMap::new();
    for rank in ranks {
        for thread in &rank.threads {
            members.entry(&thread.stack).or_default().push(rank.rank);
        }
    }
    let mut groups: Vec<_> = members
        .into_iter()
        .map(|(stack, all)| Group { threads: all.len(), ranks: all.into_iter().collect(), stack })
        .collect();
    let odd = find_odd(&groups);
    groups.sort_by_key(|group| {
        let is_usual = odd.as_ref().is_none_or(|odd| !group.ranks.is_subset(&odd.ranks));
        (!group.stack.main, is_usual, group.ranks.len(), group.ranks.first().copied())
    });
    (groups, odd)
}

fn find_odd(groups: &[Group]) -> Option<Odd> {
    // A stack that could not be read is not known to differ.
    let mains = || groups.iter().filter(|it| it.stack.main && !it.stack.frames.is_empty());
    let others_than = |is_usual: &dyn Fn(&Group) -> bool| {
        let odd = mains().filter(|it| !is_usual(it)).flat_map(|it| it.ranks.iter().copied());
        Some(BTreeSet::from_iter(odd)).filter(|odd| !odd.is_empty() && mains().any(is_usual))
    };
    let is_waiting = |it: &Group| it.stack.frames.iter().any(|at| at.file.ends_with(COLLECTIVES));
    let processes: usize = mains().map(|it| it.threads).sum();
    let is_majority = |it: &Group| it.threads * 2 > processes;
    // A lone rank in a collective that the majority is not in is itself the odd one.
    let waiting: usize = mains().filter(|it| is_waiting(it)).map(|it| it.threads).sum();
    match others_than(&is_waiting).filter(|_| waiting * 2 >= processes) {
        Some(ranks) => Some(Odd { ranks, keeps_others_waiting: true }),
        None => others_than(&is_majority).map(|ranks| Odd { ranks, keeps_others_waiting: false }),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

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

    fn odd(files: &[&str]) -> Option<(Vec<u32>, bool)> {
        group(&ranks(files)).1.map(|odd| (Vec::from_iter(odd.ranks), odd.keeps_others_waiting))
    }

    #[test]
    fn the_odd_main_thread_comes_first_and_other_threads_last() {
        let ranks = ranks(&["a.py", "a.py", "z.py", "a.py"]);
        let groups = group(&ranks).0.into_iter().map(|it| (Vec::from_iter(it.ranks), it.threads));
        assert_eq!(
            Vec::from_iter(groups),
            [(vec![2], 1), (vec![0, 1, 3], 3), (vec![0, 1, 2, 3], 8)]
        );
    }

    #[test]
    fn a_rank_is_odd_against_a_collective_or_a_majority_and_never_by_a_guess() {
        assert_eq!(odd(&[COLLECTIVES, "a.py"]), Some((vec![1], true)));
        assert_eq!(odd(&["a.py", "b.py", "a.py"]), Some((vec![1], false)));
        assert_eq!(odd(&[COLLECTIVES, "a.py", "a.py"]), Some((vec![0], false)));
        for files in [&["a.py", "b.py"][..], &[COLLECTIVES; 2], &["a.py"], &[]] {
            assert_eq!(odd(files), None);
        }
    }
}
