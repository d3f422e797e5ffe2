use std::ops::Range;
use std::time::Duration;

use dyn_prof_analysis::explain::{Explanation, Part, Selection, Timeline, explain};
use dyn_prof_analysis::finding::Cause::{self, *};
use dyn_prof_analysis::finding::Kind::{self, *};
use dyn_prof_analysis::history::{Event, EventKind, History, Limits, Measure, Notes, State, Usage};

use crate::simulation::{Job, Work, forward, next_random, work};

fn explain_part(history: History, selection: Selection) -> Explanation {
    explain(&Timeline::all_in(history), &selection, "run/prof")
}

fn explain_all(history: History) -> Explanation {
    explain_part(history, Selection::default())
}

type Gist = (Kind, Cause, Vec<u32>, u64);

fn gist(explanation: &Explanation) -> Vec<Gist> {
    let findings = explanation.findings.iter();
    findings.map(|it| (it.kind, it.cause, it.ranks.clone(), it.first_step.unwrap())).collect()
}

fn found(job: &mut Job) -> Vec<Gist> {
    gist(&explain_all(job.finish()))
}

fn share(explanation: &Explanation, part: Part) -> f64 {
    explanation.goodput.shares().find(|it| it.0 == part).unwrap().1
}

/// Four ranks, of which rank 2 does `extra` in step 100.
fn once(mut job: Job, extra: Work) -> Job {
    job.run(200, |rank, step| ((rank, step) == (2, 100)).then(|| extra.clone()));
    job
}

fn nap(ms: u64) -> Work {
    work(ms, State::Sleep, "nap")
}

fn with_gpus(mut job: Job) -> Job {
    job.waiting = work(0, State::Native, "log_loss");
    let levels = [(Measure::DeviceReservedBytes, 1 << 30), (Measure::DeviceClockMhz, 1900)];
    job.ranks.iter_mut().for_each(|it| it.levels = Usage::from_iter(levels));
    job
}

fn event(steps: [u64; 2], kind: EventKind) -> Notes {
    Notes {
        events: vec![Event { first_step: steps[0], last_step: steps[1], kind }],
        ..Notes::default()
    }
}

#[test]
fn a_lone_slow_step_is_blamed_on_the_rank_that_did_not_wait() {
    let at = |state| work(900, state, "odd");
    for (extra, cause) in [
        (at(State::Sleep), Code),
        (at(State::Running), Code),
        (at(State::Lock), Code),
        (at(State::Gil), Code),
        (at(State::File), Io),
        (at(State::Network), Io),
        (at(State::Native).in_torch("serialization.py"), Io),
        (at(State::Poll).in_torch("utils/data/dataloader.py"), Data),
        (at(State::Running).in_torch("_dynamo/convert_frame.py"), Compile),
        (at(State::Collecting).counted_as(Measure::GcUs), Gc),
        (at(State::Running).counted_as(Measure::CpuWaitUs), Cpu),
        (at(State::Running).counted_as(Measure::StoppedUs), Cpu),
        (at(State::Paging), Memory),
        (at(State::Held), DynProf),
    ] {
        let state = extra.state;
        assert_eq!(
            found(&mut once(Job::new(4, 0, 0), extra)),
            [(SlowStep, cause, vec![2], 100)],
            "{state:?}"
        );
    }
}

