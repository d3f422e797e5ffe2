//! How a span's wall time is divided among activities and places.

use super::pool::{Pool, Share};
use crate::activity::{Activity, Setting};
use crate::history::{Measure, Span, StackId, State, Usage};

/// About what the kernel takes for a page fault, and to copy a byte.
const FAULT_MS: f64 = 1e-3;
const BYTE_MS: f64 = 1e-6;

pub fn ms(us: u64) -> f64 {
    us as f64 / 1e3
}

/// Which counter a sample's time is in.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Counted {
    Running,
    Blocked,
    Collecting,
    Held,
}

fn counted(state: State) -> Counted {
    match state {
        _ if state.is_running() => Counted::Running,
        State::Collecting => Counted::Collecting,
        State::Held => Counted::Held,
        _ => Counted::Blocked,
    }
}

/// Counters say exactly how long a thread ran, waited for a core or was blocked. The samples, which
/// are few, say only how each of those times is divided.
pub fn shares(span: &Span, pool: &mut Pool, setting: Setting) -> Box<[Share]> {
    let (mut sampled_us, mut busy_wait_ms, mut is_state_known) = ([0u64; 4], 0.0, true);
    for sample in &span.samples {
        let sum = &mut sampled_us[counted(sample.state) as usize];
        *sum = sum.saturating_add(sample.us);
        if sample.state == State::BusyWait {
            busy_wait_ms += ms(sample.us);
        }
        is_state_known &= sample.state != State::Unknown;
    }
    let sampled = sampled_us.map(ms);
    let [running, blocked, _, held] = sampled;
    let figure = |measure| ms(span.usage.get(measure));

    let mut left = ms(span.wall_us);
    let mut take = |ms: f64| {
        let taken = ms.clamp(0.0, left);
        left -= taken;
        taken
    };
    let stopped = take(figure(Measure::StoppedUs));
    let collecting = take(figure(Measure::GcUs));
    let held = take(held);
    let (cpu, wait) = (figure(Measure::CpuUs), figure(Measure::CpuWaitUs));
    let is_counted = cpu + wait > 0.0 && is_state_known;
    let rest = take(f64::MAX);
    let runnable = match is_counted {
        true => (cpu + wait - collecting).clamp(0.0, rest),
        false => rest * running / (running + blocked).max(f64::MIN_POSITIVE),
    };
    let mut without_core = runnable * wait / (cpu + wait).max(f64::MIN_POSITIVE);
    let (on_core, mut asleep) = (runnable - without_core, rest - runnable);
    // It was always seen to run, and yet used no CPU: a hypervisor had given its core to another.
    if span.is_unusual && blocked == 0.0 && running > rest * 0.7 {
        without_core += std::mem::take(&mut asleep);
    }
    // A rank that lacks a core while it polls holds nobody up.
    let polling_without_core = without_core * busy_wait_ms / running.max(f64::MIN_POSITIVE);

    // In an unusual step, an early sample says nothing of what held it up afterwards.
    let unseen =
        if span.is_unusual && blocked > 0.0 { (asleep - 1.5 * blocked).max(0.0) } else { 0.0 };
    asleep -= unseen;

    let totals = [on_core, asleep, collecting, held];
    let (in_kernel, kernel_share) = kernel_work(&span.usage);
    let ms_per_us: [f64; 4] = std::array::from_fn(|it| totals[it] / sampled_us[it].max(1) as f64);
    let naps = span.is_unusual && span.usage.get(Measure::Naps) >= 3;
    let on_host = share_on_host(span, on_core, running);
    for sample in &span.samples {
        let class = counted(sample.state);
        let mut ms = (sample.us as f64 * ms_per_us[class as usize]) as f32;
        match pool.facts(sample.stack).activity(sample.state, setting) {
            Activity::Sleeping if naps => pool.add(sample.stack, Activity::Napping, ms),
            activity @ (Activity::Computing | Activity::Native) if class == Counted::Running => {
                pool.add(sample.stack, in_kernel, ms * kernel_share);
                ms *= 1.0 - kernel_share;
                pool.add(sample.stack, Activity::Computing, ms * on_host);
                pool.add(sample.stack, activity, ms * (1.0 - on_host));
            }
            activity => pool.add(sample.stack, activity, ms),
        }
    }
    let busy = if setting.has_device { Activity::Native } else { Activity::Computing };
    let unsampled =
        [busy, Activity::Unknown, Activity::Collecting].into_iter().zip(totals).zip(sampled);
    let unplaced = unsampled.filter(|it| it.1 == 0.0).map(|it| it.0);
    let unplaced = unplaced.chain([
        (Activity::WithoutCore, without_core - polling_without_core),
        (Activity::Collective, polling_without_core),
        (Activity::Stopped, stopped),
        (Activity::Unknown, unseen),
    ]);
    unplaced.for_each(|(activity, ms)| pool.add(StackId::EMPTY, activity, ms as f32));
    pool.take()
}

/// The share of a thread's time in native code that cannot have been a wait for its GPU, since that
/// was not busy for so long.
fn share_on_host(span: &Span, on_core_ms: f64, sampled_ms: f64) -> f32 {
    let idle_us = span.usage.get(Measure::DeviceIdleUs);
    if idle_us == 0 {
        return 0.0;
    }
    let native = span.samples.iter().filter(|it| it.state == State::Native);
    let native_ms = native.map(|it| ms(it.us)).sum::<f64>() * on_core_ms / sampled_ms;
    let busy_ms = ms(span.wall_us.saturating_sub(idle_us));
    if native_ms > busy_ms { (1.0 - busy_ms / native_ms) as f32 } else { 0.0 }
}

/// What the kernel was doing for a thread that looked busy, and for what share of its time.
fn kernel_work(usage: &Usage) -> (Activity, f32) {
    let total = |a, b| usage.get(a) as f64 + usage.get(b) as f64;
    let copying_ms = total(Measure::ReadBytes, Measure::WrittenBytes) * BYTE_MS;
    let faulting_ms = (total(Measure::MinorFaults, Measure::MajorFaults)
        + 30.0 * usage.get(Measure::MajorFaults) as f64)
        * FAULT_MS;
    let (system_ms, cpu_ms) = (ms(usage.get(Measure::SystemUs)), ms(usage.get(Measure::CpuUs)));
    // What is read goes to fresh pages, so reading explains a fault for each.
    let activity = if copying_ms * 2.0 >= faulting_ms { Activity::Files } else { Activity::Paging };
    let is_explained = system_ms > cpu_ms / 2.0 && copying_ms.max(faulting_ms) > system_ms / 20.0;
    (activity, if is_explained { (system_ms / cpu_ms.max(system_ms)) as f32 } else { 0.0 })
}
