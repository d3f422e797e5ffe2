//! Who waits for whom in a job that stands still, followed to the ranks at its root.

use std::collections::{BTreeMap, BTreeSet};

use crate::activity::{Activity, Role, Setting, StackFacts};
use crate::finding::Frame;
use crate::history::{Group, Operation, State};
use crate::words;

/// What is known of a rank that has answered.
#[derive(Debug, Clone, Copy)]
pub struct Seen<'a> {
    pub rank: u32,
    pub state: State,
    /// Of the thread that steps, innermost first.
    pub frames: &'a [Frame],
    pub groups: &'a [Group],
}

impl Seen<'_> {
    fn has_pending(&self) -> bool {
        self.groups.iter().any(|it| !it.pending.is_empty())
    }
}

/// Why some ranks wait.
#[derive(Debug, Clone, PartialEq)]
pub struct Blockage {
    /// Empty if the waits lead to no rank.
    pub ranks: BTreeSet<u32>,
    pub waiting: BTreeSet<u32>,
    /// What the nearest of those wait in, such as "all_reduce #12".
    pub awaited: String,
    /// What the ranks at fault wait in, if they wait too.
    pub instead: Option<String>,
    /// The different waits, if they disagree and none of them is the wrong one.
    pub camps: Vec<(BTreeSet<u32>, String)>,
}

struct Waiter<'a> {
    seen: Seen<'a>,
    /// Whether a framework may have issued what it waits for, so that no line of the job's is wrong.
    is_implicit: bool,
    /// Whether it polls, or is taken to. It may then as well be stuck in a loop of its own.
    is_polling: bool,
}

/// Whether a rank that does this may be asking again and again if a collective has finished.
pub(super) fn may_poll(activity: Activity) -> bool {
    matches!(activity, Activity::Computing | Activity::Sleeping | Activity::Contending)
}

impl<'a> Waiter<'a> {
    /// `counts` has each group's lowest and highest count. With `knows_pending`, the job's Flight
    /// Recorder is on.
    fn of(
        seen: Seen<'a>,
        counts: &BTreeMap<&str, (u64, u64)>,
        knows_pending: bool,
    ) -> Option<Self> {
        let facts = StackFacts::of(seen.frames);
        let activity = facts.activity(seen.state, Setting { has_device: false, has_peers: true });
        let lead = |it: &Group| match counts.get(&*it.name) {
            Some(&(low, high)) if it.issued == high => high - low,
            _ => 0,
        };
        let has_pending = seen.has_pending();
        let is_ahead = seen.groups.iter().any(|it| lead(it) > 0);
        let has_begun = has_pending || is_ahead;
        // A host waits for its device, or for a handle, in native code at any line.
        let may_wait = matches!(activity.role(), Role::Unclear | Role::Unseen)
            || seen.state == State::Native && activity == Activity::Computing;
        // A longer lead may be that of a pipeline's stage, which sends more than the others.
        let is_one_ahead = !knows_pending && seen.groups.iter().any(|it| lead(it) == 1);
        // A callback may wait unseen, as for a lock. Its own collective is pending either way.
        let is_polling =
            matches!(seen.state, State::BusyWait | State::SleepWait | State::HandleOrCallback)
                || seen.state == State::Callback && is_ahead
                || !may_wait && may_poll(activity) && (has_pending || is_one_ahead);
        let has_only_sends = has_pending
            && seen.groups.iter().flat_map(|it| &it.pending).all(|it| it.sequence.is_none());
        let is_implicit = !facts.is_called_collective() || has_only_sends;
        (activity.role() == Role::Waiting || may_wait && has_begun || is_polling).then_some(Self {
            seen,
            is_implicit,
            is_polling,
        })
    }

