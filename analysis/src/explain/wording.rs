//! A verdict as a sentence, and what to do about it.

use std::collections::BTreeSet;
use std::ops::Range;

use super::Run;
use super::blame::Verdict;
use super::detail::Detail;
use crate::activity::{Activity, Purpose};
use crate::history::EventKind;
use crate::words::{self, millis};

/// "Rank 5 (node-17)", or "Ranks 5-7".
pub fn who(ranks: &BTreeSet<u32>, host: Option<&str>) -> String {
    let listed = words::some_ranks(ranks.iter().copied());
    let host = host.filter(|_| ranks.len() == 1).map(|it| format!(" ({it})")).unwrap_or_default();
    format!("{}{}{host}", listed[..1].to_uppercase(), &listed[1..])
}

/// Who did what, for `ms` of a step.
pub fn sentence(verdict: &Verdict, ms: f64) -> String {
    let time = millis(ms);
    let at = verdict.place.as_ref().map(|it| format!(" in {}", it.brief())).unwrap_or_default();
    if verdict.ranks.is_empty() {
        return match verdict.activity {
            Activity::Device => format!("The job waited {time} for its device{at}."),
            Activity::Collective => {
                format!("Every rank waited {time} for a collective{at}, and none was late.")
            }
            Activity::Polling => format!("Every rank waited {time} for the network{at}."),
            Activity::Ours => "That was dyn_prof's own work.".to_owned(),
            _ => "The history does not show why.".to_owned(),
        };
    }
    let did = match (verdict.activity, &verdict.detail) {
        (Activity::Ours, Some(Detail::Event(event))) => {
            let work = match event {
                EventKind::Capture { id } => format!("capture {id}"),
                EventKind::Pause => "pause".to_owned(),
                _ => "watchpoints".to_owned(),
            };
            let listed = words::some_ranks(verdict.ranks.iter().copied());
            return format!("It came with dyn_prof's own {work}, on {listed}.");
        }
        (_, Some(Detail::Throttled)) => {
            format!("waited {time} for a core: its cgroup is throttled")
        }
        (_, Some(Detail::Writing)) => format!("spent {time}{at}, writing files"),
        (_, Some(Detail::Reading)) => format!("spent {time}{at}, reading files"),
        (_, Some(Detail::DeviceThrottled { mhz })) => {
            format!("had its GPU's clock held down to {mhz} MHz, by heat or a fault")
        }
        (_, Some(Detail::AllocatorRetries(count))) => {
            format!("ran short of device memory, and its allocator retried {count} times")
        }
        (_, Some(Detail::Event(EventKind::Compilation { function, reason, .. }))) => {
            let reason =
                reason.as_ref().map(|it| format!(" again, because {it}")).unwrap_or_default();
            format!("spent {time}{at}, compiling {function}{reason}")
        }
        (Activity::Computing | Activity::Native, _) if at.is_empty() => {
            format!("ran for {time} more")
        }
        (Activity::Computing | Activity::Native, _) => format!("spent {time}{at}, running"),
        (Activity::Sleeping | Activity::Napping, _) => format!("slept for {time}{at}"),
        (Activity::Joining, _) => {
            format!("waited {time}{at} for another of its threads or processes")
        }
        (Activity::Locked, _) => format!("waited {time}{at} for a lock"),
        (Activity::Contending, _) => {
            format!("waited {time} for the GIL, which another of its threads held")
        }
        (Activity::Loading, _) => format!("waited {time} for data{at}"),
        (Activity::Files, _) => format!("spent {time}{at} on files or a pipe"),
        (Activity::Network | Activity::Polling, _) => format!("waited {time}{at} for the network"),
        (Activity::Collecting, _) => format!("spent {time} in Python's garbage collector"),
        (Activity::Compiling, _) => format!("spent {time}{at}, compiling"),
        (Activity::WithoutCore, _) => format!("waited {time} for a core"),
        (Activity::Stopped, _) => {
            format!("had no core for {time}: it was stopped or frozen, or its machine was")
        }
        (Activity::Paging, _) => format!("spent {time}{at} on page faults"),
        (Activity::Ours, _) => format!("spent {time} in dyn_prof's own work"),
        (Activity::Device, _) => format!("waited {time} for its device{at}"),
        (Activity::Collective | Activity::Serving | Activity::Unknown, _) => {
            format!("was held for {time}{at}")
        }
    };
    format!("{} {did}.", who(&verdict.ranks.iter().copied().collect(), None))
}