#[test]
fn repeats_are_one_finding_though_the_others_wait_a_step_later() {
    let save = work(1400, State::File, "save_checkpoint");
    let mut job = Job::new(4, 0, 0);
    job.run_with(2100, |rank, step| {
        [vec![forward(19)], Vec::from_iter((rank == 0 && step % 500 == 499).then(|| save.clone()))]
    });
    let explanation = explain_all(job.finish());
    assert_eq!(gist(&explanation), [(SlowStep, Io, vec![0], 499)]);
    assert_eq!(
        explanation.findings[0].text,
        "Every 500 steps from step 499, one takes 1.4 s, where 20.0 ms is usual. Rank 0 spent 1.4 s in \
         save_checkpoint (train.py:15), writing files. 4 times, 5.6 s lost."
    );
    let wall_ms = 2000.0 + 2100.0 * 20.0 + 5600.0;
    assert!((explanation.wall_ms - wall_ms).abs() < 1.0);
    for (part, ms) in
        [(Part::Checkpoints, 5600.0), (Part::StartUp, 2000.0), (Part::Training, 42_000.0)]
    {
        assert!((share(&explanation, part) - ms / wall_ms).abs() < 0.005, "{part:?}");
    }
}

#[test]
fn a_slow_step_right_before_another_is_not_taken_for_its_echo() {
    let mut job = Job::new(4, 0, 0);
    job.run(200, |rank, step| match (rank, step) {
        (2, 100) => Some(work(1200, State::Lock, "take_lock")),
        (2, 101) => Some(nap(900)),
        _ => None,
    });
    assert_eq!(found(&mut job), [100, 101].map(|step| (SlowStep, Code, vec![2], step)));
}

#[test]
fn a_rank_that_waits_at_a_line_of_its_own_is_not_blamed() {
    for (extra, waiting) in [
        (nap(900), State::Lock),
        (nap(900), State::File),
        (work(900, State::Lock, "take_lock"), State::Lock),
    ] {
        let job = Job { waiting: work(0, waiting, "wait_for_handle"), ..Job::new(4, 0, 0) };
        assert_eq!(found(&mut once(job, extra)), [(SlowStep, Code, vec![2], 100)]);
    }
}

/// On a core of its own, without one, and asleep.
fn polls_of_a_collective() -> [Work; 3] {
    let poll = |state| work(0, state, "poll");
    let starved = poll(State::BusyWait).counted_as(Measure::CpuWaitUs);
    [poll(State::BusyWait), starved, poll(State::SleepWait)]
}

#[test]
fn a_rank_that_polls_a_collective_is_never_blamed_for_a_slow_step() {
    for waiting in polls_of_a_collective() {
        let job = |size, late: Range<u32>, state| {
            let mut job = Job { waiting: waiting.clone(), ..Job::new(size, 0, 0) };
            job.run(200, |rank, step| {
                (step == 100 && late.contains(&rank)).then(|| work(900, state, "poll"))
            });
            job
        };
        for (size, late, state, cause) in [
            (2, 0..1, State::Running, Code),
            (4, 0..3, State::Running, Code),
            (2, 0..1, State::Lock, Code),
            (4, 0..1, State::File, Io),
        ] {
            let expected = [(SlowStep, cause, Vec::from_iter(late.clone()), 100)];
            assert_eq!(found(&mut job(size, late, state)), expected, "{size}, {state:?}");
        }
        let mut history = job(4, 0..1, State::Running).finish();
        history.processes.remove(0);
        assert_eq!(gist(&explain_all(history)), [(SlowStep, Unknown, vec![], 100)]);

        let on_gpus = Job { waiting, ..with_gpus(Job::new(4, 0, 0)) };
        let findings = found(&mut once(on_gpus, work(900, State::Native, "forward")));
        assert!(matches!(&findings[..], [(SlowStep, _, ranks, 100)] if ranks.is_empty()));
    }
}

#[test]
fn ranks_that_poll_a_collective_show_a_lasting_delay() {
    for waiting in polls_of_a_collective() {
        for (kind, from) in [(Straggler, 0), (Slowdown, 1000)] {
            let mut job = Job { waiting: waiting.clone(), ..Job::new(4, 0, 0) };
            job.run(2000, |rank, step| {
                (rank == 2 && step >= from).then(|| work(40, State::Running, "tokenize"))
            });
            let findings = Vec::from_iter(found(&mut job).into_iter().map(|it| (it.0, it.1, it.2)));
            assert_eq!(findings, [(kind, Code, vec![2])], "{:?}", waiting.state);
        }
    }
}

