//! Each host's status in the store, and how old it is.
//!
//! Hosts' clocks need not agree, so a report carries the value of a counter that all heartbeats
//! advance, and each host remembers when it saw which value.

use std::collections::VecDeque;
use std::io;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::Store;
use super::challenges::Challenges;
use super::feed::decode;
use super::seal::{Opened, Sealed};
use crate::client::STALE_AFTER;
use crate::status::{HostStatus, RankRecord};
use crate::{FORMAT, host};

const HEARTBEAT: Duration = Duration::from_secs(2);
/// After this long, a silent host is no longer worth showing.
const FORGOTTEN: Duration = Duration::from_secs(600);

/// The name, in `status/`, of what the host with `status_file` gathered.
pub fn other_hosts_file(status_file: &str) -> String {
    format!("{status_file}.others")
}

/// The job's other hosts, as one of them found them in the store.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct OtherHosts {
    /// See [`FORMAT`].
    pub format: u32,
    /// Each host's latest status, and for how many milliseconds it has been silent.
    pub hosts: Vec<(HostStatus, u64)>,
    /// Whether these hosts share a secret, so that the store carries any command to them.
    pub is_sealed: bool,
    /// What the live hosts whose secret differs say of themselves. Nothing vouches for it.
    pub strangers: Vec<HostStatus>,
}

#[derive(Serialize, Deserialize)]
struct Report {
    tick: i64,
    status: HostStatus,
    #[serde(default)]
    challenge: u64,
}

pub struct Roster {
    seat: u32,
    /// The ticks of this host's own reports, oldest first.
    ticks: VecDeque<(i64, Instant)>,
    reported: Option<(Vec<RankRecord>, u32)>,
    pub challenges: Challenges,
}

impl Roster {
    pub fn new(seat: u32) -> Self {
        Self { seat, ticks: VecDeque::new(), reported: None, challenges: Challenges::default() }
    }

    /// Whether the ranks have changed, a newcomer needs a sign of life, or it is simply time.
    pub fn is_due(&self, records: &[RankRecord], seats: u32) -> bool {
        self.reported.as_ref().is_none_or(|it| it.0 != records || it.1 != seats)
            || self.ticks.back().is_none_or(|(_, at)| at.elapsed() >= HEARTBEAT)
    }

    pub fn report(
        &mut self,
        store: &mut dyn Store,
        status: HostStatus,
        seats: u32,
    ) -> io::Result<()> {
        let tick = store.add("clock", 1)?;
        while self.ticks.front().is_some_and(|(_, at)| at.elapsed() > FORGOTTEN) {
            self.ticks.pop_front();
        }
        self.ticks.push_back((tick, Instant::now()));
        self.reported =
            Some((status.ranks.iter().map(|rank| rank.record.clone()).collect(), seats));
        let challenge = self.challenges.publish(host::unique(), Instant::now());
        let report = Report { tick, status, challenge };
        store.set(&format!("host/{}", self.seat), &serde_json::to_vec(&report)?)
    }

    pub fn gather(&self, store: &mut Sealed, seats: u32) -> io::Result<OtherHosts> {
        let is_sealed = store.has_secret();
        let mut others = OtherHosts { format: FORMAT, is_sealed, ..OtherHosts::default() };
        let values = store.open_all(&self.keys_of_others(seats))?;
        let now = Instant::now();
        let aged = |value: &[u8]| {
            decode(value).and_then(|it: Report| Some((it.status, self.age(it.tick, now)?)))
        };
        for value in values.into_iter().flatten() {
            match value {
                Opened::Ours(value) => {
                    others.hosts.extend(aged(&value).map(|(it, age)| (it, age.as_millis() as u64)));
                }
                Opened::Foreign(value) => {
                    others
                        .strangers
                        .extend(aged(&value).filter(|it| it.1 < STALE_AFTER).map(|it| it.0));
                }
            }
        }
        Ok(others)
    }

    /// What a command must quote for the other hosts to accept it.
    pub fn others_challenges(&self, store: &mut dyn Store, seats: u32) -> io::Result<Vec<u64>> {
        let values = store.get(&self.keys_of_others(seats))?.into_iter().flatten();
        Ok(values.filter_map(|it| decode::<Report>(&it)).map(|it| it.challenge).collect())
    }

    fn keys_of_others(&self, seats: u32) -> Vec<String> {
        /// Seats are never reused, and the live ones are the latest.
        const MOST: u32 = 16_384;
        let all = (seats.saturating_sub(MOST)..seats).map(|before| before + 1);
        all.filter(|&seat| seat != self.seat).map(|seat| format!("host/{seat}")).collect()
    }

    /// The most that a report can have aged, or `None` if it is from before this host's time.
    fn age(&self, tick: i64, now: Instant) -> Option<Duration> {
        let earlier = self.ticks.partition_point(|(own, _)| *own <= tick);
        Some(now - self.ticks.get(earlier.checked_sub(1)?)?.1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_report_is_as_old_as_our_last_tick_before_it() {
        let (start, second) = (Instant::now(), Duration::from_secs(1));
        let ticks = [(10, start), (20, start + second * 2), (30, start + second * 4)].into();
        let roster = Roster { ticks, ..Roster::new(1) };
        let ages = [9, 15, 29, 99].map(|tick| roster.age(tick, start + second * 5));
        assert_eq!(ages, [None, Some(second * 5), Some(second * 3), Some(second)]);
    }
}
