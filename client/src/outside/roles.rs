//! Which of a tree of Python processes are a job's ranks, and their numbers. Pure.

use std::collections::BTreeSet;

use serde::Serialize;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Rank,
    Launcher,
    /// A data loader's.
    Worker,
    /// Any other process that a rank or a launcher keeps.
    Helper,
}

/// The place that a process's environment gives it. Its children inherit that.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Declared {
    pub rank: Option<u32>,
    pub local_rank: Option<u32>,
}

/// What a process shows itself to be, by its main thread or its command line.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Sign {
    #[default]
    None,
    Worker,
    /// One of the servers of `multiprocessing`.
    Server,
    /// `torchrun`.
    Launcher,
    /// It waits in `torch.multiprocessing.spawn`.
    Spawner,
    /// It waits for a child to end.
    Waiter,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Facts {
    /// The index of its nearest Python ancestor, which is lower than its own.
    pub parent: Option<usize>,
    pub declared: Declared,
    pub sign: Sign,
}

pub fn assign(all: &[Facts]) -> Vec<Role> {
    let mut roles: Vec<Role> = Vec::new();
    for (index, it) in all.iter().enumerate() {
        let starter = starter(all, index);
        let is_kept = starter.is_some_and(|starter| match roles[starter] {
            Role::Launcher => false,
            Role::Rank => all[starter].declared == it.declared,
            Role::Worker | Role::Helper => true,
        });
        roles.push(match it.sign {
            Sign::Worker => Role::Worker,
            Sign::Server => Role::Helper,
            Sign::Launcher | Sign::Spawner => Role::Launcher,
            _ if is_kept => Role::Helper,
            _ if starts_ranks(all, index) => Role::Launcher,
            _ => Role::Rank,
        });
    }
    roles
}

/// The index of the process on whose behalf that one was started.
pub fn starter(all: &[Facts], index: usize) -> Option<usize> {
    let mut ancestors = std::iter::successors(all[index].parent, |&it| all[it].parent);
    ancestors.find(|&it| all[it].sign != Sign::Server)
}

fn starts_ranks(all: &[Facts], index: usize) -> bool {
    let own = all[index];
    let started = (0..all.len()).filter(|&it| starter(all, it) == Some(index)).map(|it| all[it]);
    let started =
        Vec::from_iter(started.filter(|it| !matches!(it.sign, Sign::Worker | Sign::Server)));
    let placed = started.iter().filter(|it| it.declared != own.declared);
    match placed.map(|it| it.declared.local_rank).min() {
        // Lightning's first rank starts the others.
        Some(first) => first != Some(1),
        None => {
            let is_waiting = own.sign == Sign::Waiter && own.declared == Declared::default();
            started.iter().any(|it| is_waiting || matches!(it.sign, Sign::Launcher | Sign::Spawner))
        }
    }
}

/// The numbers that the environments give `ranks`, unless those do not tell them apart.
pub fn numbers(ranks: &[Declared]) -> Option<Vec<u32>> {
    let distinct = |numbers: &Vec<u32>| BTreeSet::from_iter(numbers).len() == ranks.len();
    let global = ranks.iter().map(|it| it.rank).collect::<Option<Vec<_>>>();
    let local = || Some(ranks.iter().map(|it| it.local_rank.unwrap_or(0)).collect());
    global.filter(distinct).or_else(|| local().filter(distinct))
}

#[cfg(test)]
mod tests {
    use super::Role::{Helper, Launcher, Rank, Worker};
    use super::*;

    fn roles(tree: &[(Option<usize>, Option<u32>, Sign)]) -> Vec<Role> {
        let facts = tree.iter().map(|&(parent, local_rank, sign)| Facts {
            parent,
            declared: Declared { rank: None, local_rank },
            sign,
        });
        assign(&Vec::from_iter(facts))
    }

    #[test]
    fn a_process_that_places_every_rank_is_a_launcher_and_one_that_places_the_rest_is_a_rank() {
        let (root, rank) = ((None, None, Sign::None), |it| (Some(0), Some(it), Sign::None));
        assert_eq!(roles(&[root, rank(0), rank(1)]), [Launcher, Rank, Rank]);
        assert_eq!(roles(&[root, rank(1), rank(2)]), [Rank; 3]);
    }

    #[test]
    fn what_inherits_a_ranks_place_is_no_rank_and_what_a_spawner_starts_is() {
        let tree = |sign| {
            let (server, forked) =
                ((Some(0), Some(3), Sign::Server), (Some(1), Some(3), Sign::None));
            roles(&[(None, Some(3), sign), server, forked, (Some(2), Some(3), Sign::Worker)])
        };
        assert_eq!(tree(Sign::Waiter), [Rank, Helper, Helper, Worker]);
        assert_eq!(tree(Sign::Spawner), [Launcher, Helper, Rank, Worker]);
    }

    #[test]
    fn numbers_that_repeat_are_not_used() {
        let of = |rank, local_rank| Declared { rank, local_rank };
        assert_eq!(numbers(&[of(Some(9), Some(1)), of(Some(8), Some(0))]), Some(vec![9, 8]));
        assert_eq!(numbers(&[of(None, None), of(None, Some(1))]), Some(vec![0, 1]));
        assert_eq!(numbers(&[of(Some(2), None); 2]), None);
    }
}
