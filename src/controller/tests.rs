//! Ranks on a virtual clock, with real ballots and no threads.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;

use dyn_prof_monitor::segment::Ballot;
use dyn_prof_protocol::request::{ParsedRequest, Request, TaskKind};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;

const STEP_TIME: Duration = Duration::from_millis(10);

#[derive(Debug, Clone, Default, PartialEq)]
struct Answer {
    steps: Vec<u64>,
    lockstep: bool,
    outcome: Option<Outcome>,
}

#[derive(Default)]
struct Rank {
    controller: Controller,
    step: u64,
    unheard: VecDeque<Message>,
    running: Option<(Id, Vec<u64>)>,
    answers: BTreeMap<Id, Answer>,
    handovers: usize,
}

impl Rank {
    /// Carries out `actions`, checking that they come in an order that a probe can follow.
    fn perform(&mut self, actions: Vec<Action>) {
        for action in actions {
            let (id, answer) = match (action, &mut self.running) {
                (Action::Prepare(queued), running @ None) => {
                    *running = Some((queued.id.clone(), Vec::new()));
                    continue;
                }
                (action @ (Action::Start(step) | Action::Step(step)), Some((_, steps))) => {
                    assert_eq!(steps.is_empty(), matches!(action, Action::Start(_)));
                    steps.push(step);
                    continue;
                }
                (Action::Stop { lockstep, stop_reason }, running @ Some(_)) => {
                    let (id, steps) = running.take().unwrap();
                    (id, Answer { steps, lockstep, outcome: stop_reason.map(|it| it.0) })
                }
                (Action::HandOver { lockstep, next }, running @ Some(_)) => {
                    let (id, steps) = running.replace((next.id.clone(), Vec::new())).unwrap();
                    self.handovers += 1;
                    (id, Answer { steps, lockstep, outcome: None })
                }
                (Action::Dismiss(queued, stop_reason), _) => (
                    queued.id.clone(),
                    Answer { outcome: Some(stop_reason.0), ..Answer::default() },
                ),
                (action, running) => panic!("{action:?} while running {running:?}"),
            };
            assert_eq!(self.answers.insert(id, answer), None, "a second receipt");
        }
    }

    fn listen(&mut self, earliest: u64) {
        while let Some(message) = self.unheard.pop_front() {
            let actions = self.controller.receive(message, earliest);
            self.perform(actions);
        }
    }
}

struct World {
    ranks: Vec<Rank>,
    ballots: Vec<AtomicU64>,
    time: Duration,
    sent: i64,
    /// Whether profilers can be handed over.
    shares: bool,
    /// The numbers that the job's counter passes over in each step.
    skipped: u64,
}

/// The other ranks, as they are at one rank's boundary.
struct Others<'a>(&'a [AtomicU64], Vec<(u32, u64, Option<Id>)>);

impl Others<'_> {
    fn ballot(&self, queued: &QueuedRequest, question: Question) -> Ballot<'_> {
        // A cell for each request, which `send` numbers by its millisecond.
        let number: u64 = queued.id.as_str()[16..19].parse().unwrap();
        Ballot::of(self.0, number * 2 + question as u64)
    }

    fn selected(&self, queued: &QueuedRequest) -> impl Iterator<Item = (u64, Option<&Id>)> {
        let selected = self.1.iter().filter(|(rank, ..)| queued.spec.request.selects(*rank));
        selected.map(|(_, step, capture)| (*step, capture.as_ref()))
    }
}

impl Peers for Others<'_> {
    fn busy(&self, queued: &QueuedRequest) -> Busy {
        let is_busy =
            self.selected(queued).any(|(_, capture)| capture.is_some_and(|id| *id != queued.id));
        if is_busy { Busy::Capturing } else { Busy::No }
    }

    fn tally(&self, queued: &QueuedRequest, question: Question) -> Tally {
        self.ballot(queued, question).tally()
    }

    fn vote(&self, queued: &QueuedRequest, question: Question, step: u64) -> Tally {
        let fastest = || self.selected(queued).map(|(step, _)| step).max();
        Tally::Decided(self.ballot(queued, question).vote(step, fastest))
    }
}

impl World {
    fn new(ranks: u32) -> Self {
        let rank = |rank| Rank {
            controller: Controller { rank, ..Controller::default() },
            ..Rank::default()
        };
        Self {
            ranks: (0..ranks).map(rank).collect(),
            ballots: (0..256).map(|_| AtomicU64::new(0)).collect(),
            time: Duration::ZERO,
            sent: 0,
            shares: false,
            skipped: 0,
        }
    }