    /// The oldest of each group. A collective comes before a receive that was only posted.
    fn pending(&self) -> impl Iterator<Item = (&'a Group, &'a Operation)> + use<'a> {
        let has_collective =
            self.seen.groups.iter().flat_map(|it| &it.pending).any(|it| it.sequence.is_some());
        let oldest = move |group: &'a Group| {
            Some((group, group.pending.iter().find(|it| it.sequence.is_some() == has_collective)?))
        };
        self.seen.groups.iter().filter_map(oldest)
    }

    fn describe(&self, is_detailed: bool, shows_group: bool) -> String {
        let is_making = |it: &&Frame| ["init_process_group", "new_group"].contains(&&*it.function);
        let called = self.seen.frames.first().filter(|_| !self.is_implicit);
        let called = self.seen.frames.iter().find(is_making).or(called);
        match self.pending().next() {
            Some((group, operation)) if shows_group => {
                format!(
                    "{operation} of group {} ({})",
                    group.name,
                    words::some_ranks(group.members())
                )
            }
            Some((_, operation)) if is_detailed => format!("{operation:#}"),
            Some((_, operation)) => operation.to_string(),
            None => called.map_or("a collective".to_owned(), |it| it.function.clone()),
        }
    }

    /// Equal for ranks that wait for the same thing.
    fn key(&self) -> impl Ord + use<'a> {
        let pending =
            self.pending().next().map(|(group, it)| (&group.name, it.sequence, it.signature()));
        let called = self.seen.frames.first().filter(|_| pending.is_none() && !self.is_implicit);
        (pending, called.map(|it| &it.function), self.is_polling && pending.is_none())
    }
}

/// `absent` are the ranks that are known to have died or stopped. `None` if no rank waits.
pub fn blockage(seen: &[Seen], absent: &BTreeSet<u32>) -> Option<Blockage> {
    let mut issued: BTreeMap<&str, BTreeMap<u32, &Group>> = BTreeMap::new();
    for it in seen {
        it.groups
            .iter()
            .for_each(|group| _ = issued.entry(&group.name).or_default().insert(it.rank, group));
    }
    let range = |members: &BTreeMap<u32, &Group>| {
        members
            .values()
            .fold((u64::MAX, 0), |(low, high), it| (it.issued.min(low), it.issued.max(high)))
    };
    // Sends and receives are counted too, and a pipeline's stages have different numbers of those.
    let is_sending = |it: &Seen| {
        it.frames
            .first()
            .is_some_and(|it| it.function.ends_with("send") || it.function.ends_with("recv"))
    };
    let has_sends = seen.iter().any(is_sending);
    let compared = issued.iter().filter(|_| !has_sends);
    let ranges = BTreeMap::from_iter(compared.map(|(name, members)| (*name, range(members))));
    let knows_pending = seen.iter().any(Seen::has_pending);
    let waiters =
        Vec::from_iter(seen.iter().filter_map(|&it| Waiter::of(it, &ranges, knows_pending)));
    let waiting = BTreeSet::from_iter(waiters.iter().map(|it| it.seen.rank));
    let first = waiters.first()?;

    // A wait for a rank that waits itself leads on, so the roots are those that do not wait.
    let (mut roots, mut nearest, mut asked) = (BTreeSet::new(), None, BTreeSet::new());
    for waiter in &waiters {
        let pending = Vec::from_iter(waiter.pending());
        let groups = waiter.seen.groups.iter().filter(|group| {
            pending.is_empty()
                || pending.iter().any(|it| it.0.name == group.name && it.1.sequence.is_some())
        });
        let groups = Vec::from_iter(groups.filter(|it| asked.insert((&it.name, it.issued))));
        let behind = groups.into_iter().flat_map(|group| {
            let theirs = &issued[&*group.name];
            group.members().filter(move |rank| {
                theirs.get(rank).map_or(absent.contains(rank), |it| it.issued < group.issued)
            })
        });
        let awaited = behind.chain(pending.iter().filter_map(|it| it.1.peer));
        let is_known = |rank: &u32| {
            absent.contains(rank) || seen.binary_search_by_key(rank, |it| it.rank).is_ok()
        };
        for rank in awaited.filter(|rank| !waiting.contains(rank) && is_known(rank)) {
            roots.insert(rank);
            nearest.get_or_insert(waiter);
        }
    }
    if roots.is_empty() {
        roots.extend(
            seen.iter()
                .map(|it| it.rank)
                .filter(|it| !waiting.contains(it))
                .chain(absent.iter().copied()),
        );
    }
    if !roots.is_disjoint(absent) {
        roots.retain(|rank| absent.contains(rank));
    }
    if roots.is_empty() {
        return Some(disagreement(&waiters));
    }
    let awaited = nearest.unwrap_or(first).describe(false, false);
    Some(Blockage { ranks: roots, waiting, awaited, instead: None, camps: Vec::new() })
}

