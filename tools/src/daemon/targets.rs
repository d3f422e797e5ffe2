//! The processes that one caller reaches, of both kinds, and the way of a request to each.

use std::collections::{BTreeMap, BTreeSet};

use dyn_prof_client::rpc::{HostReport, KinetoStatus};
use dyn_prof_os::procfs;
use dyn_prof_protocol::id::{Id, Token};

use super::caller::Caller;
use super::dyno::{Dispatch, TraceRequest, printed_path};
use super::jobs::Job;
use super::kineto::Process;
use super::select::{Candidate, Kind, Selection};
use super::{Daemon, log};

pub struct Targets<'a> {
    daemon: &'a Daemon,
    caller: Caller,
    pub jobs: Vec<Job>,
    candidates: Vec<Candidate>,
    /// One for each candidate.
    routes: Vec<Route>,
}

enum Route {
    /// The index of a job, and one of its processes.
    Inbox(usize, Token),
    Kineto(Process),
}

impl<'a> Targets<'a> {
    pub fn take(daemon: &'a Daemon, caller: Caller) -> Self {
        let jobs = daemon.finder.jobs(caller);
        let ranks = jobs.iter().enumerate().flat_map(|(index, job)| {
            job.snapshot.ranks_here().map(move |rank| {
                let (record, user) = (&rank.record, job.user);
                // Where its segment is out of sight, its pid is likely to mean nothing here.
                let is_local = job.snapshot.is_local(rank.token);
                let lineage = if is_local { procfs::lineage(record.pid) } else { vec![record.pid] };
                let (job_id, kind) = (record.job_id.unwrap_or(0), Kind::Rank(record.rank));
                (Candidate { lineage, user, job_id, kind }, Route::Inbox(index, rank.token))
            })
        });
        let polling = daemon.kineto.iter().flat_map(|kineto| kineto.processes(caller));
        let polling = polling.map(|process| (process.candidate(), Route::Kineto(process)));
        let (candidates, routes) = ranks.chain(polling).unzip();
        Self { daemon, caller, jobs, candidates, routes }
    }

    pub fn report(&self) -> HostReport {
        let status = |index: usize| {
            let Route::Kineto(process) = &self.routes[index] else { return None };
            let it = &self.candidates[index];
            Some(KinetoStatus { pid: it.pid(), job_id: it.job_id, status: process.state })
        };
        let kineto = Selection::default().among(&self.candidates).into_iter().filter_map(status);
        HostReport { jobs: self.jobs.iter().map(Job::status).collect(), kineto: kineto.collect() }
    }

    /// Passes `wanted` to the processes that it selects, up to its limit.
    pub fn dispatch(&self, id: &Id, wanted: &TraceRequest) -> Dispatch {
        let mut dispatch =
            Dispatch { warnings: wanted.spec.warnings.clone(), ..Dispatch::default() };
        let mut by_job: BTreeMap<usize, Vec<(Token, u32)>> = BTreeMap::new();
        let (mut room, mut left_out) = (wanted.process_limit, Vec::new());
        for index in wanted.selection.among(&self.candidates) {
            let (pid, route) = (self.candidates[index].pid(), &self.routes[index]);
            let rank = match (self.candidates[index].kind, route) {
                (Kind::Rank(rank), _) => rank,
                (_, Route::Kineto(process)) => process.rank(),
                _ => continue,
            };
            if !wanted.spec.request.selects(rank) {
                continue;
            }
            dispatch.matched.push(pid);
            match route {
                Route::Kineto(process) if process.has_request => {
                    dispatch.busy += 1;
                    dispatch
                        .faults
                        .push(format!("pid {pid} is busy with an earlier request; wait for it"));
                    continue;
                }
                _ if room == 0 => left_out.push(pid),
                Route::Inbox(job, token) => by_job.entry(*job).or_default().push((*token, pid)),
                Route::Kineto(process) => {
                    note(&mut dispatch, &[pid], process.ask(self.daemon, id, wanted))
                }
            }
            room = room.saturating_sub(1);
        }
        for (job, ranks) in by_job {
            let mut spec = wanted.spec.clone();
            if let Some(file) = &wanted.log_file {
                spec.trace_paths =
                    ranks.iter().map(|&(token, pid)| (token, printed_path(file, pid))).collect();
            }
            let (tokens, pids): (_, Vec<_>) = ranks.into_iter().unzip();
            note(&mut dispatch, &pids, self.jobs[job].ask(self.daemon, id, spec, Some(tokens)));
        }

        if !left_out.is_empty() {
            dispatch.faults.push(format!("pids {left_out:?} get no trace; raise --process-limit"));
        }
        if dispatch.matched.is_empty() {
            dispatch.faults.push(self.why_none_matched());
        }
        if !dispatch.triggered.is_empty() {
            log(format!("capture {id}: {} asked for pids {:?}", self.caller, dispatch.triggered));
        }
        dispatch
    }

    fn why_none_matched(&self) -> String {
        const HOW: &str =
            "a process must call dyn_prof.init, or have run for 5 s with KINETO_USE_DAEMON=1";
        let known: BTreeSet<_> = self.candidates.iter().map(|it| (it.job_id, it.pid())).collect();
        let known: Vec<_> =
            known.iter().take(16).map(|(job, pid)| format!("pid {pid} of job {job}")).collect();
        match known[..] {
            [] => format!("no process matched; {HOW}"),
            _ => format!("no process matched; {HOW}, as these do: {}", known.join(", ")),
        }
    }
}

fn note(dispatch: &mut Dispatch, pids: &[u32], sent: Result<(), String>) {
    match sent {
        Ok(()) => dispatch.triggered.extend(pids),
        Err(error) => dispatch.faults.push(format!("pids {pids:?}: {error}")),
    }
}