pub fn advice(verdict: &Verdict, steps: Range<u64>, run: &Run) -> String {
    let (dir, is_lasting) = (run.dir, steps.end.saturating_sub(steps.start) > 1);
    let flamegraph = || {
        let rank = verdict.ranks.first().map(|it| format!(" --rank-list {it}")).unwrap_or_default();
        let steps = words::span(steps.start, steps.end.saturating_sub(1));
        format!(
            "`dyn-prof history {dir} --steps {steps}{rank} --flamegraph slow.svg` shows the calls."
        )
    };
    let profile = || {
        match is_lasting {
        true => format!("`dyn-prof profile {dir} --with-modules` shows it while it lasts."),
        false => r#"To profile it when it comes again, put {"triggers": [{"slow_step": {"count": 1}}]} in rules.json."#.to_owned(),
    }
    };
    let text = match (verdict.activity, &verdict.detail, verdict.purpose) {
        (Activity::Ours, Some(Detail::Event(EventKind::Watchpoints)), _) => {
            "Remove the watchpoints, or check fewer steps with them."
        }
        (Activity::Ours, ..) => {
            "This delay was dyn_prof's, not the job's. If the job stays slow afterwards, please report that."
        }
        (_, Some(Detail::Throttled), _) => {
            "Raise the container's CPU limit, or use fewer threads and loader workers."
        }
        (_, Some(Detail::DeviceThrottled { .. }), _) => {
            "Check its cooling and power: `nvidia-smi -q -d PERFORMANCE` on that host."
        }
        (_, Some(Detail::AllocatorRetries(_)), _) => {
            "Use less memory, or try PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True."
        }
        _ if verdict.ranks.is_empty() => return profile(),
        (.., Some(Purpose::Checkpoint)) => {
            "Save less often, or in the background, as torch.distributed.checkpoint.async_save does."
        }
        (.., Some(Purpose::Evaluation)) => {
            "Evaluate less often, or share the work among all ranks."
        }
        (Activity::Loading, ..) if !is_lasting => {
            let text =
                "Look for a sample that is slow to load, and keep loader workers between epochs.";
            return format!("{text} {}", flamegraph());
        }
        (Activity::Loading, ..) => {
            "Give the loader more workers and keep them between epochs, or make samples cheaper to load."
        }
        (Activity::Collecting, ..) => {
            "Call gc.freeze() after setting up, or gc.disable() and collect at the same step on every rank."
        }
        (Activity::Compiling, ..) => {
            "Keep shapes and arguments fixed, or mark them dynamic. TORCH_LOGS=recompiles or JAX_EXPLAIN_CACHE_MISSES=1 says more."
        }
        (Activity::WithoutCore, ..) => {
            "See what else runs on that host, and how many threads and loader workers share its cores."
        }
        (Activity::Stopped, ..) => {
            "Look for what sent SIGSTOP, froze the cgroup or paused the virtual machine."
        }
        (Activity::Paging, ..) => {
            "See whether the host is short of memory, and reuse large buffers."
        }
        (Activity::Contending, ..) => {
            return format!(
                "`dyn-prof stacks {dir}` shows the other threads. Move their work to a process."
            );
        }
        _ if verdict.place.is_none() => return profile(),
        _ => return flamegraph(),
    };
    text.to_owned()
}