    fn send(&mut self, command: Command) -> Id {
        self.sent += 1;
        let message =
            Message { id: Id::of_save(self.sent * 1_000_000, 0), ..Message::new(command) };
        for rank in &mut self.ranks {
            // Twice, as after a monitor's death.
            rank.unheard.extend([message.clone(), message.clone()]);
        }
        message.id
    }

    fn queued(&mut self, origin: Origin, request: Request) -> Id {
        let spec = CaptureSpec::new(origin, ParsedRequest { request, warnings: Vec::new() });
        self.send(Command::Capture(Box::new(spec)))
    }

    fn now(&self, index: usize) -> Now {
        Now {
            step: self.ranks[index].step,
            skipped: self.skipped,
            time: self.time,
            wall_time: self.time,
            step_time: Some(STEP_TIME),
            exporting: false,
        }
    }

    fn step(&mut self, index: usize) {
        self.time += STEP_TIME / self.ranks.len() as u32;
        self.ranks[index].step += 1 + self.skipped;
        let others = self.ranks.iter().enumerate().filter(|(other, _)| *other != index);
        let others =
            others.map(|(_, it)| (it.controller.rank, it.step, it.controller.status().capture));
        let (others, now) = (Others(&self.ballots, others.collect()), self.now(index));
        let rank = &mut self.ranks[index];
        rank.listen(now.step);
        // As in the job, the controller sees only the boundaries that it asked for.
        if now.step >= rank.controller.wake_step() {
            let actions = rank.controller.boundary(now, &others);
            let prepared = actions.iter().find_map(|it| match it {
                Action::Prepare(queued) => Some(rank.controller.profiler_options(queued, now)),
                _ => None,
            });
            prepared.filter(|_| self.shares).inspect(|it| rank.controller.share_profiler(*it));
            rank.perform(actions);
        }
    }

    fn run(&mut self, steps: usize) {
        (0..steps * self.ranks.len()).for_each(|turn| self.step(turn % self.ranks.len()));
    }

    fn answer(&self, index: usize, id: &Id) -> &Answer {
        &self.ranks[index].answers[id]
    }
}

fn request(start_step: Start, warmup: u64, active: u64) -> Request {
    let mut request = Request::default();
    (request.start_step, request.warmup, request.active) = (start_step, warmup, active);
    request
}

fn done(steps: impl IntoIterator<Item = u64>) -> Answer {
    Answer { steps: steps.into_iter().collect(), lockstep: true, outcome: None }
}

#[test]
fn a_start_time_or_a_rounded_start_waits_without_blocking_others() {
    let mut world = World::new(2);
    let parsed = ParsedRequest { request: request(Start::Soon, 0, 2), warnings: Vec::new() };
    let plain = CaptureSpec::new(Origin::Command, parsed);
    let orders = [
        CaptureSpec { not_before_ms: Some(500), ..plain.clone() },
        CaptureSpec { round_up: 200.try_into().ok(), ..plain.clone() },
        plain,
    ];
    let ids = orders.map(|spec| world.send(Command::Capture(Box::new(spec))));
    world.run(210);
    for rank in 0..2 {
        let answers = ids.each_ref().map(|id| world.answer(rank, id).clone());
        assert_eq!(answers, [done(51..53), done(200..202), done(1..3)]);
    }
}

#[test]
fn a_withheld_request_waits_until_some_rank_has_its_verdict() {
    let mut world = World::new(2);
    let ids =
        [Start::Soon, Start::At(5)].map(|it| world.queued(Origin::Command, request(it, 0, 2)));
    for rank in &mut world.ranks {
        rank.listen(1);
        ids.iter().for_each(|id| rank.controller.set_awaits_admission(id, true));
    }
    world.run(10);
    world.ranks[0].controller.set_awaits_admission(&ids[0], false);
    world.run(10);
    for rank in 0..2 {
        assert_eq!(world.answer(rank, &ids[0]), &done(11..13));
        assert_eq!(world.answer(rank, &ids[1]).outcome, Some(Outcome::Missed));
    }
}

#[test]
fn a_counter_that_skips_numbers_gives_whole_steps_in_lockstep() {
    for shares in [false, true] {
        let mut world = World { skipped: 2, shares, ..World::new(2) };
        let asked = [(Start::At(10), 1, 2), (Start::At(29), 1, 1), (Start::At(36), 0, 1)];
        let ids = asked.map(|it| world.queued(Origin::Command, request(it.0, it.1, it.2)));
        world.run(20);
        world.step(0);
        let soon = world.queued(Origin::Command, request(Start::Soon, 0, 2));
        world.step(1);
        world.run(20);
        for rank in 0..2 {
            let answers = ids.each_ref().map(|id| world.answer(rank, id).clone());
            assert_eq!(answers, [done([15, 18]), done([33]), done([36])]);
            assert_eq!(world.answer(rank, &soon), &done([66, 69]));
        }
    }
}