#[test]
fn a_rank_that_spins_on_a_flag_of_its_own_is_not_blamed() {
    let at = |state| work(900, state, "odd");
    let blamed = |size: u32, extra: &Work| {
        let mut job = Job { waiting: work(0, State::Running, "poll"), ..Job::new(size, 0, 0) };
        job.run(200, |rank, step| ((rank, step) == (0, 100)).then(|| extra.clone()));
        Vec::from_iter(found(&mut job).into_iter().map(|it| (it.1, it.2)))
    };
    for (extra, cause) in [
        (at(State::Sleep), Code),
        (work(900, State::Sleep, "poll"), Code),
        (at(State::Native).in_torch("nn/modules/linear.py"), Code),
        (at(State::Poll).in_torch("utils/data/dataloader.py"), Data),
        (at(State::Collecting).counted_as(Measure::GcUs), Gc),
    ] {
        for size in [2, 4] {
            assert_eq!(blamed(size, &extra), [(cause, vec![0])], "{size}, {:?}", extra.state);
        }
    }
    let save = at(State::File).counted_as(Measure::WrittenBytes);
    assert_eq!(blamed(2, &Work { us: 2_000_000, ..save }), [(Io, vec![0])]);
    assert_eq!(blamed(4, &at(State::Running)), [(Code, vec![0])]);
    assert_eq!(blamed(2, &at(State::Running)), [(Unknown, vec![])]);
    for state in [State::Lock, State::File, State::Network] {
        for size in [2, 4] {
            assert_eq!(blamed(size, &at(state)), [(Unknown, vec![])], "{size}, {state:?}");
        }
    }
    let job = Job { waiting: work(0, State::Running, "poll"), ..Job::new(4, 0, 0) };
    let mut history = once(job, nap(900)).finish();
    history.processes.remove(2);
    assert_eq!(gist(&explain_all(history)), [(SlowStep, Unknown, vec![], 100)]);
}

#[test]
fn a_busy_rank_is_blamed_if_the_only_other_one_waits_for_a_handle_or_its_device() {
    for (job, state) in
        [(Job::new(2, 0, 0), State::Handle), (with_gpus(Job::new(2, 0, 0)), State::Native)]
    {
        let mut job = Job { waiting: work(0, state, "log_loss"), ..job };
        job.run(200, |rank, step| {
            ((rank, step) == (1, 100)).then(|| work(900, State::Running, "tokenize"))
        });
        assert_eq!(found(&mut job), [(SlowStep, Code, vec![1], 100)], "{state:?}");
    }
}

#[test]
fn a_waiter_that_was_sampled_only_in_its_usual_sleep_is_not_blamed() {
    let mut job = Job::new(2, 0, 0);
    job.run_with(30_000, |rank, step| {
        let late = (rank == 1 && step % 100 == 50).then(|| work(60, State::File, "read_index"));
        [[nap(20)].into_iter().chain(late).collect(), Vec::new()]
    });
    let findings = found(&mut job);
    assert!(findings.iter().any(|it| (it.1, &it.2[..]) == (Io, &[1])), "{findings:?}");
    assert!(findings.iter().all(|it| !it.2.contains(&0)), "{findings:?}");
}

#[test]
fn without_the_late_ranks_history_nobody_is_blamed() {
    for waiting in [Job::new(0, 0, 0).waiting, work(0, State::Lock, "wait_for_handle")] {
        let mut history = once(Job { waiting, ..Job::new(4, 0, 0) }, nap(900)).finish();
        history.processes.drain(1..3);
        let explanation = explain_all(history);
        assert_eq!(gist(&explanation), [(SlowStep, Unknown, vec![], 100)]);
        assert!(explanation.findings[0].advice.as_ref().unwrap().contains("slow_step"));
        assert!(explanation.unseen[0].starts_with("ranks 1-2: no history"));
    }
}

