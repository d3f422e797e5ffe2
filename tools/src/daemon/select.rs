//! Which processes a call means. There is no I/O here.

/// A process that can be traced.
#[derive(Debug, Clone, PartialEq)]
pub struct Candidate {
    /// Its pid, then its ancestors'. Never empty.
    pub lineage: Vec<u32>,
    pub user: u32,
    /// 0 if it has none.
    pub job_id: u64,
    pub kind: Kind,
}

/// In the order in which they get a share of the process limit.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// A rank of a job that calls `dyn_prof.init`.
    Rank(u32),
    Kineto,
    /// Known through Kineto, and known not to train.
    Launcher,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Selection {
    /// `None` is any job.
    pub job_id: Option<u64>,
    /// These and their descendants. None is all.
    pub pids: Vec<u32>,
}

impl Candidate {
    pub fn pid(&self) -> u32 {
        self.lineage[0]
    }

    fn is_rank(&self) -> bool {
        matches!(self.kind, Kind::Rank(_))
    }
}

impl Selection {
    /// The indices of the processes that it means, likeliest to be training first.
    pub fn among(&self, all: &[Candidate]) -> Vec<usize> {
        let is_meant = |it: &Candidate| {
            let by_pid =
                self.pids.is_empty() || self.pids.iter().any(|pid| it.lineage.contains(pid));
            by_pid && self.job_id.is_none_or(|job_id| job_id == it.job_id)
        };
        // Everything that imports torch polls: a rank itself, its launcher and its data loaders.
        let is_surplus = |it: &Candidate| {
            let ranks = || all.iter().filter(|rank| rank.is_rank() && rank.user == it.user);
            let is_rank_or_above = ranks().any(|rank| rank.lineage.contains(&it.pid()));
            let is_below = ranks().any(|rank| it.lineage.contains(&rank.pid()));
            it.kind == Kind::Launcher
                || is_rank_or_above
                || is_below && !self.pids.contains(&it.pid())
        };
        let mut chosen: Vec<_> = (0..all.len()).collect();
        chosen.retain(|&index| {
            is_meant(&all[index]) && (all[index].is_rank() || !is_surplus(&all[index]))
        });
        chosen.sort_by_key(|&index| (all[index].kind, all[index].lineage.len(), all[index].pid()));
        chosen
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(job_id: Option<u64>, pids: &[u32]) -> Vec<(u32, Kind)> {
        let process = |kind, job_id, lineage: &[u32]| Candidate {
            lineage: lineage.to_vec(),
            user: 1,
            job_id,
            kind,
        };
        let all = [
            process(Kind::Kineto, 7, &[10]),
            process(Kind::Kineto, 7, &[11, 10]),
            process(Kind::Kineto, 7, &[13, 11, 10]),
            process(Kind::Rank(1), 7, &[11, 10]),
            process(Kind::Rank(0), 7, &[12, 10]),
            process(Kind::Launcher, 0, &[20]),
            process(Kind::Kineto, 0, &[21, 22, 20]),
            process(Kind::Kineto, 0, &[22, 20]),
        ];
        let selection = Selection { job_id, pids: pids.to_vec() };
        selection.among(&all).into_iter().map(|it| (all[it].pid(), all[it].kind)).collect()
    }

    #[test]
    fn a_rank_is_traced_once_and_its_relatives_are_not() {
        let ranks = [(12, Kind::Rank(0)), (11, Kind::Rank(1))];
        assert_eq!(chosen(Some(7), &[]), ranks);
        assert_eq!(chosen(None, &[10]), ranks);
        assert_eq!(chosen(None, &[11]), ranks[1..]);
        assert_eq!(chosen(None, &[13]), [(13, Kind::Kineto)]);
    }

    #[test]
    fn job_0_is_no_wildcard_and_parents_go_before_their_workers() {
        assert_eq!(chosen(Some(0), &[]), [(22, Kind::Kineto), (21, Kind::Kineto)]);
        assert_eq!(chosen(Some(0), &[11]), []);
    }
}
