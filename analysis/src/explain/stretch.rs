//! A span, boiled down to what the rules need, so that a thousand ranks fit in memory.

use crate::activity::{Activity, Purpose, Setting, StackFacts};
use crate::history::{Measure, Span, StackId, State, Times, Usage};

/// How many shares keep their place. The rest are summed by activity.
const MAX_PLACES: usize = 8;
/// About what the kernel takes for a page fault, and to copy a byte.
const FAULT_MS: f64 = 1e-3;
const BYTE_MS: f64 = 1e-6;

/// The time that went to one activity at one place.
#[derive(Debug, Clone, Copy)]
pub struct Share {
    pub activity: Activity,
    pub purpose: Option<Purpose>,
    /// See [`StackFacts::place`].
    pub place: u32,
    /// One of those that were seen there.
    pub stack: StackId,
    pub ms: f32,
}

#[derive(Debug)]
pub struct Stretch {
    pub first_step: u64,
    pub steps: u64,
    pub start_ms: f64,
    pub wall_ms: f64,
    pub is_unusual: bool,
    /// Each step's, unless it is rolled up. A number that was passed over has 0.
    pub times_ms: Box<[f32]>,
    pub typical_ms: f32,
    pub longest_ms: f32,
    /// They add up to its wall time.
    pub shares: Box<[Share]>,
    /// The figures that the shares do not stand for.
    pub usage: Usage,
}

impl Stretch {
    pub fn new(span: &Span, stacks: &[StackFacts], setting: Setting) -> Self {
        let [_, typical_us, longest_us] = span.times.spread().unwrap_or_default();
        let times = if let Times::Each(times) = &span.times { &times[..] } else { &[] };
        let is_kept = |&(measure, _): &(Measure, u64)| match measure {
            Measure::ThrottledUs | Measure::DeviceAllocRetries => true,
            Measure::DeviceClockMhz | Measure::DeviceThrottleReasons => true,
            Measure::ReadBytes | Measure::WrittenBytes | Measure::MajorFaults => span.is_unusual,
            _ => false,
        };
        Self {
            first_step: span.first_step,
            steps: span.steps,
            start_ms: ms(span.start_us),
            wall_ms: ms(span.wall_us),
            is_unusual: span.is_unusual,
            times_ms: times.iter().take(span.steps as usize).map(|&us| ms(us) as f32).collect(),
            typical_ms: ms(typical_us) as f32,
            longest_ms: ms(longest_us) as f32,
            shares: pooled(shares(span, stacks, setting)),
            usage: span.usage.iter().filter(is_kept).collect(),
        }
    }

    pub fn next_step(&self) -> u64 {
        self.first_step.saturating_add(self.steps)
    }
}

fn ms(us: u64) -> f64 {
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
        State::Running | State::Native => Counted::Running,
        State::Collecting => Counted::Collecting,
        State::Held => Counted::Held,
        _ => Counted::Blocked,
    }
}

/// Counters say exactly how long a thread ran, waited for a core or was blocked. The samples, which
/// are few, say only how each of those times is divided.
fn shares(span: &Span, stacks: &[StackFacts], setting: Setting) -> Vec<Share> {
    let mut sampled = [0.0; 4];
    span.samples.iter().for_each(|it| sampled[counted(it.state) as usize] += ms(it.us));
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
    let is_counted = cpu + wait > 0.0 && span.samples.iter().all(|it| it.state != State::Unknown);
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

    // In an unusual step, an early sample says nothing of what held it up afterwards.
    let unseen =
        if span.is_unusual && blocked > 0.0 { (asleep - 1.5 * blocked).max(0.0) } else { 0.0 };
    asleep -= unseen;

    let totals = [on_core, asleep, collecting, held];
    let (in_kernel, kernel_share) = kernel_work(&span.usage);
    let mut shares = Vec::with_capacity(span.samples.len() + 6);
    for sample in &span.samples {
        let (facts, class) = (stacks.get(sample.stack.index()), counted(sample.state) as usize);
        let facts = facts.copied().unwrap_or_default();
        let activity = match facts.activity(sample.state, setting) {
            Activity::Sleeping if span.is_unusual && span.usage.get(Measure::Naps) >= 3 => {
                Activity::Napping
            }
            activity => activity,
        };
        let ms = (ms(sample.us) * totals[class] / sampled[class].max(f64::MIN_POSITIVE)) as f32;
        let share =
            Share { activity, purpose: facts.purpose, place: facts.place, stack: sample.stack, ms };
        match activity {
            Activity::Computing | Activity::Native if kernel_share > 0.0 && class == 0 => shares
                .extend([
                    Share { activity: in_kernel, ms: ms * kernel_share, ..share },
                    Share { ms: ms * (1.0 - kernel_share), ..share },
                ]),
            _ => shares.push(share),
        }
    }
    let busy = if setting.has_device { Activity::Native } else { Activity::Computing };
    let unsampled =
        [busy, Activity::Unknown, Activity::Collecting].into_iter().zip(totals).zip(sampled);
    let unplaced = unsampled.filter(|it| it.1 == 0.0).map(|it| it.0);
    let unplaced = unplaced.chain([
        (Activity::WithoutCore, without_core),
        (Activity::Stopped, stopped),
        (Activity::Unknown, unseen),
    ]);
    shares.extend(unplaced.map(|(activity, ms)| Share {
        activity,
        purpose: None,
        place: 0,
        stack: StackId::EMPTY,
        ms: ms as f32,
    }));
    shares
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

fn pooled(mut shares: Vec<Share>) -> Box<[Share]> {
    let merge = |shares: &mut Vec<Share>| {
        let key = |it: &Share| {
            let purpose = it.purpose.map_or(0, |it| it as u64 + 1);
            u64::from(it.place) << 16 | (it.activity as u64) << 8 | purpose
        };
        shares.sort_unstable_by_key(key);
        shares.dedup_by(|next, kept| {
            let is_same = key(next) == key(kept);
            if is_same {
                (kept.ms, kept.stack) = (kept.ms + next.ms, kept.stack.max(next.stack));
            }
            is_same
        });
    };
    shares.retain(|it| it.ms > 0.0);
    merge(&mut shares);
    if shares.len() > MAX_PLACES {
        shares.select_nth_unstable_by(MAX_PLACES, |a, b| b.ms.total_cmp(&a.ms));
        shares[MAX_PLACES..].iter_mut().for_each(|it| (it.place, it.stack) = (0, StackId::EMPTY));
        merge(&mut shares);
    }
    shares.as_slice().into()
}