#[test]
fn a_slow_collective_has_no_rank_at_fault() {
    let all_reduce = work(900, State::Lock, "exchange").in_torch("distributed/distributed_c10d.py");
    let findings =
        found(Job::new(4, 0, 0).run(200, |_, step| (step == 100).then(|| all_reduce.clone())));
    assert_eq!(findings, [(SlowStep, Communication, vec![], 100)]);
}

#[test]
fn a_host_that_waits_for_its_gpu_is_not_running_code() {
    let item = work(900, State::Native, "log_loss");
    let mut all = with_gpus(Job::new(4, 0, 0));
    assert_eq!(
        found(all.run(200, |_, step| (step == 100).then(|| item.clone()))),
        [(SlowStep, Device, vec![], 100)]
    );
    assert_eq!(
        found(&mut once(with_gpus(Job::new(4, 0, 0)), item)),
        [(SlowStep, Device, vec![], 100)]
    );
    let python = work(900, State::Running, "tokenize");
    assert_eq!(
        found(&mut once(with_gpus(Job::new(4, 0, 0)), python)),
        [(SlowStep, Code, vec![2], 100)]
    );
}

#[test]
fn native_code_beside_an_idle_gpu_is_the_hosts_own_work() {
    let decode = |ms| work(ms, State::Native, "decode").with_gpu(Measure::DeviceIdleUs);
    let mut job = with_gpus(Job::new(1, 0, 0));
    job.run(200, |_, step| (step == 100).then(|| decode(900)));
    assert_eq!(found(&mut job), [(SlowStep, Code, vec![0], 100)]);

    let mut job = with_gpus(Job::new(4, 0, 0));
    job.run(2000, |rank, step| (rank == 2 && step >= 1000).then(|| decode(40)));
    assert_eq!(found(&mut job), [(Slowdown, Code, vec![2], 1000)]);
}

#[test]
fn a_host_that_waits_for_its_queued_steps_has_lost_no_time() {
    let findings = |usual: &dyn Fn(u64) -> Work, extra: &dyn Fn(u64) -> Work| {
        let mut job = with_gpus(Job::new(1, 0, 0));
        job.waiting = forward(0);
        found(job.run_with(600, |_, step| {
            [vec![usual(step)], Vec::from_iter((step % 100 == 50).then(|| extra(step)))]
        }))
    };
    let launch = |_| forward(19).in_torch("nn/modules/linear.py");
    let read = |ms| work(ms, State::Native, "print_loss").with_gpu(Measure::DeviceBusyUs);
    assert_eq!(findings(&launch, &|_| read(900)), []);
    assert_eq!(findings(&launch, &|_| read(900).in_torch("cuda/__init__.py")), []);
    let replay = |step| forward(if (51..60).contains(&(step % 100)) { 1 } else { 19 });
    assert_eq!(findings(&|step| replay(step).in_torch("cuda/graphs.py"), &|_| read(900)), []);

    let one_longer = |step| read(if step == 350 { 3000 } else { 900 });
    assert_eq!(findings(&launch, &one_longer), [(SlowStep, Device, vec![], 350)]);
    let on_host = |_| read(900).with_gpu(Measure::DeviceIdleUs);
    assert_eq!(findings(&launch, &on_host), [(SlowStep, Code, vec![0], 50)]);
    let each_time = [(SlowStep, Device, vec![], 50)];
    assert_eq!(findings(&|_| work(19, State::Native, "item"), &|_| read(900)), each_time);
    let evaluate = work(900, State::Native, "evaluate").with_gpu(Measure::DeviceBusyUs);
    for other in [evaluate, read(900).in_torch("nn/module.py"), Work { gpu: None, ..read(900) }] {
        assert_eq!(findings(&launch, &|_| other.clone()), each_time);
    }
}

