//! The task `memory`: the runtime's probe logs allocations, and this judges and writes them.

use std::fs::File;
use std::io;

use dyn_prof_analysis::memory::{Event, Log, Report};
use dyn_prof_monitor::control::{result_names, to_json};
use dyn_prof_protocol::FORMAT;
use dyn_prof_protocol::receipt::{Outcome, Receipt};
use serde::Serialize;

use crate::capture::{Capture, Scratch};
use crate::memory::MIB;

/// The rows of each list that a receipt has. The file has all.
const RECEIPT_ROWS: usize = 10;
/// With fewer, what is made once cannot be told from what is made in each.
const MIN_STEPS: usize = 3;
/// Judging a log takes this many times its size.
const MEMORY_FACTOR: f64 = 3.0;

#[derive(Serialize)]
struct Stored<'a> {
    format: u32,
    #[serde(flatten)]
    report: &'a Report,
}

/// The bytes that the log of `capture` may take.
pub fn room(capture: &Capture) -> u64 {
    (capture.spec().request.limits.max_memory_mb * MIB / MEMORY_FACTOR) as u64
}

/// Has `log` judged and written as `capture` is finished. What its probe has written to
/// [`Capture::trace_path`] is a device allocator's snapshot.
pub fn deliver(capture: &Capture, log: Log) {
    let own = capture.clone();
    capture.on_finish(move |receipt| {
        if let Err(error) = write(&own, log, receipt) {
            receipt.downgrade(Outcome::Failed, format!("{error}; mend that, or set prof_dir"));
        }
    });
}

fn write(capture: &Capture, log: Log, receipt: &mut Receipt) -> io::Result<()> {
    let count = |wanted: fn(&Event) -> bool| log.events.iter().filter(|it| wanted(&it.1)).count();
    receipt.events = Some(count(|it| matches!(it, Event::Allocated { .. })) as u64);
    if count(|it| matches!(it, Event::Step(_))) < MIN_STEPS {
        capture.warn(format!(
            "to tell what stays behind takes {MIN_STEPS} steps or more; raise active"
        ));
    }
    let Ok(report) = Report::of(log) else {
        let reason =
            "the job has left too little memory to judge its allocations; ask for fewer steps";
        receipt.downgrade(Outcome::Failed, reason.to_owned());
        return Ok(());
    };
    let text = to_json(&Stored { format: FORMAT, report: &report })?;
    receipt.memory = Some(report.shortened(RECEIPT_ROWS));

    let names = |suffix| result_names(capture.rank, suffix);
    receipt
        .files
        .push(capture.write_results(|dir| dir.draft_of(&text)?.publish(names(".memory.json")))?);
    if let Some(snapshot) = capture.written(Scratch::TRACE) {
        receipt.files.push(capture.write_results(|dir| {
            let mut draft = dir.draft()?;
            io::copy(&mut File::open(&snapshot)?, &mut draft.file)?;
            draft.publish(names(".snapshot.pickle"))
        })?);
    }
    Ok(())
}
