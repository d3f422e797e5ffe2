//! Each host's status in the store, and how old it is.
//!
//! Hosts' clocks need not agree, so a report carries the value of a counter that all heartbeats
//! advance, and each host remembers when it saw which value.

use std::collections::VecDeque;
use std::io;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::Store;
use super::feed::decode;
use crate::FORMAT;
use crate::status::{HostStatus, RankRecord};

const HEARTBEAT: Duration = Duration::from_secs(2);
/// After this long, a silent host is no longer worth showing.
const FORGOTTEN: Duration = Duration::from_secs(600);

/// The name, in `status/`, of what the host with `status_file` gathered.
pub fn other_hosts_file(status_file: &str) -> String {
    format!("{status_file}.others")
}

/// The job's other hosts, as one of them found them in the store.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct OtherHosts {
    /// See [`FORMAT`].
    pub format: u32,
    /// Each host's latest status, and for how many milliseconds it has been silent.
    pub hosts: Vec<(HostStatus, u64)>,
}

#[derive(Serialize, Deserialize)]
struct Report {
    tick: i64,
    status: HostStatus,
}

pub struct Roster {
    seat: u32,
    /// The ticks of this host's own reports, oldest first.
    ticks: VecDeque<(i64, Instant)>,
    reported: Option<(Vec<RankRecord>, u32)>,
}

impl Roster {
    pub fn new(seat: u32) -> Self {
        Self { seat, ticks: VecDeque::new(), reported: None }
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
        store.set(&format!("host/{}", self.seat), &serde_json::to_vec(&Report { tick, status })?)
    }

    pub fn gather(&self, store: &mut dyn Store, seats: u32) -> io::Result<OtherHosts> {
        /// Seats are never reused, and the live ones are the latest.
        const MOST: u32 = 16_384;
        let others = (seats.saturating_sub(MOST)..seats)
            .map(|before| before + 1)
            .filter(|&it| it != self.seat);
        let keys: Vec<_> = others.map(|seat| format!("host/{seat}")).collect();
        let reports =
            store.get(&keys)?.into_iter().flatten().filter_map(|it| decode::<Report>(&it));
        let now = Instant::now();
        let aged =
            reports.filter_map(|it| Some((it.status, self.age(it.tick, now)?.as_millis() as u64)));
        Ok(OtherHosts { format: FORMAT, hosts: aged.collect() })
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
