//! Each host's status in the store, and how old it is.
//!
//! Hosts' clocks need not agree, so a report carries the value of a counter that all heartbeats
//! advance, and each host remembers when it saw which value. That bounds a report's age.

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use dyn_prof_os::host;
use dyn_prof_protocol::FORMAT;
use dyn_prof_protocol::status::{FORGOTTEN, HostStatus, OtherHosts, RankRecord, STALE_AFTER};
use serde::{Deserialize, Serialize};

use super::Store;
use super::feed::decode;
use super::host_instant::HostInstant;
use super::nonces::Nonces;
use super::signing::{Opened, SignedStore};

const HEARTBEAT: Duration = Duration::from_secs(2);
/// How many ticks are remembered. The older ones are thinned out.
const TICKS: usize = 128;

#[derive(Serialize, Deserialize)]
struct Report {
    tick: i64,
    status: HostStatus,
    #[serde(default)]
    nonce: u64,
    /// The Unix time by its host's clock.
    #[serde(default)]
    written: Duration,
}

#[derive(Serialize, Deserialize)]
pub struct HostReports {
    host_number: u32,
    /// The ticks of this host's own reports, oldest first.
    ticks: VecDeque<(i64, HostInstant)>,
    #[serde(skip)]
    reported: Option<(Vec<RankRecord>, u32)>,
    pub nonces: Nonces,
}

impl HostReports {
    pub fn new(host_number: u32) -> Self {
        Self { host_number, ticks: VecDeque::new(), reported: None, nonces: Nonces::default() }
    }

    /// Whether the ranks have changed, a newcomer needs a sign of life, or it is simply time.
    pub fn is_due(&self, records: &[RankRecord], host_count: u32) -> bool {
        self.reported.as_ref().is_none_or(|it| it.0 != records || it.1 != host_count)
            || self.ticks.back().is_none_or(|(_, at)| at.elapsed() >= HEARTBEAT)
    }

    pub fn report(
        &mut self,
        store: &mut dyn Store,
        status: HostStatus,
        host_count: u32,
    ) -> io::Result<()> {
        let tick = store.add("clock", 1)?;
        self.note_tick(tick, HostInstant::now());
        self.reported =
            Some((status.ranks.iter().map(|rank| rank.record.clone()).collect(), host_count));
        let nonce = self.nonces.publish(host::unique(), HostInstant::now());
        let report = Report { tick, status, nonce, written: host::wall_time() };
        store.set(&format!("host/{}", self.host_number), &serde_json::to_vec(&report)?)
    }

    fn note_tick(&mut self, tick: i64, now: HostInstant) {
        self.ticks.retain(|&(_, at)| now - at <= FORGOTTEN);
        self.ticks.push_back((tick, now));
        if self.ticks.len() > TICKS {
            // The one whose loss blurs an age least, in proportion to that age.
            let blur = |index: usize| {
                let (before, after) = (self.ticks[index - 1].1, self.ticks[index + 1].1);
                (after - before).as_secs_f64() / (now - before).as_secs_f64()
            };
            let least = (1..TICKS).min_by(|&a, &b| blur(a).total_cmp(&blur(b)));
            self.ticks.remove(least.unwrap_or(1));
        }
    }

    pub fn gather(&self, store: &mut SignedStore, host_count: u32) -> io::Result<OtherHosts> {
        let has_secret = store.has_secret();
        let mut others = OtherHosts { format: FORMAT, has_secret, ..OtherHosts::default() };
        let values = store.open_all(&self.keys_of_others(host_count))?;
        let (now, wall_time) = (HostInstant::now(), host::wall_time());
        let aged = |value: &[u8]| {
            let Report { tick, status, written, .. } = decode(value)?;
            Some((status, self.age(tick, wall_time.checked_sub(written), now)?))
        };
        for value in values.into_iter().flatten() {
            match value {
                Opened::Ours(value) => {
                    others.hosts.extend(aged(&value).map(|(it, age)| (it, age.as_millis() as u64)));
                }
                Opened::Foreign(value) => {
                    others
                        .with_other_secret
                        .extend(aged(&value).filter(|it| it.1 < STALE_AFTER).map(|it| it.0));
                }
            }
        }
        Ok(others)
    }

    /// What a command must quote for the other hosts to accept it.
    pub fn others_nonces(&self, store: &mut dyn Store, host_count: u32) -> io::Result<Vec<u64>> {
        let values = store.get(&self.keys_of_others(host_count))?.into_iter().flatten();
        Ok(values.filter_map(|it| decode::<Report>(&it)).map(|it| it.nonce).collect())
    }

    fn keys_of_others(&self, host_count: u32) -> Vec<String> {
        /// Hosts' numbers are never reused, and the live ones are the latest.
        const MOST: u32 = 16_384;
        let all = (host_count.saturating_sub(MOST)..host_count).map(|before| before + 1);
        all.filter(|&host_number| host_number != self.host_number)
            .map(|host_number| format!("host/{host_number}"))
            .collect()
    }

    /// The age of a report, or `None` if it is from before this host's time. What the two hosts'
    /// wall clocks say counts if the ticks bear it out. Otherwise it is the most that they allow.
    fn age(&self, tick: i64, by_clocks: Option<Duration>, now: HostInstant) -> Option<Duration> {
        let later = self.ticks.partition_point(|(own, _)| *own <= tick);
        let most = now - self.ticks.get(later.checked_sub(1)?)?.1;
        let least = self.ticks.get(later).map_or(Duration::ZERO, |&(_, at)| now - at);
        Some(by_clocks.filter(|age| (least..=most).contains(age)).unwrap_or(most))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn a_report_is_as_old_as_our_last_tick_before_it_unless_the_clocks_know_better() {
        let start = HostInstant::now();
        let ticks = [(10, start), (20, start + SECOND * 2), (30, start + SECOND * 4)].into();
        let (host_reports, now) =
            (HostReports { ticks, ..HostReports::new(1) }, start + SECOND * 5);
        let ages = [9, 15, 29, 99].map(|tick| host_reports.age(tick, None, now));
        assert_eq!(ages, [None, Some(SECOND * 5), Some(SECOND * 3), Some(SECOND)]);
        let ages = [0, 4, 3600].map(|seconds| host_reports.age(15, Some(SECOND * seconds), now));
        assert_eq!(ages, [5, 4, 5].map(|seconds| Some(SECOND * seconds)));
    }

    #[test]
    fn few_ticks_tell_recent_and_old_ages_alike() {
        let (start, mut host_reports) = (HostInstant::now(), HostReports::new(1));
        for tick in 0..=1000 {
            host_reports.note_tick(tick.into(), start + SECOND / 2 * tick);
        }
        assert_eq!(host_reports.ticks.len(), TICKS);
        for seconds in [1, 10, 30, 500] {
            let age = host_reports
                .age(1000 - i64::from(seconds) * 2, None, start + SECOND * 500)
                .unwrap();
            assert!((SECOND * seconds..=SECOND * seconds * 11 / 10).contains(&age), "{age:?}");
        }
    }
}
