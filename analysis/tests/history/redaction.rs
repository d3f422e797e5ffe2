use dyn_prof_analysis::explain::{Selection, Timeline, explain, redact};
use dyn_prof_analysis::finding::{Cause, Finding, Kind};
use dyn_prof_analysis::history::{
    Ending, Event, EventKind, History, Notes, Snapshot, State, Whereabouts, Worker,
};

use crate::simulation::{Job, TORCH, frame, work};

/// As rank 0 sees them, when the others are on a far host.
fn findings(mut near: History) -> Vec<Finding> {
    let far = History { symbols: near.symbols.clone(), processes: near.processes.split_off(1) };
    let timelines = Vec::from_iter([near, redact(far)].into_iter().flat_map(Timeline::all_in));
    explain(&timelines, &Selection::default(), "prof").findings
}

fn raised(message: &str, file: &str) -> Option<Ending> {
    Some(Ending::exception("RuntimeError", message, vec![frame("call", file)]))
}

#[test]
fn no_name_or_value_of_the_jobs_is_left() {
    let mut job = Job::new(1, 0, 0);
    job.run(50, |_, step| (step == 30).then(|| work(900, State::Sleep, "private")));
    let kind = EventKind::Compilation {
        function: "private".into(),
        reason: Some("private".into()),
        us: 1,
    };
    let events = vec![Event { first_step: 50, last_step: 50, kind }];
    job.note(0, Notes { numbers: vec![(50, "private".into(), f64::NAN)], events });
    let frames = vec![
        frame("wait", "/private/lib/python3.12/threading.py"),
        frame("barrier", "/private/site-packages/torch/distributed/distributed_c10d.py"),
        frame("backward", "/private/torch/autograd/graph.py"),
        frame("private", "/env/lib/python3.12/site-packages/private/torch/nn/layers.py"),
        frame("save_private", "/job/torch/private.py"),
    ];
    job.ranks[0].recording.add_snapshot(Snapshot {
        stepping: Whereabouts { state: State::Lock, frames: frames.clone() },
        threads: vec![frames.clone()],
        workers: vec![Worker { pid: 1, state: State::Lock, frames: frames.clone() }],
        ..Snapshot::default()
    });
    job.ranks[0].identity.ending = Some(Ending::exception("KeyError", "private", frames));

    let left = format!("{:?}", redact(job.finish()));
    assert!(!left.contains("private") && !left.contains("train.py"), "{left}");
    for kept in ["/lib/python3.12/threading.py", "barrier", "backward", "<withheld>.save"] {
        assert!(left.contains(kept), "{kept}");
    }
}

#[test]
fn the_late_rank_is_still_told_from_those_that_wait() {
    for late in 0..3 {
        let mut job = Job::new(3, 0, 0);
        job.run(200, |rank, step| {
            ((rank, step) == (late, 100)).then(|| work(900, State::Lock, "acquire"))
        });
        let [found] = &findings(job.finish())[..] else { panic!("not one finding") };
        assert_eq!(
            (found.kind, found.cause, &*found.ranks),
            (Kind::SlowStep, Cause::Code, &[late][..])
        );
    }
}

#[test]
fn the_first_error_is_still_told_from_one_that_it_set_off() {
    let mut job = Job::new(3, 0, 0);
    job.run(50, |_, _| None);
    let lost = raised("[gloo] Connection closed by peer", &format!("{TORCH}/autograd/graph.py"));
    for (rank, ending) in job.ranks.iter_mut().zip([lost.clone(), lost, raised("bad", "a.py")]) {
        rank.identity.ending = ending;
    }
    let [found] = &findings(job.finish())[..] else { panic!("not one finding") };
    assert_eq!((found.kind, &*found.ranks), (Kind::Death, &[2][..]));
}
