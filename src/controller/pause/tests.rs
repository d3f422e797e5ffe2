//! Ranks that meet in one collective in each step, on a virtual clock, with real ballots. In a
//! pipeline each first waits for the forward pass of the one before it.

use std::collections::VecDeque;
use std::sync::atomic::AtomicU64;

use dyn_prof_monitor::segment::Ballot;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;

const TIMEOUT: Duration = Duration::from_secs(600);
const STEP_TIME: Duration = Duration::from_millis(10);

#[derive(Debug, Clone, Copy, Default, PartialEq)]
enum Phase {
    #[default]
    Boundary,
    Receiving {
        since: Duration,
    },
    Forward,
    Collective {
        since: Duration,
    },
    Update,
    Exited(u8),
}

#[derive(Default)]
struct Rank {
    pauser: Pauser,
    step: u64,
    phase: Phase,
    /// When its step began, on a clock that stands still during its holds.
    began: Duration,
    unheard: VecDeque<(Id, Control)>,
    /// Whether a watchpoint will hold it at its next module.
    is_doomed: bool,
}

struct Others<'a> {
    cells: &'a [AtomicU64],
    fastest: Option<u64>,
}

impl Voters for Others<'_> {
    fn vote_on(&self, id: &Id, step: u64) -> Tally {
        Tally::Decided(Ballot::of(self.cells, id.key()).vote(step, || self.fastest))
    }
}

struct World {
    ranks: Vec<Rank>,
    cells: Vec<AtomicU64>,
    time: Duration,
    sent: i64,
    is_pipeline: bool,
}

impl World {
    fn new(size: usize) -> Self {
        Self {
            ranks: (0..size).map(|_| Rank::default()).collect(),
            cells: (0..4096).map(|_| 0.into()).collect(),
            time: Duration::ZERO,
            sent: 0,
            is_pipeline: false,
        }
    }

    fn send(&mut self, control: Control) {
        self.sent += 1;
        let message = (Id::of_save(self.sent, 0), control);
        self.ranks.iter_mut().for_each(|rank| rank.unheard.push_back(message.clone()));
    }

    /// Moves one rank on as far as its next phase, and says whether it could.
    fn turn(&mut self, index: usize) -> bool {
        let (time, index) = (self.time, index % self.ranks.len());
        let step = self.ranks[index].step;
        let has_arrived = |it: &Rank| {
            it.step > step
                || it.step == step && matches!(it.phase, Phase::Collective { .. } | Phase::Update)
        };
        let have_all_arrived = self.ranks.iter().all(has_arrived);
        let has_input = !self.is_pipeline || self.ranks[..index].iter().all(has_arrived);
        let ranks = self.ranks.len() as u32;
        let others = self.ranks.iter().enumerate().filter(|(other, _)| *other != index);
        let others = Others { cells: &self.cells, fastest: others.map(|it| it.1.step).max() };

        let rank = &mut self.ranks[index];
        let has_received = !rank.unheard.is_empty();
        for (id, control) in rank.unheard.drain(..) {
            rank.pauser.receive(id, control, step, time);
        }
        if let Some(expiry) = rank.pauser.expire(time) {
            if expiry.must_free_others {
                self.send(Control::Resume);
            }
            return true;
        }
        let blocked = rank.pauser.clock().running_time(time) - rank.began;
        rank.pauser.collectives = Some(Collectives { timeout: TIMEOUT, ranks, blocked });
        rank.phase = match rank.phase {
            _ if rank.pauser.is_held() => return has_received,
            Phase::Boundary if step < rank.pauser.wake_step() => Phase::Receiving { since: time },
            Phase::Boundary => match rank.pauser.boundary(now(step, time), &others) {
                PauseDecision::Go => Phase::Receiving { since: time },
                PauseDecision::Hold => Phase::Boundary,
                PauseDecision::Exit { code, .. } => Phase::Exited(code),
            },
            Phase::Receiving { .. } if has_input => Phase::Forward,
            Phase::Forward | Phase::Update if rank.is_doomed || rank.pauser.seeks("head") => {
                rank.is_doomed = false;
                rank.pauser.hold_within(step, "a hit", "head", time);
                rank.phase
            }
            Phase::Forward => Phase::Collective { since: time },
            Phase::Collective { .. } if have_all_arrived => Phase::Update,
            Phase::Update => {
                rank.step += 1;
                rank.began = rank.pauser.clock().running_time(time);
                Phase::Boundary
            }
            Phase::Receiving { .. } | Phase::Collective { .. } | Phase::Exited(_) => {
                return has_received;
            }
        };
        true
    }