#[test]
fn the_first_step_can_be_asked_for_only_before_the_job() {
    let mut world = World::new(1);
    let late = world.queued(Origin::Save, request(Start::First, 0, 1));
    world.run(2);
    assert_eq!(world.answer(0, &late).outcome, Some(Outcome::Missed));
}

#[test]
fn a_profiler_is_handed_over_to_a_profile_that_is_near_and_that_it_serves() {
    let handovers = |start, change: fn(&mut Request), is_asked_early: bool| {
        let mut world = World { shares: true, ..World::new(1) };
        let mut next = request(Start::At(start), 1, 2);
        change(&mut next);
        let first = world.queued(Origin::Command, request(Start::At(3), 0, 2));
        let early = is_asked_early.then(|| world.queued(Origin::Command, next.clone()));
        world.run(3);
        let second = early.unwrap_or_else(|| world.queued(Origin::Command, next));
        world.run(200);
        assert_eq!(world.answer(0, &first), &done(3..5));
        assert_eq!(world.answer(0, &second), &done(start + 1..start + 3));
        world.ranks[0].handovers
    };
    assert_eq!([5, 9, 100].map(|start| handovers(start, |_| (), false)), [1, 1, 0]);
    assert_eq!(handovers(5, |it| it.task = TaskKind::Dump, true), 0);
    assert_eq!(
        [true, false].map(|early| handovers(5, |it| it.record_shapes = true, early)),
        [1, 0]
    );
}

#[derive(Debug, Clone)]
enum Event {
    Step(usize),
    /// A rank's message loop reads the messages in the middle of a step.
    Listen(usize),
    Request(Origin, Box<Request>),
    Withdraw,
    Cancel,
}

const RANKS: usize = 3;

fn any_request(start: impl Strategy<Value = Start>) -> impl Strategy<Value = Box<Request>> {
    (start, 0..3u64, 1..5u64, prop::option::weighted(0.3, 1..50u64)).prop_map(
        |(start, warmup, active, duration_ms)| {
            let mut request = request(start, warmup, active);
            request.duration_ms = duration_ms;
            Box::new(request)
        },
    )
}

fn passing_time() -> impl Strategy<Value = Event> {
    prop_oneof![4 => (0..RANKS).prop_map(Event::Step), 1 => (0..RANKS).prop_map(Event::Listen)]
}

fn any_event() -> impl Strategy<Value = Event> {
    let start = prop_oneof![Just(Start::Soon), (1..60u64).prop_map(Start::At)];
    let origin = prop::sample::select(vec![Origin::Save, Origin::Command, Origin::Trigger]);
    let ranks = prop::option::of(prop::collection::vec(0..RANKS as u32, 1..3));
    let queued = (origin, any_request(start), ranks).prop_map(|(origin, mut request, ranks)| {
        (request.is_rank, request.rank_list) = (ranks.is_some(), ranks.unwrap_or_default());
        Event::Request(origin, request)
    });
    prop_oneof![60 => passing_time(), 8 => queued, 1 => Just(Event::Withdraw), 1 => Just(Event::Cancel)]
}

/// Plays `events`, and returns the requests among them.
fn play(world: &mut World, events: Vec<Event>) -> Vec<(Id, Request)> {
    let mut asked = Vec::new();
    for event in events {
        match event {
            Event::Step(index) => world.step(index),
            Event::Listen(index) => {
                let rank = &mut world.ranks[index];
                rank.listen(rank.step + 1);
            }
            Event::Request(origin, request) => {
                asked.push((world.queued(origin, *request.clone()), *request))
            }
            Event::Withdraw => drop(world.send(Command::Withdraw)),
            Event::Cancel => drop(world.send(Command::Cancel(None))),
        }
    }
    asked
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn every_selected_rank_answers_once_and_says_the_truth(events in prop::collection::vec(any_event(), 0..200)) {
        let mut world = World::new(RANKS as u32);
        let asked = play(&mut world, events);
        for rank in &mut world.ranks {
            rank.listen(rank.step + 1);
            let actions = rank.controller.exit(rank.step);
            rank.perform(actions);
        }
        for (id, request) in asked {
            let mut windows = Vec::new();
            for rank in &world.ranks {
                let answer = rank.answers.get(&id);
                prop_assert_eq!(answer.is_some(), request.selects(rank.controller.rank));
                let Some(Answer { steps, lockstep, outcome: None }) = answer else { continue };
                let first = steps[0];
                let length = request.duration_ms.map_or(request.active, |_| steps.len() as u64);
                prop_assert_eq!(steps, &Vec::from_iter(first..first + length));
                if let Start::At(start) = request.start_step {
                    prop_assert_eq!(first, start + request.warmup);
                }
                windows.extend(lockstep.then_some(steps));
            }
            prop_assert!(windows.iter().all(|window| *window == windows[0]), "{:?}", windows);
        }
    }

    #[test]
    fn ranks_keep_step_however_their_boundaries_interleave(
        rounds in prop::collection::vec((any_request(Just(Start::Soon)), prop::collection::vec(passing_time(), 0..30)), 1..MAX_WAITING),
    ) {
        let mut world = World::new(RANKS as u32);
        let events = rounds.into_iter().flat_map(|(request, rest)| [Event::Request(Origin::Command, request)].into_iter().chain(rest));
        let asked = play(&mut world, events.collect());
        world.run(600);
        for (id, _) in asked {
            let expected = done(world.answer(0, &id).steps.clone());
            prop_assert!((0..RANKS).all(|index| *world.answer(index, &id) == expected));
        }
    }
}

