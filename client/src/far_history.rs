//! Fetches the history of a live job's hosts that do not share its directory, through its store.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use dyn_prof_analysis::history::History;
use dyn_prof_analysis::words::by_ranks;
use dyn_prof_monitor::control::ControlDir;
use dyn_prof_monitor::replies::{Collector, ReplyStore};
use dyn_prof_monitor::snapshot::Snapshot;
use dyn_prof_protocol::id::Token;
use dyn_prof_protocol::message::{Command, Message};
use dyn_prof_protocol::query::{HostHistory, Query, Reply};
use dyn_prof_protocol::status::{HostStatus, NO_STORE};

use crate::ask::Question;

/// With room for the longest interval between polls, and for a host to read all its files.
const TIMEOUT: Duration = Duration::from_secs(15);
const POLL: Duration = Duration::from_millis(20);

#[derive(Default)]
pub struct Fetched {
    /// Each with the name of its host.
    pub histories: Vec<(String, History)>,
    pub unseen: Vec<String>,
}

/// Asks the hosts that have none of the processes `covered`, and adds theirs to those.
pub fn fetch(control: &ControlDir, covered: &mut HashSet<Token>) -> Fetched {
    let (job, mut fetched) = (Snapshot::take_all(control), Fetched::default());
    let command = Command::Query(Query::History { is_trusted: true });
    let mut lacking = out_of_reach(&job, &command, covered);

    let is_new = |host: &&HostStatus| host.ranks.iter().all(|it| !covered.contains(&it.token));
    let hosts = Vec::from_iter(job.far_hosts().filter(is_new));
    covered.extend(hosts.iter().flat_map(|host| &host.ranks).map(|it| it.token));
    for (HostStatus { host, ranks, .. }, answer) in hosts.iter().zip(ask(&job, command, &hosts)) {
        match answer {
            Ok(HostHistory { history, faults }) => {
                fetched.unseen.extend(faults.iter().map(|fault| format!("on {host}, {fault}")));
                fetched.histories.push((host.clone(), history));
            }
            Err(why) => lacking.extend(ranks.iter().map(|it| (it.record.rank, lack(host, &why)))),
        }
    }
    fetched.unseen.extend(by_ranks(lacking.iter().map(|(rank, text)| (*rank, &**text))));
    fetched
}

fn lack(host: &str, why: &str) -> String {
    format!("no history came from {host}: {why}; ask there, or give a copy of its directory too")
}

/// The ranks that cannot even be asked, each with the reason and its remedy.
fn out_of_reach(job: &Snapshot, command: &Command, covered: &HashSet<Token>) -> Vec<(u32, String)> {
    let mut lacking = Vec::new();
    for host in job.far_stale() {
        let why = match job.outage() {
            Some(outage) => outage.to_owned(),
            None => format!("it has been silent for {} s", host.silent_s),
        };
        lacking.extend(host.ranks.iter().map(|&rank| (rank, lack(&host.host, &why))));
    }
    let status = job.status();
    if status.is_cut_off {
        let unknown = status.absent_ranks().into_iter();
        let unknown = unknown.filter(|rank| job.stale().iter().all(|it| !it.ranks.contains(rank)));
        lacking.extend(unknown.map(|rank| (rank, lack("their host", NO_STORE))));
    } else {
        let barred = job.out_of_reach(command).into_iter();
        let barred = barred.filter(|(rank, _)| !covered.contains(&rank.token));
        lacking.extend(barred.map(|(rank, why)| (rank.record.rank, format!("its host {why}"))));
    }
    lacking
}

/// The answer of each of `hosts`, or why it gave none.
fn ask(
    job: &Snapshot,
    command: Command,
    hosts: &[&HostStatus],
) -> Vec<Result<HostHistory, String>> {
    let all_fail = |why: &str| hosts.iter().map(|_| Err(why.to_owned())).collect();
    if hosts.is_empty() || job.outage().is_some() {
        return all_fail(job.outage().unwrap_or_default());
    }
    // One process stands for each host, though another may answer for it.
    let audience = hosts.iter().filter_map(|host| Some(host.ranks.first()?.token)).collect();
    let message = Message { audience: Some(audience), ..Message::new(command) };
    let mut collector = Collector::new(ReplyStore::Replies, message.id.clone());
    let sent = match job.send(message) {
        Ok(sent) => sent,
        Err(error) => return all_fail(&format!("cannot send to {}: {error}", job.dir().display())),
    };
    let mut answers = Vec::from_iter(hosts.iter().map(|_| None));
    let started = Instant::now();
    while answers.iter().any(Option::is_none) && started.elapsed() < TIMEOUT {
        std::thread::sleep(POLL);
        for (label, reply) in collector.collect::<Reply>(job.control()) {
            let is_its = |host: &&HostStatus| host.ranks.iter().any(|it| it.token == label.token);
            if let Some(index) = hosts.iter().position(is_its) {
                answers[index] = Some(Query::read(reply));
            }
        }
    }
    sent.withdraw();
    let silence = || Err(format!("it did not answer in {} s", TIMEOUT.as_secs()));
    answers.into_iter().map(|answer| answer.unwrap_or_else(silence)).collect()
}
