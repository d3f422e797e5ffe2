//! A Rust program is paused and ended from outside. It is a child, since the crate's state is global.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use dyn_prof_monitor::control::ControlDir;
use dyn_prof_monitor::snapshot::Snapshot;
use dyn_prof_protocol::message::{self, Message};
use dyn_prof_protocol::pause::Control;
use dyn_prof_protocol::status::RankStatus;

const CHILD_DIR: &str = "CONTROL_TEST_DIR";
const TIMEOUT: Duration = Duration::from_secs(60);

fn step_when(control: &ControlDir, is_reached: impl Fn(&RankStatus) -> bool) -> u64 {
    let started = Instant::now();
    loop {
        if let Some(rank) = Snapshot::take(control).ranks().find(|rank| is_reached(rank)) {
            return rank.step;
        }
        assert!(started.elapsed() < TIMEOUT);
        std::thread::sleep(Duration::from_millis(5));
    }
}

#[test]
fn a_rust_job_pauses_steps_and_exits_with_the_status_that_was_asked() {
    if let Some(dir) = std::env::var_os(CHILD_DIR) {
        assert!(dyn_prof::init(dir));
        let started = Instant::now();
        while started.elapsed() < TIMEOUT {
            std::thread::sleep(Duration::from_millis(1));
            dyn_prof::step();
        }
        return;
    }
    let dir = tempfile::tempdir().unwrap();
    let control = ControlDir::find(dir.path()).unwrap();
    let mut job = Command::new(std::env::current_exe().unwrap());
    let mut job = job.env(CHILD_DIR, dir.path()).stdout(Stdio::null()).spawn().unwrap();
    let send = |it| Snapshot::take(&control).send(Message::new(message::Command::Control(it)));

    step_when(&control, |rank| rank.step > 0);
    send(Control::Pause { lease_ms: 60_000 }).unwrap();
    let from = step_when(&control, |rank| rank.pause().is_some());
    send(Control::Steps { from, count: 3, module: None }).unwrap();
    let has_run = |rank: &RankStatus| rank.pause().is_some_and(|it| it.why == "ran 3 steps");
    assert_eq!(step_when(&control, has_run), from + 3);
    send(Control::Terminate { code: 5, at: None, why: "a test".to_owned() }).unwrap();
    assert_eq!(job.wait().unwrap().code(), Some(5));
}
