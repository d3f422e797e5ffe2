//! What a self-test asks of its job, by the commands that a user would type.

use std::path::Path;

use dyn_prof_analysis::trace::{self, Item};
use dyn_prof_protocol::receipt::Receipt;
use dyn_prof_protocol::request::TaskKind;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;

use super::facts::{Facts, Recorded, Trial};
use super::job::JobClient;

type Request = fn(&mut JobClient) -> Result<Recorded, String>;

/// Each with the name of its check. Trials of one name are next to each other.
pub const TRIALS: &[(&str, Request)] = &[
    ("profile", |job| capture(job, "profile --active 3")),
    ("profile", |job| capture(job, "profile --active 3")),
    ("profile", |job| capture(job, "profile --active 3 --record-shapes --with-stack")),
    ("memory", |job| capture(job, "memory")),
    ("dump", |job| capture(job, "dump --level mix --tensors")),
    ("crosscheck", |job| capture(job, "crosscheck")),
    ("watchpoint", watch),
];

/// What is of use here in the answer of any command.
#[derive(Deserialize)]
struct Answer {
    error: Option<String>,
    #[serde(default)]
    receipts: Vec<Receipt>,
    #[serde(default)]
    hits: Vec<Value>,
}

/// Notes each fact as soon as it is known. `None` if the job ended early.
pub fn run(mut job: JobClient, facts: &Mutex<Facts>) -> Option<()> {
    let setup = job.receive()?;
    facts.lock().setup = Some(setup);
    let before = job.receive()?;
    facts.lock().before = Some(before);
    for &(name, request) in TRIALS {
        facts.lock().under_way = Some(name);
        let trial = Trial { name, result: request(&mut job), impact: job.ask("report")? };
        let mut facts = facts.lock();
        facts.trials.push(trial);
        facts.under_way = None;
    }
    let after = job.ask("time")?;
    facts.lock().after = after;
    Some(())
}

fn ask(job: &JobClient, line: &str) -> Result<Answer, String> {
    let answer: Answer = job.command(line)?;
    let Some(error) = &answer.error else { return Ok(answer) };
    let details = answer.receipts.iter().flat_map(|receipt| {
        let mismatch = receipt.checks.as_ref().and_then(|it| it.mismatches.first());
        receipt
            .reason
            .clone()
            .into_iter()
            .chain(mismatch.map(|it| format!("{} {}", it.op, it.error)))
    });
    Err(details.fold(error.clone(), |text, detail| format!("{text}: {detail}")))
}

fn capture(job: &JobClient, line: &str) -> Result<Recorded, String> {
    let receipt = ask(job, line)?.receipts.pop().ok_or("it gave no receipt")?;
    let trace = receipt.files.first().filter(|_| receipt.task == TaskKind::Profile);
    Ok(Recorded {
        kernels: trace.map(|it| kernels_in(it)).transpose()?,
        items: receipt.checks.map(|it| it.checked).or(receipt.events).unwrap_or(0),
    })
}

fn kernels_in(path: &Path) -> Result<u64, String> {
    let mut kernels = 0;
    let read = trace::read_file(path, |item| {
        kernels += u64::from(matches!(item, Item::Event(event) if event.is_kernel()));
        Ok(())
    });
    read.map(|()| kernels).map_err(|error| format!("its trace cannot be read: {error}"))
}

fn watch(job: &mut JobClient) -> Result<Recorded, String> {
    // It holds for every tensor, and the command stays for a step that has tried it.
    ask(job, "watch add --condition tensor_too_large --param abs_mean_gt=0")?;
    ask(job, "watch remove --all")?;
    Ok(Recorded { items: ask(job, "watch hits")?.hits.len() as u64, kernels: None })
}