    fn shuffle(&mut self, turns: &[usize]) {
        turns.iter().for_each(|&index| _ = self.turn(index));
    }

    /// Runs until nothing moves, and says whether that came. Steps take no time.
    fn comes_to_rest(&mut self) -> bool {
        (0..100).any(|_| (0..self.ranks.len()).filter(|&index| self.turn(index)).count() == 0)
    }

    /// Lets `span` pass, deadline by deadline.
    fn pass(&mut self, span: Duration) {
        let end = self.time + span;
        while self.comes_to_rest() && self.time < end {
            let deadlines = self.ranks.iter().filter_map(|rank| rank.pauser.deadline());
            self.time = deadlines.fold(end, Duration::min);
            for rank in &self.ranks {
                if let Phase::Receiving { since } | Phase::Collective { since } = rank.phase {
                    assert!(self.time - since < TIMEOUT, "a collective timed out");
                }
            }
        }
    }

    fn common_boundary(&self) -> Option<u64> {
        let step = self.ranks[0].step;
        let is_there =
            |it: &Rank| it.pauser.is_held() && it.phase == Phase::Boundary && it.step == step;
        self.ranks.iter().all(is_there).then_some(step)
    }

    /// As a client does, which goes by what it sees.
    fn renew(&mut self, lease: Duration) {
        let all_at = self.common_boundary();
        self.send(Control::Renew { lease_ms: lease.as_millis() as u64, all_at });
    }

    fn run_on(&mut self, count: u64, module: Option<&str>) {
        let held = self.ranks.iter().filter(|rank| rank.pauser.is_held());
        if let Some(from) = held.map(|rank| rank.step).min() {
            self.send(Control::Steps { from, count, module: module.map(str::to_owned) });
        }
    }

    fn paused(size: usize) -> Self {
        let mut world = Self::new(size);
        world.send(Control::Pause { lease_ms: 60_000 });
        assert!(world.comes_to_rest());
        world
    }
}

fn now(step: u64, time: Duration) -> Now {
    Now { step, skipped: 0, time, wall_time: time, step_time: Some(STEP_TIME), exporting: false }
}

#[derive(Debug, Clone)]
enum Event {
    Pause(u64),
    Renew(u64),
    Resume,
    Steps(u64),
    Next,
    Hit(usize),
    /// A NaN that passes from rank to rank.
    HitAll,
    Wait(u64),
}

fn events() -> impl Strategy<Value = Vec<Event>> {
    let seconds = || 1..2000_u64;
    let event = prop_oneof![
        seconds().prop_map(Event::Pause),
        seconds().prop_map(Event::Renew),
        Just(Event::Resume),
        (1..4_u64).prop_map(Event::Steps),
        Just(Event::Next),
        (0..4_usize).prop_map(Event::Hit),
        Just(Event::HitAll),
        (1..500_u64).prop_map(Event::Wait),
        seconds().prop_map(Event::Wait),
    ];
    vec(event, 0..30)
}

