//! Idle `dyn_prof::step()` against one `Instant::now()`, in interleaved rounds.

use std::hint::black_box;
use std::time::Instant;

const CALLS: u32 = 200_000;
const ROUNDS: usize = 101;

fn nanos_per_call(call: impl Fn()) -> f64 {
    let started = Instant::now();
    (0..CALLS).for_each(|_| call());
    started.elapsed().as_secs_f64() * 1e9 / f64::from(CALLS)
}

fn main() -> std::io::Result<()> {
    let dir = tempfile::tempdir()?;
    assert!(dyn_prof::init(dir.path()));
    let clock = || _ = black_box(Instant::now());
    let mut rounds: Vec<_> =
        (0..ROUNDS).map(|_| (nanos_per_call(dyn_prof::step), nanos_per_call(clock))).collect();
    dyn_prof::shutdown();

    rounds.sort_by(|a, b| (a.0 / a.1).total_cmp(&(b.0 / b.1)));
    let (step, clock) = rounds[ROUNDS / 2];
    println!(
        "idle dyn_prof::step() / Instant::now(): {:.2}x (target <= 2); {step:.0} ns / {clock:.0} ns",
        step / clock
    );
    Ok(())
}
