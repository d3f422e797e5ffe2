//! What a job's status says about pausing it. There is no I/O here.

use dyn_prof_protocol::status::{JobStatus, NO_STORE, RankStatus};

use crate::words;

/// Ranks that are further apart than this many steps and milliseconds do not wait for each other.
const MAX_LAG: (u64, f64) = (64, 10_000.0);

/// Says which ranks cannot be asked at all, or could not obey.
pub fn check_presence(job: &JobStatus) -> Result<(), String> {
    let records = job.ranks.iter().map(|it| &it.record);
    let starting = Vec::from_iter(records.filter(|it| it.is_provisional).map(|it| it.rank));
    match job.absent_ranks() {
        _ if job.ranks.is_empty() => Err("it has ended".to_owned()),
        _ if !starting.is_empty() => Err(format!(
            "the first step has not begun on {}; ask again once it has. Until then, \
             `dyn-prof stacks` shows where the job is, and its launcher or `kill` ends it",
            words::ranks(starting)
        )),
        absent if absent.is_empty() => Ok(()),
        absent if job.is_cut_off => {
            Err(format!("no sign of {}, as {NO_STORE}", words::ranks(absent)))
        }
        absent => Err(format!(
            "no sign of {}; every rank must be alive and have called dyn_prof.init, and on \
             another host must share this directory or the job's store and DYN_PROF_SECRET",
            words::ranks(absent)
        )),
    }
}

/// Whether `rank` is paused, or on its way to a pause or its exit.
pub fn is_stopping(rank: &RankStatus) -> bool {
    rank.pause().is_some() || rank.record.pause_state.is_bound
}

fn is_at_boundary(rank: &RankStatus) -> bool {
    rank.pause().is_some_and(|pause| pause.module.is_none())
}

/// The step before which every rank of the job is held, if there is one.
pub fn common_boundary(job: &JobStatus) -> Option<u64> {
    let step = job.ranks.first()?.step;
    let are_aligned = job.ranks.iter().all(|rank| is_at_boundary(rank) && rank.step == step);
    (are_aligned && job.absent_ranks().is_empty()).then_some(step)
}

/// The step whose update would apply what a hit has found, if that has paused a job in mid-step.
pub fn damaged_step(job: &JobStatus) -> Option<u64> {
    let hit = job.ranks.iter().filter(|rank| rank.pause().is_some_and(|pause| pause.is_after_hit));
    hit.map(|rank| rank.step).min().filter(|_| common_boundary(job).is_none())
}

/// What becomes of the step under way if `job` is ended now.
pub fn describe_exit(job: &JobStatus) -> String {
    match (damaged_step(job), common_boundary(job)) {
        (Some(step), _) => format!("the optimizer's update is skipped from step {step} on"),
        (None, Some(step)) => format!("step {step} is not begun"),
        (None, None) => "the step under way is finished, with its update".to_owned(),
    }
}

/// The first boundary that all can still reach, if some are held before it and may be waited for.
pub fn catch_up_boundary(ranks: &[RankStatus]) -> Option<u64> {
    let next_boundary = |it: &RankStatus| it.step.saturating_add((!is_at_boundary(it)).into());
    let boundary = ranks.iter().map(next_boundary).max()?;
    let last = ranks.iter().filter(|rank| is_at_boundary(rank)).min_by_key(|rank| rank.step)?;
    let behind = boundary - last.step;
    let is_apart =
        behind > MAX_LAG.0 && last.step_ms.is_some_and(|ms| ms * behind as f64 > MAX_LAG.1);
    (behind > 0 && !is_apart).then_some(boundary)
}

#[cfg(test)]
mod tests {
    use dyn_prof_protocol::pause::Pause;

    use super::*;

    /// Each rank is a step, and whether it is held before that.
    fn job(ranks: &[(u64, bool)]) -> JobStatus {
        let rank = |(rank, &(step, is_held)): (u32, &(u64, bool))| {
            let mut status = RankStatus { step, step_ms: Some(100.0), ..RankStatus::default() };
            (status.record.rank, status.record.world_size) = (rank, Some(2));
            status.record.pause_state.pause = is_held.then(Pause::default);
            status
        };
        JobStatus { ranks: (0..).zip(ranks).map(rank).collect(), ..JobStatus::default() }
    }

    #[test]
    fn one_rank_that_is_still_starting_is_a_reason_to_refuse() {
        let mut job = job(&[(0, false), (0, false)]);
        assert_eq!(check_presence(&job), Ok(()));
        job.ranks[1].record.is_provisional = true;
        assert!(check_presence(&job).unwrap_err().contains("has not begun on rank 1;"));
    }

    #[test]
    fn only_a_whole_job_at_one_boundary_has_nobody_in_a_collective() {
        assert_eq!(common_boundary(&job(&[(7, true), (7, true)])), Some(7));
        assert_eq!(common_boundary(&job(&[(7, true), (7, false)])), None);
        assert_eq!(common_boundary(&job(&[(7, true), (8, true)])), None);
        assert_eq!(common_boundary(&job(&[(7, true)])), None);
    }

    #[test]
    fn only_a_hit_with_a_step_under_way_has_an_update_discarded() {
        let after_hit = |ranks| {
            let mut job = job(ranks);
            job.ranks[0].record.pause_state.pause.as_mut().unwrap().is_after_hit = true;
            damaged_step(&job)
        };
        assert_eq!(after_hit(&[(7, true), (7, false)]), Some(7));
        assert_eq!(after_hit(&[(7, true), (7, true)]), None);
        assert_eq!(damaged_step(&job(&[(7, true), (7, false)])), None);
    }

    #[test]
    fn held_ranks_catch_up_with_one_that_has_passed_their_boundary() {
        let boundary = |ranks| catch_up_boundary(&job(ranks).ranks);
        assert_eq!(boundary(&[(7, true), (7, false)]), Some(8));
        assert_eq!(boundary(&[(7, true), (9, true)]), Some(9));
        assert_eq!(boundary(&[(7, true), (7, true)]), None);
        assert_eq!(boundary(&[(7, true), (5, false)]), None, "the other is still on its way");
        assert_eq!(boundary(&[(7, true), (700, true)]), None, "they are separate runs");
    }
}
