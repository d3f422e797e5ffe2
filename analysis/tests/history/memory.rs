//! Which courses of memory are a leak.

use dyn_prof_analysis::explain::{Selection, Timeline, explain};
use dyn_prof_analysis::finding::{Finding, Kind};
use dyn_prof_analysis::history::{Measure, Usage};

use crate::simulation::{Job, next_random};

const STEPS: u64 = 6000;
const MIB: u64 = 1 << 20;

/// Two ranks of one host, of which those below `leaking` have `mib` more at each step.
fn growth(leaking: u32, mut mib: impl FnMut(u64) -> f64) -> Vec<Finding> {
    let mut job = Job::new(2, 0, 1000);
    for step in 0..STEPS {
        for rank in &mut job.ranks {
            let more = if rank.identity.rank < leaking { mib(step) * MIB as f64 } else { 0.0 };
            let rooms =
                [(Measure::HostRoomBytes, 9000 * MIB), (Measure::CgroupRoomBytes, 1000 * MIB)];
            let resident = (Measure::ResidentBytes, 500 * MIB + more as u64);
            rank.levels = Usage::from_iter(rooms.into_iter().chain([resident]));
        }
        job.run(step + 1, |_, _| None);
    }
    let findings = explain(&Timeline::all_in(job.finish()), &Selection::default(), "DIR").findings;
    findings.into_iter().filter(|it| it.kind == Kind::MemoryGrowth).collect()
}

#[test]
fn a_leak_has_its_rate_and_reaches_the_limit_sooner_with_each_rank_that_shares_it() {
    for (leaking, steps_left) in [(1, 10_000.0), (2, 5_000.0)] {
        let [leak] = &growth(leaking, |step| step as f64 / 10.0)[..] else { panic!() };
        let is_near = |name: &str, due: f64| (leak.evidence.figures[name] / due - 1.0).abs() < 0.02;
        assert!(is_near("bytes_per_step", MIB as f64 / 10.0), "{leak:?}");
        assert!(is_near("limit_step", STEPS as f64 + steps_left), "{leak:?}");
        assert_eq!(leak.ranks, Vec::from_iter(0..leaking));
        assert!(leak.text.contains("the cgroup's limit"));
    }
}

#[test]
fn a_leak_may_begin_late_or_lie_under_a_sawtooth() {
    assert_eq!(growth(1, |step| step.saturating_sub(4000) as f64).len(), 1);
    assert_eq!(growth(1, |step| (step % 300 + step / 4) as f64).len(), 1);
}

#[test]
fn warm_up_a_cache_a_sawtooth_a_jump_and_noise_are_no_leak() {
    let courses: [fn(u64) -> f64; 8] = [
        |step| step.min(300) as f64,
        |step| step.min(5400) as f64,
        |step| 100.0 * (step as f64).ln_1p(),
        |step| (step % 700) as f64,
        |step| (step % 3100) as f64,
        |step| if step > 5500 { 900.0 } else { 0.0 },
        |step| step as f64 / 1000.0,
        |step| (next_random(&mut (step / 200)) % 400) as f64,
    ];
    for (index, course) in courses.into_iter().enumerate() {
        assert_eq!(growth(1, course), [], "course {index}");
    }
}
