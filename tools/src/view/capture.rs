//! The ranks' receipts for a capture, as text.

use dyn_prof_client::capture::CaptureStatus;
use dyn_prof_client::{Absent, words};
use dyn_prof_protocol::receipt::Receipt;
use dyn_prof_protocol::request::TaskKind;

use super::Column::{Left, Right};
use super::Page;

type Row = [String; 6];

/// Adds each rank's outcome and files, then its reason and the warnings not in `said_elsewhere`.
pub fn describe(page: &mut Page, status: &CaptureStatus, said_elsewhere: &[String]) {
    let missing = status.missing.iter().map(|absent| (absent, "missing"));
    let absent = missing.chain(status.pending.iter().map(|absent| (absent, "pending")));

    let mut ranks: Vec<_> = status.receipts.iter().map(|it| (it.rank, receipt_rows(it))).collect();
    ranks.extend(absent.clone().map(|(it, outcome)| (it.rank, vec![absent_row(it, outcome)])));
    ranks.sort_by_key(|(rank, _)| *rank);
    page.table(
        [
            Right("RANK"),
            Left("OUTCOME"),
            Left("STEPS"),
            Right("STALL"),
            Right("SIZE"),
            Left("FILES"),
        ],
        &ranks.into_iter().flat_map(|(_, rows)| rows).collect::<Vec<_>>(),
    );

    let reasons = status.receipts.iter().filter_map(|it| Some((it.rank, it.reason.as_deref()?)));
    let reasons = reasons.chain(absent.map(|(it, _)| (it.rank, it.reason.as_str())));
    for line in words::by_ranks(reasons) {
        page.line(line);
    }
    let warnings = status.receipts.iter().flat_map(|receipt| {
        let new = receipt.warnings.iter().filter(|warning| !said_elsewhere.contains(warning));
        new.map(|warning| (receipt.rank, warning.as_str()))
    });
    page.warnings(&words::by_ranks(warnings));
}

/// One row, and another for each file after the first. A dump's steps stand for their files.
fn receipt_rows(receipt: &Receipt) -> Vec<Row> {
    let mut files: Vec<_> = receipt.files.iter().map(|file| file.display().to_string()).collect();
    if receipt.task == TaskKind::Dump {
        files = receipt
            .files
            .iter()
            .filter_map(|it| Some(it.parent()?.display().to_string()))
            .collect();
        files.dedup();
        if files.len() > 3 {
            files.splice(1..files.len() - 1, ["...".to_owned()]);
        }
    }
    let mut files = files.into_iter();
    let steps = receipt.first_step.zip(receipt.last_step);
    let first = [
        Some(receipt.rank.to_string()),
        Some(receipt.outcome.to_string()),
        steps.map(|(first, last)| words::span(first, last)),
        Some(words::millis(receipt.stall_ms)),
        receipt.bytes.map(words::bytes),
        files.next(),
    ];
    let more = files.map(|file| ["", "", "", "", "", &file].map(String::from));
    [first.map(|cell| cell.unwrap_or("-".into()))].into_iter().chain(more).collect()
}

fn absent_row(absent: &Absent, outcome: &str) -> Row {
    [&absent.rank.to_string(), outcome, "-", "-", "-", "-"].map(String::from)
}
