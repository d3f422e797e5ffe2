//! What a kind of work is called in a finding, and what to do about it.

use crate::finding::Frame;
use crate::work::Work;

/// " in write (io.py:3) under save (train.py:88), on files", as far as that is known.
pub fn whereabouts(frames: &[Frame], work: Option<Work>) -> String {
    let mut place = frames.first().map(|it| format!(" in {}", it.brief())).unwrap_or_default();
    let caller = frames.get(1).filter(|it| !it.function.ends_with('>'));
    place.extend(caller.map(|it| format!(" under {}", it.brief())));
    match work.and_then(doing) {
        Some(doing) => format!("{place}{} {doing}", if place.is_empty() { "" } else { "," }),
        None => place,
    }
}

fn doing(work: Work) -> Option<&'static str> {
    Some(match work {
        Work::Python => "running its own code",
        Work::Library => "in a library that it calls",
        Work::Framework | Work::Launches => "in the framework",
        Work::Sleep => "asleep",
        Work::Files => "on files",
        Work::Network => "on the network",
        Work::Loader => "waiting for data",
        Work::Gc => "in Python's garbage collector",
        Work::Compile => "compiling",
        Work::Wait => "waiting for a lock, a thread or a process",
        Work::Paging => "on page faults",
        Work::Collective => "in a collective",
        Work::Device => "waiting for the device",
        Work::Idle => "waiting for requests",
        Work::DynProf => "in dyn_prof's own work",
        Work::Unseen => return None,
    })
}

pub fn advice(work: Option<Work>) -> &'static str {
    match work.unwrap_or_default() {
        Work::Python | Work::Library => {
            "Do that work less often, with tensor operations, or in the loader's workers."
        }
        Work::Sleep => "Remove the sleep, or wait for the event that it stands for.",
        Work::Files | Work::Network => "Do that less often, or on a thread of its own.",
        Work::Loader => "Give the loader more workers, or make samples cheaper to load.",
        Work::Gc => {
            "Call gc.freeze() after setting up, or gc.disable() and collect at the same step on \
             every rank."
        }
        Work::Compile => {
            "Keep shapes and arguments fixed. TORCH_LOGS=recompiles says what changed."
        }
        Work::Wait => "Profile again with --with-stack to see what the other threads do meanwhile.",
        Work::Paging => "See whether the host is short of memory, and reuse large buffers.",
        _ => "`dyn-prof explain` says how often that happens over the whole run.",
    }
}
