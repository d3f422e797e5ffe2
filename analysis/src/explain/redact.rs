//! A history for a reader who may not learn the job's names and values.
//!
//! It keeps what the rules need to tell a rank that waits from one that is late: the calls of
//! public frameworks, and of any other call only its line and its purpose.

use super::death::telling_phrases;
use crate::activity::{Purpose, StackFacts};
use crate::finding::Frame;
use crate::history::{Ending, EventKind, History, Process, Snapshot, StackId, Symbols};
use crate::ownership::is_frameworks;

const WITHHELD: &str = "<withheld>";
/// Those in which a rank waits for its peers or its device, and our own.
const PUBLIC_PACKAGES: [&str; 4] = ["/torch/", "/jax/", "/deepspeed/", "/dyn_prof/"];

/// Without logged numbers, the job's own functions and files, and the text of its exceptions.
pub fn redact(History { symbols: private, mut processes }: History) -> History {
    let mut symbols = Symbols::default();
    let redacted =
        |stacks: &[StackId], id: StackId| stacks.get(id.index()).copied().unwrap_or(StackId::EMPTY);
    let mut stacks = vec![StackId::EMPTY];
    for call in private.all_calls() {
        let mut frame = private.frame(call);
        redact_frame(&mut frame);
        stacks.push(symbols.add_frame(redacted(&stacks, call.caller), &frame));
    }
    for Process { identity, spans } in &mut processes {
        if let Some(Ending::Exception { message, frames, .. }) = &mut identity.ending {
            *message = [vec![WITHHELD], telling_phrases(message)].concat().join(" … ");
            frames.iter_mut().for_each(redact_frame);
        }
        for span in spans {
            span.numbers.clear();
            span.samples.iter_mut().for_each(|it| it.stack = redacted(&stacks, it.stack));
            span.events.retain_mut(|it| redact_event(&mut it.kind));
            span.snapshots.iter_mut().for_each(redact_snapshot);
        }
    }
    History { symbols, processes }
}

/// Returns whether anything is left of it.
fn redact_event(kind: &mut EventKind) -> bool {
    match kind {
        EventKind::Capture { .. } | EventKind::Pause | EventKind::Watchpoints => true,
        EventKind::Compilation { function, reason, .. } => {
            (*function, *reason) = (WITHHELD.to_owned(), None);
            true
        }
        EventKind::OutOfMemory(shortage) => {
            shortage.frames.iter_mut().for_each(redact_frame);
            true
        }
        EventKind::Nan { .. } => false,
    }
}

fn redact_snapshot(Snapshot { stepping, threads, workers, .. }: &mut Snapshot) {
    let others = threads.iter_mut().chain(workers.iter_mut().map(|it| &mut it.frames));
    others.chain([&mut stepping.frames]).flatten().for_each(redact_frame);
}

fn redact_frame(frame: &mut Frame) {
    if let Some(file) = public_path(&frame.file) {
        frame.file = file;
        return;
    }
    // The rules know a purpose by these words.
    let purpose = match StackFacts::of(std::slice::from_ref(frame)).purpose {
        Some(Purpose::Checkpoint) => ".save",
        Some(Purpose::Evaluation) => ".evaluation",
        None => "",
    };
    (frame.function, frame.file) = (format!("{WITHHELD}{purpose}"), WITHHELD.to_owned());
}

/// The path of a public package's file or of Python's own, without where that is installed.
fn public_path(file: &str) -> Option<String> {
    let in_package = match file.rsplit_once("-packages") {
        Some((_, path)) => PUBLIC_PACKAGES.iter().any(|it| path.starts_with(it)).then_some(path)?,
        None if is_frameworks(file) => {
            &file[PUBLIC_PACKAGES.iter().filter_map(|it| file.rfind(it)).max()?..]
        }
        None => return file.rfind("/lib/python3").map(|at| file[at..].to_owned()),
    };
    Some(format!("/site-packages{in_package}"))
}