#[test]
fn a_throttled_gpu_is_blamed_though_all_hosts_wait_alike() {
    let hot = [
        (Measure::DeviceReservedBytes, 1),
        (Measure::DeviceClockMhz, 900),
        (Measure::DeviceThrottleReasons, 0x40),
    ];
    for (onset, expected) in
        [(1000, (Slowdown, Device, vec![1], 1000)), (0, (Straggler, Device, vec![1], 3))]
    {
        let mut job = with_gpus(Job::new(4, 0, 0));
        job.run(onset, |_, _| None).ranks[1].levels = Usage::from_iter(hot);
        assert_eq!(
            found(job.run(2000, |_, _| Some(work(20, State::Native, "log_loss")))),
            [expected]
        );
    }
    let mut job = with_gpus(Job::new(4, 0, 0));
    let cool =
        std::mem::replace(&mut job.run(100, |_, _| None).ranks[1].levels, Usage::from_iter(hot));
    job.run(101, |rank, _| (rank == 1).then(|| work(900, State::Native, "log_loss")));
    job.ranks[1].levels = cool;
    assert_eq!(found(job.run(200, |_, _| None)), [(SlowStep, Device, vec![1], 100)]);

    // Nor do hosts that spin meanwhile hide it.
    let mut job = Job { waiting: work(0, State::Running, "poll"), ..with_gpus(Job::new(4, 0, 0)) };
    job.run(1000, |_, _| None).ranks[1].levels = Usage::from_iter(hot);
    job.run(2000, |rank, _| (rank == 1).then(|| work(40, State::Native, "log_loss")));
    assert_eq!(found(&mut job), [(Slowdown, Device, vec![1], 1000)]);
}

#[test]
fn a_slowdown_is_found_at_its_step_also_once_it_is_rolled_up() {
    let throttled = work(4, State::Running, "forward").counted_as(Measure::CpuWaitUs);
    let mut job = Job::new(2, 0, 0);
    job.run(31_400, |_, _| None).ranks[1].levels =
        Usage::from_iter([(Measure::ThrottledUs, 20_000)]);
    let mut history = job.run(52_000, |rank, _| (rank == 1).then(|| throttled.clone())).finish();
    let explanation = explain_all(history.clone());
    assert_eq!(
        Vec::from_iter(explanation.findings.iter().map(|it| &it.text)),
        [
            "From step 31,400 on, steps take 20% longer (20.0 ms -> 24.0 ms). Rank 1 waited 4.0 ms for a core: its \
          cgroup is throttled. 82.4 s lost."
        ]
    );
    history.processes.iter_mut().for_each(|it| it.roll_up(Limits::STORED, &history.symbols));
    let [(Slowdown, Cpu, ranks, step)] = &gist(&explain_all(history))[..] else { panic!() };
    assert!(*ranks == [1] && step.abs_diff(31_400) < 520, "{step}");
}

#[test]
fn a_drift_and_a_slow_spell_say_when_they_began_and_ended() {
    let drift =
        |rank, step: u64| (rank == 0).then(|| Work { us: step.saturating_sub(500) * 20, ..nap(0) });
    let [(Slowdown, Code, ranks, step)] = &found(Job::new(2, 0, 0).run(1500, drift))[..] else {
        panic!()
    };
    assert!(*ranks == [0] && step.abs_diff(500) <= 20, "{step}");

    let spell = |rank, step| (rank == 1 && (300..400).contains(&step)).then(|| nap(200));
    let explanation = explain_all(Job::new(2, 0, 0).run(900, spell).finish());
    assert_eq!(gist(&explanation), [(Slowdown, Code, vec![1], 300)]);
    assert_eq!(explanation.findings[0].last_step, Some(399));
}