fn turns() -> impl Strategy<Value = Vec<usize>> {
    vec(0..12_usize, 0..40)
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(8), failure_persistence: None, ..Config::default() })]

    #[test]
    fn all_pause_at_one_boundary_and_step_exactly(
        size in 1..5_usize, before in turns(), between in turns(), counts in vec((1..9_u64, turns()), 0..4),
    ) {
        let mut world = World::new(size);
        world.shuffle(&before);
        world.send(Control::Pause { lease_ms: 1000 });
        world.shuffle(&between);
        world.send(Control::Pause { lease_ms: 1000 });
        prop_assert!(world.comes_to_rest());
        let mut step = world.common_boundary().unwrap();
        for (count, turns) in counts {
            world.run_on(count, None);
            world.shuffle(&turns);
            prop_assert!(world.comes_to_rest());
            step += count;
            prop_assert_eq!(world.common_boundary(), Some(step));
        }
    }

    #[test]
    fn all_exit_at_one_boundary_whatever_else_is_asked(
        size in 1..5_usize, pauses: bool, hit in 0..8_usize, gaps in [turns(), turns(), turns(), turns()],
    ) {
        let mut world = World::new(size);
        world.ranks.get_mut(hit).into_iter().for_each(|rank| rank.is_doomed = true);
        let terminate = Control::Terminate { code: 3, at: None, why: String::new() };
        let first = if pauses { Control::Pause { lease_ms: 1000 } } else { Control::RollCall };
        for (control, turns) in [first, terminate.clone(), Control::Resume, terminate].into_iter().zip(gaps) {
            world.shuffle(&turns);
            world.send(control);
        }
        prop_assert!(world.comes_to_rest());
        for rank in &world.ranks {
            prop_assert_eq!((rank.phase, rank.step), (Phase::Exited(3), world.ranks[0].step));
        }
    }

    #[test]
    fn no_collective_times_out_and_a_job_that_is_left_alone_runs(
        size in 1..5_usize, is_pipeline: bool, events in events(),
    ) {
        let mut world = World { is_pipeline, ..World::new(size) };
        for event in events {
            match event {
                Event::Pause(seconds) => world.send(Control::Pause { lease_ms: seconds * 1000 }),
                Event::Renew(seconds) => world.renew(Duration::from_secs(seconds)),
                Event::Resume => world.send(Control::Resume),
                Event::Steps(count) => world.run_on(count, None),
                Event::Next => world.run_on(2, Some("*")),
                Event::Hit(index) => world.ranks[index % size].is_doomed = true,
                Event::HitAll => world.ranks.iter_mut().for_each(|rank| rank.is_doomed = true),
                Event::Wait(seconds) => world.pass(Duration::from_secs(seconds)),
            }
            world.comes_to_rest();
        }
        // The longest lease, and then one for each hit that is still to come.
        world.pass(Duration::from_secs(2000) + TIMEOUT * size as u32);
        prop_assert!(!world.comes_to_rest());
        prop_assert!(world.ranks.iter().all(|rank| !rank.pauser.is_engaged()));
    }

    #[test]
    fn a_job_at_one_boundary_is_held_for_its_lease_and_no_longer(
        size in 1..5_usize, lease_s in 1..5000_u32, beats in 1..5_u32,
    ) {
        let (mut world, lease) = (World::paused(size), Duration::from_secs(lease_s.into()));
        let step = world.common_boundary().unwrap();
        let almost = lease - Duration::from_nanos(1);
        for _ in 0..beats {
            world.renew(lease);
            world.pass(almost);
            prop_assert_eq!(world.common_boundary(), Some(step));
        }
        world.pass(Duration::from_nanos(1));
        prop_assert!(!world.comes_to_rest());
        prop_assert_eq!(world.ranks[0].pauser.clock().running_time(world.time), Duration::ZERO);
    }
}

#[test]
fn a_hit_cancels_the_remaining_steps_of_every_rank() {
    let mut world = World::paused(2);
    world.ranks[1].is_doomed = true;
    world.run_on(5, None);
    world.pass(Duration::from_secs(60));
    assert!(!world.comes_to_rest());
}

#[test]
fn holds_on_successive_stages_share_one_timeout() {
    let mut world = World { is_pipeline: true, ..World::new(4) };
    world.ranks.iter_mut().for_each(|rank| rank.is_doomed = true);
    world.pass(TIMEOUT);
    assert!(!world.comes_to_rest());
    let held: Vec<_> =
        world.ranks.iter().map(|it| it.pauser.clock().total_held.as_secs()).collect();
    assert_eq!(
        held,
        [300, 150, 22, 22],
        "a lease, the rest of the share, and parts of the reserve"
    );
}

#[test]
fn a_hit_late_in_a_long_step_still_holds() {
    let collectives = Some(Collectives { timeout: TIMEOUT, ranks: 2, blocked: TIMEOUT * 3 });
    let mut pauser = Pauser { collectives, ..Pauser::default() };
    pauser.hold_within(0, "a hit", "head", Duration::ZERO);
    assert_eq!(pauser.deadline(), Some(Duration::from_secs(45)));
}

#[test]
fn steps_count_from_a_pause_within_one() {
    let mut world = World::new(2);
    world.ranks[1].is_doomed = true;
    assert!(world.comes_to_rest());
    world.run_on(3, None);
    assert!(world.comes_to_rest());
    assert_eq!(world.common_boundary(), Some(3));
}

#[test]
fn steps_stay_exact_when_the_counter_is_set() {
    let mut world = World::paused(1);
    world.run_on(3, None);
    world.turn(0);
    world.ranks[0].pauser.jump(0, 500);
    world.ranks[0].step = 500;
    assert!(world.comes_to_rest());
    assert_eq!(world.common_boundary(), Some(503));
}

#[test]
fn a_module_is_sought_by_the_end_of_its_name() {
    let mut pauser = Pauser::default();
    let control = Control::Steps { from: 0, count: 1, module: Some("blocks.1".to_owned()) };
    pauser.receive(Id::fresh(), control, 0, Duration::ZERO);
    let names = ["blocks.1", "net.blocks.1", "blocks.1.norm", "blocks.10"];
    assert_eq!(names.map(|name| pauser.seeks(name)), [true, true, false, false]);
}