/// Every rank waits, so some are in another collective, group or size than the rest.
fn disagreement(waiters: &[Waiter]) -> Blockage {
    let mut camps: BTreeMap<_, Vec<&Waiter>> = BTreeMap::new();
    waiters.iter().for_each(|it| camps.entry(it.key()).or_default().push(it));
    let is_usual = |camp: &[&Waiter]| camp[0].pending().next().is_some_and(|it| it.1.is_usual);
    let is_frameworks = |camp: &[&Waiter]| camp[0].is_implicit && !camp[0].is_polling;
    let standing = |camp: &[&Waiter]| (camp.len(), is_frameworks(camp), is_usual(camp));
    let mut camps = Vec::from_iter(camps.into_values());
    camps.sort_by_key(|it| std::cmp::Reverse(standing(it)));

    let group_of = |camp: &[&Waiter]| camp[0].pending().next().map(|it| it.0.name.clone());
    let shows_group = camps.iter().any(|it| group_of(it) != group_of(&camps[0]));
    let describe = |camp: &[&Waiter]| camp[0].describe(true, shows_group);
    let ranks =
        |camps: &[Vec<&Waiter>]| BTreeSet::from_iter(camps.iter().flatten().map(|it| it.seen.rank));
    // One that seems to poll may be the cause itself, unless its own group shows the mismatch.
    let is_in_one_group = !shows_group && group_of(&camps[0]).is_some();
    // One whose callback may hold it up need not be in what it has pending, nor wait for a link.
    let is_in_doubt = waiters.iter().any(|it| it.seen.state == State::HandleOrCallback);
    let is_decidable = !is_in_doubt && (is_in_one_group || !waiters.iter().any(|it| it.is_polling));
    // Those that a framework has led there are where they should be, however few they are: in a
    // pipeline's or FSDP's many groups, or with batches left when the rest have none.
    let is_wrong = |camp: &Vec<&Waiter>| {
        is_decidable
            && standing(camp) < standing(&camps[0])
            && !camp.iter().any(|it| it.is_implicit)
    };
    let (wrong, right): (Vec<_>, Vec<_>) = camps.iter().cloned().partition(is_wrong);
    let undecided = camps.iter().filter(|_| wrong.is_empty() && (camps.len() > 1 || is_in_doubt));
    Blockage {
        ranks: ranks(&wrong),
        waiting: ranks(&right),
        awaited: describe(&camps[0]),
        instead: wrong.first().map(|it| describe(it)),
        camps: undecided.map(|it| (ranks(std::slice::from_ref(it)), describe(it))).collect(),
    }
}

