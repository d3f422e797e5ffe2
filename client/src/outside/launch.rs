//! The rest of a job on this host, from any one of its processes.

use std::collections::BTreeSet;

use dyn_prof_os::procfs::{self, Tree};

use super::roles::{Role, Sign};
use super::survey::{self, Survey};
use crate::failure::{Failure, Result};

/// The ranks of one launch agree on all of these, and those of another differ in some.
const LAUNCH: [&str; 6] = [
    "MASTER_ADDR",
    "MASTER_PORT",
    "TORCHELASTIC_RUN_ID",
    "SLURM_JOB_ID",
    "SLURM_STEP_ID",
    "PMIX_NAMESPACE",
];

/// The job that `pid` launched, or is a rank of.
pub fn job_of(pid: u32) -> Result<Survey> {
    let own = Survey::under(pid)?;
    let ranks = own.ranks();
    if ranks.is_empty() {
        return Err(Failure::bad_input(format!(
            "process {pid} is no rank, and has started none; give the id of a rank or its launcher"
        )));
    }
    let launches = BTreeSet::from_iter(ranks.iter().filter_map(|it| launch(it.1.pid)));
    if ranks.iter().all(|it| it.1.pid != pid) && launches.len() > 1 {
        return Err(Failure::bad_input(format!(
            "process {pid} has started {} jobs; give the id of one's rank or launcher",
            launches.len()
        )));
    }

    let (tree, rank) = (Tree::read(), ranks[0].1.pid);
    let is_peer = |it: u32| {
        survey::declared(it) != Default::default()
            && launch(it).is_some_and(|it| launches.contains(&it))
            && super::shares_files(it, rank)
            && procfs::mapped_file(it, "/libtorch_cpu.so").is_some()
    };
    let mut roots = BTreeSet::from_iter(tree.all().map(|it| it.0).filter(|&it| is_peer(it)));
    roots.insert(pid);
    roots.extend(starter(rank, &roots));
    let roots = Vec::from_iter(tree.all().map(|it| it.0).filter(|it| roots.contains(it)));
    let whole = Survey::of(&tree, &roots);
    let is_helper = whole.processes.iter().any(|it| it.pid == rank && it.role != Role::Rank);
    if is_helper {
        return Err(Failure::bad_input(format!(
            "process {rank} only works for a rank; give the id of that rank or its launcher"
        )));
    }
    Ok(whole)
}

fn launch(pid: u32) -> Option<[Option<String>; 6]> {
    Some(LAUNCH.map(|name| procfs::variable(pid, name))).filter(|it| it.iter().any(Option::is_some))
}

/// What started `rank`, if that leads to ranks whose environments do not.
fn starter(rank: u32, known: &BTreeSet<u32>) -> Option<u32> {
    let ancestors = procfs::lineage(rank).into_iter().skip(1).map_while(survey::read);
    let (pid, sign) =
        ancestors.map(|it| (it.pid, survey::sign(&it))).find(|it| it.1 != Sign::Server)?;
    let first = known.iter().filter_map(|&it| survey::declared(it).local_rank).min();
    // Lightning's first rank starts the others.
    (sign == Sign::Spawner || first == Some(1) && sign != Sign::Launcher).then_some(pid)
}
