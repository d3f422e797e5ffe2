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
use super::challenges::Challenges;
use super::feed::decode;
use super::moment::Moment;
use super::seal::{Opened, Sealed};

const HEARTBEAT: Duration = Duration::from_secs(2);
/// How many ticks are remembered. The older ones are thinned out.
const TICKS: usize = 128;

#[derive(Serialize, Deserialize)]
struct Report {
    tick: i64,
    status: HostStatus,
    #[serde(default)]
    challenge: u64,
    /// The Unix time by its host's clock.
    #[serde(default)]
    written: Duration,
}

#[derive(Serialize, Deserialize)]
pub struct Roster {
    seat: u32,
    /// The ticks of this host's own reports, oldest first.
    ticks: VecDeque<(i64, Moment)>,
    #[serde(skip)]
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
        self.note_tick(tick, Moment::now());
        self.reported =
            Some((status.ranks.iter().map(|rank| rank.record.clone()).collect(), seats));
        let challenge = self.challenges.publish(host::unique(), Moment::now());
        let report = Report { tick, status, challenge, written: host::wall_time() };
        store.set(&format!("host/{}", self.seat), &serde_json::to_vec(&report)?)
    }

    fn note_tick(&mut self, tick: i64, now: Moment) {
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

    pub fn gather(&self, store: &mut Sealed, seats: u32) -> io::Result<OtherHosts> {
        let is_sealed = store.has_secret();
        let mut others = OtherHosts { format: FORMAT, is_sealed, ..OtherHosts::default() };
        let values = store.open_all(&self.keys_of_others(seats))?;
        let (now, wall_time) = (Moment::now(), host::wall_time());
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

    /// The age of a report, or `None` if it is from before this host's time. What the two hosts'
    /// wall clocks say counts if the ticks bear it out. Otherwise it is the most that they allow.
    fn age(&self, tick: i64, by_clocks: Option<Duration>, now: Moment) -> Option<Duration> {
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
        let start = Moment::now();
        let ticks = [(10, start), (20, start + SECOND * 2), (30, start + SECOND * 4)].into();
        let (roster, now) = (Roster { ticks, ..Roster::new(1) }, start + SECOND * 5);
        let ages = [9, 15, 29, 99].map(|tick| roster.age(tick, None, now));
        assert_eq!(ages, [None, Some(SECOND * 5), Some(SECOND * 3), Some(SECOND)]);
        let ages = [0, 4, 3600].map(|seconds| roster.age(15, Some(SECOND * seconds), now));
        assert_eq!(ages, [5, 4, 5].map(|seconds| Some(SECOND * seconds)));
    }

    #[test]
    fn few_ticks_tell_recent_and_old_ages_alike() {
        let (start, mut roster) = (Moment::now(), Roster::new(1));
        for tick in 0..=1000 {
            roster.note_tick(tick.into(), start + SECOND / 2 * tick);
        }
        assert_eq!(roster.ticks.len(), TICKS);
        for seconds in [1, 10, 30, 500] {
            let age =
                roster.age(1000 - i64::from(seconds) * 2, None, start + SECOND * 500).unwrap();
            assert!((SECOND * seconds..=SECOND * seconds * 11 / 10).contains(&age), "{age:?}");
        }
    }
}
