//! What has become of the processes whose histories do not say.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use dyn_prof_analysis::explain::{Presence, Timeline};
use dyn_prof_analysis::history::{Ending, Identity, OomKills};
use dyn_prof_os::{counters, host};
use dyn_prof_protocol::id::Token;

/// A process that is killed has lived for at most this long after its last record.
const UNRECORDED_MS: f64 = 5e3;
/// And the others have counted the kill by this time.
const COUNTED_MS: f64 = 2.0 * UNRECORDED_MS;

/// A process of a cgroup that counts OOM kills.
struct Member<'a> {
    token: Token,
    kills: &'a OomKills,
    began_ms: f64,
    recorded_until_ms: f64,
    /// Whether it is gone, and left no word of why.
    has_vanished: bool,
}

pub fn set(timelines: &mut [Timeline], live: &HashSet<Token>) {
    let struck = oom_killed(timelines, live);
    for timeline in timelines.iter_mut().filter(|it| !live.contains(&it.identity.token)) {
        let was_struck = struck.contains(&timeline.identity.token);
        timeline.presence = if was_struck { Presence::OomKilled } else { Presence::Gone };
    }
}

fn oom_killed(timelines: &[Timeline], live: &HashSet<Token>) -> HashSet<Token> {
    let mut cgroups = BTreeMap::<(&str, &str), Vec<Member>>::new();
    for timeline in timelines {
        let Identity { token, host, has_left, ending, oom_kills, .. } = &timeline.identity;
        let (Some(kills), Some(recorded)) = (oom_kills, timeline.life_unix_ms()) else { continue };
        let has_said_why = *has_left || ending.as_ref().is_some_and(Ending::is_bad);
        cgroups.entry((host, &kills.file)).or_default().push(Member {
            token: *token,
            kills,
            began_ms: recorded.start,
            recorded_until_ms: recorded.end,
            has_vanished: !has_said_why && !live.contains(token),
        });
    }
    let struck = cgroups.iter().flat_map(|(&(host, file), members)| {
        let count_now = (host == host::name()).then(|| counters::oom_kills_in(Path::new(file)));
        struck_among(members, count_now.flatten())
    });
    struck.collect()
}

/// The kernel counts kills and names no victim. So where more vanished than it killed, none is named.
fn struck_among(members: &[Member], count_now: Option<u64>) -> Vec<Token> {
    let vanished = || members.iter().filter(|it| it.has_vanished);
    let was_struck = |victim: &&Member| {
        let (last_ms, count) = (victim.recorded_until_ms, victim.kills.count);
        let rises = members.iter().flat_map(|it| &it.kills.rises);
        let soon_after = rises
            .filter(|it| (last_ms..last_ms + COUNTED_MS).contains(&(it.seen_unix_us as f64 / 1e3)));
        let is_last = members
            .iter()
            .all(|it| it.began_ms < last_ms && it.recorded_until_ms < last_ms + UNRECORDED_MS);
        let later = soon_after.map(|it| it.count).max().max(count_now.filter(|_| is_last));
        let suspects = vanished().filter(|it| {
            it.kills.count == count && (it.recorded_until_ms - last_ms).abs() < UNRECORDED_MS
        });
        later.is_some_and(|later| later.saturating_sub(count) >= suspects.count() as u64)
    };
    vanished().filter(was_struck).map(|it| it.token).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kills(counts: &[(u64, u64)]) -> OomKills {
        let mut kills = OomKills::new(String::new(), 0);
        counts.iter().for_each(|&(second, count)| kills.follow(count, second * 1_000_000));
        kills
    }

    fn member(token: Token, kills: &OomKills, seconds: [f64; 2], has_vanished: bool) -> Member<'_> {
        let [began_ms, recorded_until_ms] = seconds.map(|it| it * 1e3);
        Member { token, kills, began_ms, recorded_until_ms, has_vanished }
    }

    #[test]
    fn a_survivor_tells_of_a_kill_only_if_it_counted_one_just_then() {
        let (none, soon, late) = (kills(&[]), kills(&[(103, 1)]), kills(&[(500, 1)]));
        let victim = || member(1, &none, [0.0, 100.0], true);
        assert_eq!(struck_among(&[victim(), member(2, &soon, [0.0, 600.0], true)], None), [1]);
        assert!(
            struck_among(&[victim(), member(2, &late, [0.0, 600.0], true)], Some(1)).is_empty()
        );
    }

    #[test]
    fn the_count_now_tells_only_of_the_last_attempt_and_only_if_it_covers_all() {
        let none = kills(&[]);
        let gone = |token, seconds| member(token, &none, seconds, true);
        assert_eq!(struck_among(&[gone(1, [0.0, 100.0]), gone(2, [110.0, 200.0])], Some(1)), [2]);
        let together = [gone(1, [0.0, 100.0]), gone(2, [0.0, 100.0])];
        assert!(struck_among(&together, Some(1)).is_empty());
        assert_eq!(struck_among(&together, Some(2)), [1, 2]);
    }
}