#[test]
fn a_request_for_now_waits_for_one_that_it_would_make_miss_its_step() {
    let mut world = World::new(1);
    let fixed = world.queued(Origin::Save, request(Start::At(4), 0, 2));
    let soon = world.queued(Origin::Command, request(Start::Soon, 0, 5));
    world.run(20);
    assert_eq!(*world.answer(0, &fixed), done(4..6));
    assert_eq!(*world.answer(0, &soon), done(7..12));
}

#[test]
fn a_trigger_gives_way_to_a_person_but_not_to_a_far_step() {
    let mut world = World::new(1);
    let saved = world.queued(Origin::Save, request(Start::At(100), 0, 2));
    let running = world.queued(Origin::Trigger, request(Start::Soon, 0, 1000));
    let waiting = world.queued(Origin::Trigger, request(Start::At(200), 0, 1));
    world.run(110);
    let cancelled = Some(Outcome::Cancelled);
    assert_eq!(*world.answer(0, &running), Answer { outcome: cancelled, ..done(1..100) });
    assert_eq!(world.answer(0, &waiting).outcome, cancelled);
    assert_eq!(*world.answer(0, &saved), done(100..102));
}

#[test]
fn the_queue_is_bounded() {
    let mut world = World::new(1);
    let ids: Vec<_> = (0..=MAX_WAITING)
        .map(|_| world.queued(Origin::Command, request(Start::At(99), 0, 1)))
        .collect();
    world.run(1);
    assert_eq!(world.ranks[0].answers.keys().collect::<Vec<_>>(), [&ids[MAX_WAITING]]);
    assert_eq!(world.answer(0, &ids[MAX_WAITING]).outcome, Some(Outcome::Failed));
}

#[test]
fn a_rank_gives_up_on_the_agreed_step_only_if_that_is_both_many_steps_and_long_away() {
    for (ahead, waits) in [(900, true), (1100, false)] {
        let mut world = World::new(2);
        world.ranks[1].step = ahead;
        let id = world.queued(Origin::Command, request(Start::Soon, 0, 1));
        world.run(1200);
        let answer = world.answer(0, &id);
        assert_eq!(
            (answer.lockstep, answer.steps[0]),
            if waits { (true, ahead + 1) } else { (false, 1) }
        );
    }
}

#[test]
fn the_time_limit_truncates() {
    let mut world = World::new(1);
    let mut endless = request(Start::Soon, 0, 1_000_000);
    endless.limits.max_seconds = 0.1;
    let id = world.queued(Origin::Command, endless);
    world.run(20);
    assert_eq!(*world.answer(0, &id), Answer { outcome: Some(Outcome::Truncated), ..done(1..11) });
}

#[test]
fn a_timed_request_needs_no_steps() {
    let mut world = World::new(1);
    let counted = world.queued(Origin::Command, request(Start::Soon, 0, 1));
    let mut timed = request(Start::Soon, 2, 1);
    timed.duration_ms = Some(50);
    let timed = world.queued(Origin::Command, timed);
    world.ranks[0].listen(1);
    for _ in 0..10 {
        world.time += STEP_TIME;
        let now = world.now(0);
        let actions = world.ranks[0].controller.stalled(now);
        world.ranks[0].perform(actions);
    }
    assert_eq!(*world.answer(0, &timed), Answer { lockstep: false, ..done([0]) });
    assert!(!world.ranks[0].answers.contains_key(&counted));
}
