//! `generate_history DIR HOSTS STEPS`: the history of a large job, for benchmarks.
//!
//! One host of 8 ranks is simulated, with steps of 400 ms, stacks 40 deep, a checkpoint every 500
//! steps and a logged loss. The others are copies, and only rank 3 of the first has a slow step.

#[path = "../tests/history/simulation.rs"]
mod simulation;

use std::error::Error;
use std::path::PathBuf;

use dyn_prof_analysis::history::{Encoder, History, Limits, Measure, Notes, Process, State, Usage};

use self::simulation::{Job, TORCH, Work, frame, next_random, work};

const RANKS: u32 = 8;
/// A real host has one of each rank in a block, which would take long to generate.
const BATCHES_IN_BLOCK: usize = 128;
/// The most that a host keeps in full, just before it rolls up a file.
const FULL_STEPS: u64 = 12_500;

/// Somewhere in a model, at one of 2,000 places.
fn in_model(ms: u64, random: u64) -> Work {
    let mut work = work(ms, State::Native, &format!("Layer{}.forward", random % 40));
    let library = |name: String| frame(&name, &format!("{TORCH}/nn/modules/module.py"));
    work.frames.splice(1..1, (0..36).map(|depth| library(format!("call_{depth}"))));
    work.frames.insert(0, library(format!("operator_{}", random / 40 % 50)));
    work
}

/// With one rank more, which has the slow step.
fn simulate(steps: u64, hosts: u32) -> Job {
    let (mut job, mut seed) = (Job::new(RANKS + 1, 0, 1_800_000_000), 1);
    let places = Vec::from_iter((0..2000).map(|random| in_model(0, random)));
    for rank in &mut job.ranks {
        rank.identity.world_size = Some(hosts * RANKS);
        let counters =
            [Measure::SystemUs, Measure::CpuWaitUs, Measure::MinorFaults, Measure::ReadBytes];
        let levels =
            counters.map(|it| (it, 200)).into_iter().chain([(Measure::ResidentBytes, 5 << 30)]);
        rank.levels = Usage::from_iter(levels);
    }
    for end in 1..=steps {
        job.run_with(end, |rank, step| {
            let mut random = || next_random(&mut seed);
            let mut parts = Vec::from_iter((0..3).map(|_| Work {
                us: 120_000 + random() % 20_000,
                ..places[random() as usize % 2000].clone()
            }));
            if step == 4310 {
                let collecting = work(8800, State::Collecting, "forward").counted_as(Measure::GcUs);
                let waiting = work(8800, State::Lock, "train_step").in_torch("autograd/graph.py");
                parts.push(if rank == RANKS { collecting } else { waiting });
            }
            parts.extend((step % 500 == 499).then(|| work(14_000, State::File, "save_checkpoint")));
            [parts, Vec::new()]
        });
        for rank in 0..=RANKS as usize {
            job.note(
                rank,
                Notes {
                    numbers: vec![(end - 1, "loss".into(), 1.0 / end as f64)],
                    ..Notes::default()
                },
            );
        }
    }
    job
}

/// What is rolled up, and the rest in batches as they were handed over.
fn stored(mut job: Job) -> [History; 2] {
    let first_full = job.step.saturating_sub(FULL_STEPS);
    let mut older = job.finish();
    let mut recent = History { symbols: older.symbols.clone(), processes: Vec::new() };
    for process in &mut older.processes {
        let spans =
            process.spans.split_off(process.spans.partition_point(|it| it.first_step < first_full));
        let batches = spans
            .into_iter()
            .map(|span| Process { identity: process.identity.clone(), spans: vec![span] });
        recent.processes.extend(batches);
        process.roll_up(Limits::STORED, &older.symbols);
    }
    recent.processes.sort_by_key(Process::end_us);
    [older, recent]
}

fn main() -> Result<(), Box<dyn Error>> {
    let [dir, hosts, steps] = &Vec::from_iter(std::env::args().skip(1))[..] else {
        return Err("give DIR HOSTS STEPS".into());
    };
    let (dir, hosts, steps) = (PathBuf::from(dir).join("history"), hosts.parse()?, steps.parse()?);
    std::fs::create_dir_all(&dir)?;
    let parts = stored(simulate(steps, hosts));
    for host in 0..hosts {
        for (mut history, part) in parts.clone().into_iter().zip(["older", "1"]) {
            history.processes.retain(|it| it.identity.rank != if host == 0 { 3 } else { RANKS });
            for Process { identity, .. } in &mut history.processes {
                identity.rank =
                    if identity.rank == RANKS { 3 } else { identity.rank + host * RANKS };
                (identity.token, identity.host) =
                    (u64::from(identity.rank) + 1, format!("node{host}"));
            }
            let History { symbols, mut processes } = history;
            let (mut encoder, mut file) = (Encoder::new(1), Vec::new());
            while !processes.is_empty() {
                let processes = processes.drain(..BATCHES_IN_BLOCK.min(processes.len())).collect();
                file.extend(encoder.encode([History { symbols: symbols.clone(), processes }])?);
            }
            std::fs::write(dir.join(format!("node{host}.{part}.history")), file)?;
        }
    }
    Ok(())
}
