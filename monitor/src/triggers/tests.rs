//! One rank on a virtual clock.

use dyn_prof_protocol::request::parse_rules;

use super::*;

struct Job {
    triggers: Triggers,
    rank: RankSample,
    now: Duration,
    fired: Vec<(u64, Command)>,
}

impl Job {
    fn new(trigger: &str) -> Self {
        let rules = parse_rules(format!(r#"{{"triggers": [{trigger}]}}"#).as_bytes()).unwrap();
        let triggers = Triggers::new(rules.triggers, History::default());
        Self { triggers, rank: RankSample::default(), now: Duration::ZERO, fired: Vec::new() }
    }

    fn look(&mut self) {
        let firing = self.triggers.look(std::slice::from_ref(&self.rank), self.now, TICK);
        self.fired.extend(firing.map(|firing| (self.rank.step, firing.command)));
    }

    fn run(&mut self, steps: u64, ms: u64) -> &mut Self {
        for _ in 0..steps {
            self.look();
            self.now += Duration::from_millis(ms);
            self.rank.step += 1;
            self.rank.times.push(Duration::from_millis(ms));
            self.rank.times.drain(..self.rank.times.len().saturating_sub(100));
        }
        self
    }

    fn fired_in(&self) -> Vec<u64> {
        self.fired.iter().map(|(step, _)| *step).collect()
    }

    fn spec(&self, index: usize) -> &CaptureSpec {
        let Command::Capture(spec) = &self.fired[index].1 else { panic!("not a capture") };
        spec
    }
}

const SLOW: &str =
    r#"{"slow_step": {"factor": 3, "count": 2}, "cooldown_seconds": 10, "max_captures": 2}"#;

#[test]
fn only_a_long_enough_run_of_slow_enough_steps_fires() {
    let mut job = Job::new(SLOW);
    job.run(5, 10).run(5, 900).run(10_000, 10).run(1, 900).run(9, 10).run(5, 29).run(75, 10);
    assert_eq!(job.fired_in(), [0; 0]);
    job.run(2, 30).run(1, 10);
    let cause = job.spec(0).trigger.as_ref().unwrap();
    assert_eq!((cause.step, &cause.step_ms[19..]), (10_101, &[10.0, 30.0, 30.0][..]));
    assert_eq!(cause.rank, Some(0));
}

#[test]
fn a_rank_that_has_peers_is_not_named_for_being_slow() {
    let mut job = Job::new(SLOW);
    job.rank.world_size = Some(2);
    job.run(100, 10).run(2, 50).run(1, 10);
    assert_eq!(job.spec(0).trigger.as_ref().unwrap().rank, None);
}

#[test]
fn jitter_is_not_slowness() {
    assert_eq!(Job::new(SLOW).run(100, 1).run(9, 5).fired_in(), [0; 0]);
}

#[test]
fn the_cool_down_and_the_maximum_hold() {
    let mut job = Job::new(SLOW);
    for rest in [100, 100, 1000, 1000] {
        job.run(rest, 10).run(2, 50);
    }
    assert_eq!(job.run(1, 10).fired_in(), [102, 1206]);
}

#[test]
fn a_lasting_slowdown_fires_once() {
    assert_eq!(Job::new(SLOW).run(100, 10).run(5000, 2000).fired_in(), [102]);
}

#[test]
fn our_own_capture_never_fires_one_even_if_no_look_saw_it_run() {
    let mut job = Job::new(SLOW);
    job.run(100, 10).rank.is_capturing = true;
    job.run(9, 2000).rank.is_capturing = false;
    job.run(1, 2000).run(200, 10).rank.receipts += 1;
    assert_eq!(job.run(5, 90).run(200, 10).fired_in(), [0; 0]);
}

#[test]
fn every_steps_asks_for_each_multiple_once_and_in_time() {
    let mut job = Job::new(r#"{"every_steps": 500, "max_captures": 3}"#);
    job.run(3000, 10);
    let starts: Vec<_> =
        (0..job.fired.len()).map(|index| job.spec(index).request.start_step).collect();
    assert_eq!(starts, [500, 1000, 1500].map(Start::At));
    assert_eq!(job.fired_in(), [391, 891, 1391]);
}

#[test]
fn another_hosts_firing_starts_the_cool_down() {
    let mut job = Job::new(SLOW);
    job.run(100, 10).triggers.hear("slow_step", Start::Soon, Duration::from_secs(1));
    assert_eq!(job.run(5, 50).fired_in(), [0; 0]);
}

#[test]
fn looks_are_frequent_only_for_short_steps_or_while_something_is_under_way() {
    let tick_ms = |job: &mut Job| job.triggers.tick().as_millis();
    assert_eq!([10, 2, 0].map(|ms| tick_ms(Job::new(SLOW).run(100, ms))), [250, 128, 50]);
    let mut job = Job::new(SLOW);
    assert_eq!(tick_ms(job.run(100, 10).run(1, 900).run(1, 10)), 50);
    assert_eq!(tick_ms(job.run(1, 10)), 250);
    job.triggers.be_alert(job.now);
    assert_eq!([1, 200].map(|steps| tick_ms(job.run(steps, 10))), [50, 250]);
}

#[test]
fn a_stall_saves_stacks_once_but_not_in_start_up() {
    let mut job = Job::new(r#"{"stall_seconds": 60, "cooldown_seconds": 0}"#);
    for _ in 0..2 {
        for seconds in [59, 60, 600] {
            job.rank.in_step = Duration::from_secs(seconds);
            job.look();
        }
        job.rank.in_step = Duration::ZERO;
        job.run(7, 10);
    }
    assert!(matches!(job.fired[..], [(7, Command::Stacks { .. })]));
}
