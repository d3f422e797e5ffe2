//! What has become of the processes whose histories do not say.

use std::collections::{HashMap, HashSet};

use dyn_prof_analysis::explain::{Presence, Timeline};
use dyn_prof_analysis::history::{Identity, OomKills};
use dyn_prof_protocol::id::Token;

pub fn set(timelines: &mut [Timeline], live: &HashSet<Token>) {
    // The kills that a cgroup had counted when any of its processes was last recorded.
    let mut counted: HashMap<(String, String), u64> = HashMap::new();
    for Identity { host, oom_kills, .. } in timelines.iter().map(|it| &it.identity) {
        if let Some(OomKills { file, count }) = oom_kills {
            let most = counted.entry((host.clone(), file.clone())).or_default();
            *most = (*most).max(*count);
        }
    }
    for timeline in timelines.iter_mut().filter(|it| !live.contains(&it.identity.token)) {
        let Identity { host, oom_kills, .. } = &timeline.identity;
        let was_struck = oom_kills.as_ref().is_some_and(|OomKills { file, count }| {
            counted.get(&(host.clone(), file.clone())) > Some(count)
        });
        timeline.presence = if was_struck { Presence::OomKilled } else { Presence::Gone };
    }
}