#[test]
fn short_jobs_and_frequent_stalls_are_counted_right() {
    let late = |steps, ms, is_late: fn(u64) -> bool| {
        let mut job = Job::new(2, 0, 0);
        let explanation = explain_all(
            job.run(steps, |rank, step| (rank == 1 && is_late(step)).then(|| nap(ms))).finish(),
        );
        let [it] = &explanation.findings[..] else { panic!("{:?}", explanation.findings) };
        assert_eq!((it.cause, &it.ranks[..]), (Code, &[1][..]));
        (it.kind, it.first_step.unwrap(), it.last_step.unwrap(), (it.lost_ms / ms as f64).round())
    };
    assert_eq!(late(60, 400, |step| step % 3 == 2), (SlowStep, 5, 59, 19.0));
    assert_eq!(late(200, 180, |step| step % 10 == 9), (SlowStep, 9, 199, 20.0));
    assert_eq!(late(100, 400, |step| (40..52).contains(&step)), (SlowStep, 40, 51, 12.0));
    assert_eq!(late(100, 400, |step| (40..58).contains(&step)), (Slowdown, 40, 57, 18.0));
    assert_eq!(late(30, 150, |step| step >= 15), (Slowdown, 15, 29, 15.0));
    assert_eq!(late(40, 300, |step| step >= 12), (Slowdown, 12, 39, 28.0));
    assert_eq!(late(14, 200, |_| true), (Straggler, 3, 13, 11.0));
}

#[test]
fn a_stall_soon_after_a_long_warm_up_is_found() {
    let extra = |rank, step| match (rank, step) {
        (_, 0 | 1) => Some(forward(2000 - step * 1400)),
        _ => ((rank, step) == (1, 4)).then(|| nap(2000)),
    };
    assert_eq!(found(Job::new(2, 0, 0).run(50, extra)), [(SlowStep, Code, vec![1], 4)]);
}

#[test]
fn a_slowdown_that_begins_with_a_capture_is_ours_and_a_fault_beside_watchpoints_is_not() {
    let mut job = Job::new(2, 0, 0);
    job.run(300, |_, _| None).note(1, event([300, 302], EventKind::Capture { id: "c1".into() }));
    assert_eq!(
        found(job.run(600, |rank, _| (rank == 1).then(|| forward(6)))),
        [(Slowdown, DynProf, vec![1], 300)]
    );

    let mut job = Job::new(4, 0, 0);
    job.note(2, event([0, 199], EventKind::Watchpoints));
    assert_eq!(
        found(&mut once(job, work(900, State::Running, "tokenize"))),
        [(SlowStep, Code, vec![2], 100)]
    );
}

#[test]
fn a_call_that_our_hooks_have_made_slow_enough_to_be_sampled_is_not_blamed() {
    let update = work(25, State::Native, "update").in_torch("optim/adam.py");
    let tokenize = work(25, State::Running, "tokenize");
    for (new, ours_ms, cause) in [(&update, 15, DynProf), (&update, 0, Code), (&tokenize, 15, Code)]
    {
        let mut job = Job::new(2, 0, 0);
        job.run(300, |_, _| None)
            .note(1, event([300, 599], EventKind::Capture { id: "c1".into() }));
        job.run_with(600, |rank, _| {
            let extra = [new.clone(), work(ours_ms, State::Held, "update")];
            [extra.into_iter().filter(|_| rank == 1).chain([forward(19)]).collect(), Vec::new()]
        });
        assert_eq!(found(&mut job), [(Slowdown, cause, vec![1], 300)], "{ours_ms}");
    }
}

#[test]
fn a_straggler_and_a_job_that_waits_for_data() {
    assert_eq!(
        found(Job::new(4, 0, 0).run(1000, |rank, _| (rank == 3).then(|| nap(8)))),
        [(Straggler, Code, vec![3], 3)]
    );
    let load = work(15, State::Poll, "main").in_torch("utils/data/dataloader.py");
    let explanation = explain_all(Job::new(2, 0, 0).run(1000, |_, _| Some(load.clone())).finish());
    assert_eq!(gist(&explanation), [(InputBound, Data, vec![0, 1], 3)]);
    assert!((share(&explanation, Part::Data) - 15.0 / 37.0).abs() < 0.03);
}

