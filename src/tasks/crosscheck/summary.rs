//! What came of each operator's calls, in numbers. Pure.

use std::collections::BTreeMap;
use std::io::{self, Write};

use dyn_prof_analysis::crosscheck::Report;
use dyn_prof_analysis::csv::{Cell, write_row};
use dyn_prof_protocol::receipt::Checks;

/// Reasons can quote an error, and a receipt is small.
const MAX_REASONS: usize = 32;

#[derive(Default)]
pub struct Summary(BTreeMap<String, Row>);

#[derive(Default)]
struct Row {
    checked: u64,
    mismatches: u64,
    skipped: BTreeMap<String, u64>,
    dropped: BTreeMap<String, u64>,
    of_tolerance: f64,
    is_own_reference: bool,
}

impl Summary {
    pub fn skip(&mut self, op: &str, why: &str) {
        tally(&mut self.row(op).skipped, why, 1);
    }

    pub fn count(&mut self, op: &str, report: &Result<Report, String>) {
        let row = self.row(op);
        match report {
            Err(why) => tally(&mut row.dropped, why, 1),
            Ok(Report::Skipped(why)) => tally(&mut row.skipped, why, 1),
            Ok(report @ Report::Checked(verdicts)) => {
                row.checked += 1;
                row.mismatches += u64::from(report.mismatch().is_some());
                for verdict in verdicts {
                    row.of_tolerance = row.of_tolerance.max(verdict.of_tolerance);
                    row.is_own_reference |= verdict.dtype == verdict.reference_dtype
                        && verdict.dtype == "torch.float32";
                }
            }
        }
    }

    /// The counts of a receipt, which has yet to list its mismatches.
    pub fn totals(&self) -> Checks {
        let mut totals = Checks::default();
        for row in self.0.values() {
            totals.checked += row.checked;
            totals.mismatch_count += row.mismatches;
            row.skipped
                .iter()
                .for_each(|(why, count)| tally(&mut totals.skipped_reasons, why, *count));
            row.dropped
                .iter()
                .for_each(|(why, count)| tally(&mut totals.dropped_reasons, why, *count));
        }
        totals.skipped = totals.skipped_reasons.values().sum();
        totals.dropped = totals.dropped_reasons.values().sum();
        totals
    }

    /// The custom operators that have no wider type to be checked in.
    pub fn weakly_checked(&self) -> Vec<&str> {
        let is_weak =
            |(op, row): &(&String, &Row)| row.is_own_reference && !op.starts_with("aten.");
        self.0.iter().filter(is_weak).map(|(op, _)| op.as_str()).take(8).collect()
    }

    pub fn write_csv(&self, mut out: impl Write) -> io::Result<()> {
        write_row(
            &mut out,
            ["op", "checked", "mismatches", "skipped", "dropped", "of_tolerance", "reasons"],
        )?;
        for (op, row) in &self.0 {
            let counts = [
                row.checked,
                row.mismatches,
                row.skipped.values().sum(),
                row.dropped.values().sum(),
            ];
            let reasons: Vec<_> = row.skipped.keys().chain(row.dropped.keys()).cloned().collect();
            let rest =
                [(row.checked > 0).then_some(row.of_tolerance).into(), reasons.join("; ").into()];
            let counts = counts.map(|count| Cell::Number(count as f64));
            write_row(&mut out, [op.as_str().into()].into_iter().chain(counts).chain(rest))?;
        }
        Ok(())
    }

    fn row(&mut self, op: &str) -> &mut Row {
        self.0.entry(op.to_owned()).or_default()
    }
}

fn tally(reasons: &mut BTreeMap<String, u64>, why: &str, count: u64) {
    let why = if reasons.len() < MAX_REASONS || reasons.contains_key(why) { why } else { "other" };
    *reasons.entry(why.to_owned()).or_default() += count;
}