impl Blockage {
    /// `who` names the ranks at fault. The sentence has no full stop.
    pub fn sentence(&self, who: &str) -> String {
        let Self { awaited, waiting, .. } = self;
        let others = match waiting.len() {
            ..=2 => words::ranks(waiting.iter().copied()),
            count => format!("the other {count}"),
        };
        let camps =
            self.camps.iter().take(4).map(|(ranks, what)| {
                format!("{} in {what}", words::some_ranks(ranks.iter().copied()))
            });
        match &self.instead {
            Some(instead) => {
                format!("{who} went into {instead}, where {others} waited in {awaited}")
            }
            None if !self.ranks.is_empty() => {
                format!("{who} never reached {awaited}, where {others} waited")
            }
            None if self.camps.is_empty() => {
                format!("Every rank that was seen waited in {awaited}")
            }
            None => {
                format!("The ranks waited for each other: {}", Vec::from_iter(camps).join("; "))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CALLED: &str = "/torch/distributed/distributed_c10d.py";
    const BACKWARD: &str = "/torch/autograd/graph.py";
    const OWN: &str = "train.py";
    /// Files of the job's own in which a rank is not blocked, but runs or sleeps.
    const SPINS: &str = "spins.py";
    const SLEEPS: &str = "sleeps.py";
    /// One in which it is seen to poll a collective.
    const POLLS: &str = "polls.py";
    /// One in which it waits for a callback of its own.
    const CALLS_BACK: &str = "calls_back.py";
    const MAY_CALL_BACK: &str = "may_call_back.py";

    /// A rank's file, and for each group its members, its count and the kind of what is pending.
    type Rank<'a> = (&'a str, &'a [(&'a [u32], u64, &'a str)]);

    fn judge(ranks: &[Rank], absent: &[u32]) -> Option<(Vec<u32>, String)> {
        let group = |&(members, issued, kind): &(&[u32], u64, &str)| {
            let mut group = Group::new(format!("{}", members.iter().sum::<u32>()), members, issued);
            let (kind, number) =
                kind.split_once(' ').map_or((kind, 1), |it| (it.0, it.1.parse().unwrap()));
            let is_send = kind == "recv";
            group.pending.extend((!kind.is_empty()).then(|| Operation {
                sequence: (!is_send).then_some(issued),
                kind: kind.into(),
                sizes: vec![vec![number]],
                dtype: Some("Float".into()),
                peer: is_send.then_some(number as u32),
                is_usual: kind == "all_reduce" && number == 1,
            }));
            group
        };
        let frame = |file: &str| [Frame { function: "call".into(), file: file.into(), line: None }];
        let parts = Vec::from_iter(
            ranks.iter().map(|it| (frame(it.0), Vec::from_iter(it.1.iter().map(group)))),
        );
        let state = |frames: &[Frame]| match &*frames[0].file {
            SPINS => State::Running,
            SLEEPS => State::Sleep,
            POLLS => State::BusyWait,
            CALLS_BACK => State::Callback,
            MAY_CALL_BACK => State::HandleOrCallback,
            _ => State::Lock,
        };
        let seen = (0..)
            .zip(&parts)
            .filter(|it| !absent.contains(&it.0))
            .map(|(rank, (frames, groups))| Seen { rank, state: state(frames), frames, groups });
        let found = blockage(&Vec::from_iter(seen), &absent.iter().copied().collect())?;
        Some((Vec::from_iter(found.ranks.clone()), found.sentence("It")))
    }

    fn blamed(ranks: &[Rank]) -> Vec<u32> {
        judge(ranks, &[]).unwrap().0
    }

    #[test]
    fn a_thousand_ranks_get_one_sentence() {
        let all = Vec::from_iter(0..1000);
        let (waits, is_behind) = ([(&all[..], 884_102, "all_reduce")], [(&all[..], 884_101, "")]);
        let mut ranks: Vec<Rank> = vec![(BACKWARD, &waits); 1000];
        let expected = Some((
            vec![5],
            "It never reached all_reduce #884,102, where the other 999 waited".into(),
        ));
        assert_eq!(judge(&ranks, &[5]), expected);
        ranks[5] = (OWN, &is_behind);
        assert_eq!(judge(&ranks, &[]), expected);
    }

    #[test]
    fn waits_lead_through_groups_and_receives_to_their_root() {
        let (low, high) = (&[0, 1][..], &[1, 2][..]);
        let bystander: Rank = (OWN, &[]);
        let chain = [
            (CALLED, &[(low, 4, "barrier")][..]),
            (CALLED, &[(low, 3, ""), (high, 7, "barrier")]),
            (OWN, &[(high, 6, "")]),
            bystander,
        ];
        assert_eq!(blamed(&chain), [2]);
        let all = &[0, 1, 2][..];
        assert_eq!(
            blamed(&[
                (CALLED, &[(all, 1, "recv 1")]),
                (CALLED, &[(all, 1, "recv 2")]),
                (OWN, &[(all, 1, "")]),
                bystander
            ]),
            [2]
        );
    }

    #[test]
    fn counts_alone_show_who_waits_at_a_line_of_its_own() {
        assert_eq!(blamed(&[(OWN, &[(&[0, 1], 4, "")]), (OWN, &[(&[0, 1], 5, "")])]), [0]);
        assert_eq!(judge(&[(OWN, &[(&[0, 1], 4, "")]), (OWN, &[(&[0, 1], 4, "")])], &[]), None);
    }

    #[test]
    fn of_ranks_that_disagree_the_few_the_caller_or_the_unusual_one_is_wrong() {
        let (two, three) = (&[0, 1][..], &[0, 1, 2][..]);
        let usual = [(three, 9, "all_reduce")];
        assert_eq!(
            blamed(&[(CALLED, &usual), (CALLED, &[(three, 9, "all_reduce 8")]), (CALLED, &usual)]),
            [1]
        );
        assert_eq!(
            blamed(&[(CALLED, &[(two, 9, "barrier")]), (BACKWARD, &[(two, 9, "all_reduce 8")])]),
            [0]
        );
        assert_eq!(
            blamed(&[(CALLED, &[(two, 9, "all_reduce")]), (CALLED, &[(two, 9, "all_reduce 8")])]),
            [1]
        );
    }

    #[test]
    fn a_rank_that_polls_its_collective_waits() {
        let (low, high) = (&[0, 1][..], &[1, 2][..]);
        for polls in [SPINS, SLEEPS, POLLS] {
            // Without the Flight Recorder, nothing is known to be pending.
            for kind in ["all_reduce", ""] {
                assert_eq!(blamed(&[(polls, &[(low, 9, kind)]), (SLEEPS, &[(low, 8, "")])]), [1]);
                let chain = [
                    (CALLED, &[(low, 4, kind)][..]),
                    (polls, &[(low, 3, ""), (high, 7, kind)]),
                    (SPINS, &[(high, 6, "")]),
                ];
                assert_eq!(blamed(&chain), [2]);
            }
        }
    }

    #[test]
    fn a_rank_that_waits_for_its_callback_is_blamed_unless_it_is_ahead() {
        let two = &[0, 1][..];
        let its: Rank = (CALLS_BACK, &[(two, 9, "all_reduce")]);
        assert_eq!(blamed(&[its, (CALLED, &[(two, 10, "barrier")])]), [0]);
        assert_eq!(blamed(&[its, (SLEEPS, &[(two, 8, "")])]), [1]);
    }

    #[test]
    fn a_rank_that_may_wait_for_its_callback_clears_nobody_and_blames_only_one_that_is_behind() {
        let two = &[0, 1][..];
        for (its, theirs) in [("all_reduce", "barrier"), ("barrier", "barrier"), ("", "")] {
            let ranks = [(MAY_CALL_BACK, &[(two, 9, its)][..]), (CALLED, &[(two, 9, theirs)])];
            let (blamed, text) = judge(&ranks, &[]).unwrap();
            assert!(blamed.is_empty() && text.contains("waited for each other"), "{text}");
            assert_eq!(self::blamed(&[ranks[0], (SLEEPS, &[(two, 8, "")])]), [1]);
        }
    }

    #[test]
    fn a_rank_that_may_poll_is_not_blamed_and_is_no_witness() {
        let (two, three) = (&[0, 1][..], &[0, 1, 2][..]);
        for polls in [SPINS, POLLS] {
            for (its, theirs) in [("all_reduce", "barrier"), ("", "")] {
                let circle = [
                    (polls, &[(two, 5, its), (three, 2, "")][..]),
                    (CALLED, &[(two, 4, ""), (three, 3, theirs)]),
                ];
                assert_eq!(blamed(&circle), [0; 0]);
            }
            let against =
                |its, theirs| blamed(&[(polls, &[(two, 9, its)]), (CALLED, &[(two, 9, theirs)])]);
            assert_eq!(against("broadcast", "all_reduce"), [0; 0]);
            assert_eq!(against("all_reduce", "broadcast"), [1]);
        }
    }

    #[test]
    fn a_count_that_is_ahead_excuses_no_rank_that_is_known_to_have_nothing_pending() {
        let two = &[0, 1][..];
        assert_eq!(blamed(&[(SLEEPS, &[(two, 10, "")]), (CALLED, &[(two, 9, "barrier")])]), [0]);
    }

    #[test]
    fn the_few_that_have_batches_left_are_not_blamed() {
        let three = &[0, 1, 2][..];
        let is_done: Rank = (CALLED, &[(three, 9, "barrier")]);
        let text = "The ranks waited for each other: ranks 0,2 in barrier #9 of Float[1]; \
                    rank 1 in all_reduce #9 of Float[1]";
        assert_eq!(
            judge(&[is_done, (BACKWARD, &[(three, 9, "all_reduce")]), is_done], &[]),
            Some((vec![], text.into()))
        );
    }

    #[test]
    fn nobody_is_blamed_by_a_guess() {
        let two = &[0, 1][..];
        let both =
            |a, b| judge(&[(CALLED, &[(two, 9, a)]), (CALLED, &[(two, 9, b)])], &[]).unwrap();
        assert_eq!(
            both("barrier", "barrier"),
            (vec![], "Every rank that was seen waited in barrier #9 of Float[1]".into())
        );
        assert_eq!(both("barrier", "broadcast").0, [0; 0]);
        assert_eq!(both("recv 1", "recv 0").0, [0; 0]);
    }
}