#[test]
fn healthy_jobs_with_warm_up_and_batches_of_any_length_get_no_finding() {
    for mut seed in 0..120u64 {
        let (ranks, steps, scale) =
            (2 + seed as u32 % 3, 12 + (seed % 7).pow(2) * 14, 1 + seed % 5 * 10);
        let label = seed;
        let mut job = Job::new(ranks, 0, 0);
        job.run_with(steps, |_, step| {
            let normal =
                (0..12).map(|_| (next_random(&mut seed) % 1000) as f64 / 1000.0).sum::<f64>() - 6.0;
            let warm_up_ms = 3000 >> (2 * step).min(20);
            [
                vec![forward(warm_up_ms + ((normal * 0.6).exp().min(5.0) * 10.0) as u64 * scale)],
                Vec::new(),
            ]
        });
        let texts =
            Vec::from_iter(explain_all(job.finish()).findings.into_iter().map(|it| it.text));
        assert!(texts.is_empty(), "{label}: {texts:?}");
    }
}

#[test]
fn a_restart_shows_and_its_gap_and_repeated_steps_are_no_goodput() {
    let mut history = Job::new(2, 0, 1000).run(400, |_, _| None).finish();
    history.absorb(
        Job::new(2, 300, 1020)
            .run(700, |rank, step| ((rank, step) == (1, 350)).then(|| nap(1000)))
            .finish(),
    );
    let explanation = explain_all(history);
    let attempts =
        explanation.attempts.iter().map(|it| (it.is_restart, it.first_step, it.last_step));
    assert_eq!(
        Vec::from_iter(attempts),
        [(false, Some(0), Some(399)), (true, Some(300), Some(699))]
    );
    assert_eq!(gist(&explanation), [(SlowStep, Code, vec![1], 350)]);
    assert!((share(&explanation, Part::Restarts) - 12.0 / 31.0).abs() < 0.005);
    assert!((share(&explanation, Part::Training) - 14.0 / 31.0).abs() < 0.005);
}

#[test]
fn a_selection_keeps_its_findings_and_judges_them_by_all_steps() {
    let history = Job::new(2, 0, 0)
        .run(1000, |rank, step| (rank == 1 && step % 700 == 100).then(|| nap(900)))
        .finish();
    let steps_in = |steps, since| {
        let findings = explain_part(history.clone(), Selection { steps, since }).findings;
        Vec::from_iter(findings.iter().map(|it| (it.first_step.unwrap(), it.last_step.unwrap())))
    };
    assert_eq!(steps_in(None, None), [(100, 800)]);
    assert_eq!(steps_in(Some(100..=100), None), [(100, 100)]);
    assert_eq!(steps_in(Some(101..=799), None), []);
    assert_eq!(steps_in(None, Some(Duration::from_secs(6))), [(800, 800)]);
    assert_eq!(steps_in(None, Some(Duration::from_secs(3))), []);
}

#[test]
fn a_loss_that_turns_nan_is_a_finding_and_a_skipped_steps_gradient_is_not() {
    let mut job = Job::new(2, 0, 0);
    for step in (10..=200).step_by(10) {
        job.run(step, |_, _| None);
        for rank in 0..2 {
            let value = |is_nan| if is_nan { f64::NAN } else { 1.0 };
            let numbers = [("loss", step >= 160 - 10 * rank), ("grad_norm", step == 20)];
            let numbers =
                numbers.map(|(name, is_nan)| (step, name.to_owned(), value(is_nan))).into();
            job.note(rank as usize, Notes { numbers, ..Notes::default() });
        }
    }
    assert_eq!(found(&mut job), [(Nan, Unknown, vec![1], 150)]);
}
