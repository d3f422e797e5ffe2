//! The thread that turns the reports on calls into a check's files, within its limit on the disk.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use dyn_prof_analysis::crosscheck::{Call, Report, Verdict};
use dyn_prof_analysis::csv::{Cell, write_row};
use dyn_prof_analysis::tensor::file::Format;
use dyn_prof_monitor::control::result_names;
use dyn_prof_os::dir::Dir;
use dyn_prof_protocol::receipt::{Mismatch, Outcome, Receipt};

use super::Site;
use super::summary::Summary;
use crate::Capture;
use crate::capture::{Backlog, Claim, SLOW_DISK, Spool, Throttle};
use crate::memory::MIB;
use crate::tensor_files::file_name;

/// How many mismatches a receipt lists, in all and for one operator.
const LISTED: (usize, usize) = (100, 20);
const COLUMNS: [&str; 16] = [
    "step",
    "call",
    "op",
    "module",
    "direction",
    "output",
    "dtype",
    "reference_dtype",
    "shape",
    "max_abs_error",
    "max_rel_error",
    "of_tolerance",
    "bias",
    "result",
    "error",
    "file",
];

/// A call that has been checked.
pub struct CheckedCall {
    pub number: u64,
    pub step: u64,
    pub op: String,
    pub site: Site,
    pub report: Report,
    /// If it is to be saved.
    pub call: Option<Arc<Call>>,
}

pub struct ReportWriter {
    capture: Capture,
    mismatches: Vec<(u64, Mismatch)>,
    details: Option<PathBuf>,
    /// One, unless its directory failed.
    calls: Vec<Dir>,
    bytes: u64,
}

impl ReportWriter {
    pub fn run(
        capture: &Capture,
        throttle: &Throttle,
        backlog: &Backlog<(CheckedCall, Claim)>,
    ) -> Self {
        let mut writer = Self {
            capture: capture.clone(),
            mismatches: Vec::new(),
            details: None,
            calls: Vec::new(),
            bytes: 0,
        };
        if let Err(error) = writer.write_details(throttle, backlog) {
            capture.end_early(Outcome::Failed, unwritable(&error));
        }
        // The receipt can still name what is wrong.
        while let Some((checked, _)) = backlog.pop() {
            writer.list(&checked, None);
        }
        writer
    }

    fn write_details(
        &mut self,
        throttle: &Throttle,
        backlog: &Backlog<(CheckedCall, Claim)>,
    ) -> io::Result<()> {
        let (mut details, mut header) = (self.capture.write_results(Spool::new)?, Vec::new());
        write_row(&mut header, COLUMNS)?;
        details.push(header);
        while let Some((mut checked, _claim)) = backlog.pop() {
            if checked.call.take_if(|_| throttle.is_overdue()).is_some() {
                throttle.shed(SLOW_DISK, |shed| shed.values += 1);
            }
            let file = self.save(&checked);
            self.list(&checked, file.as_ref().ok().cloned().flatten());
            let (file, mut rows) = (file?, Vec::new());
            if let Report::Checked(verdicts) = &checked.report {
                verdicts
                    .iter()
                    .try_for_each(|it| write_row(&mut rows, cells(&checked, it, file.as_ref())))?;
            }
            if self.takes(rows.len()) {
                details.push(rows);
                self.write_or_move(&mut details, Spool::flush_if_full)?;
            }
        }
        let names = || result_names(self.capture.rank(), ".details.csv");
        self.details = Some(self.write_or_move(&mut details, |it| it.publish(names()))?);
        Ok(())
    }

    /// Runs `write`, and if that fails, again on a copy of `file` in a directory that works.
    fn write_or_move<T>(
        &self,
        file: &mut Spool,
        write: impl Fn(&mut Spool) -> io::Result<T>,
    ) -> io::Result<T> {
        write(file).or_else(|_| {
            self.capture.write_results(|dir| {
                *file = file.copy_to(dir, 0, "")?;
                write(file)
            })
        })
    }

    fn save(&mut self, checked: &CheckedCall) -> io::Result<Option<PathBuf>> {
        let Some(encoded) = checked.call.as_ref().map(|call| call.encode()) else {
            return Ok(None);
        };
        let encoded =
            encoded.inspect_err(|why| self.capture.warn(format!("a call was not saved: {why}")));
        let Some(content) = encoded.ok().filter(|content| self.takes(content.len())) else {
            return Ok(None);
        };
        let name = file_name(
            &format!("step{}.{}.{}", checked.step, checked.number, checked.op),
            Format::Safetensors,
        );
        let save_in = |dir: &Dir| dir.draft_of(&content)?.publish([name.clone()]);
        if let Some(Ok(path)) = self.calls.last().map(save_in) {
            return Ok(Some(path));
        }
        self.capture.write_results(|results| {
            let dir = results.make_new_child(result_names(self.capture.rank(), ".calls"))?;
            let path = save_in(&dir)?;
            self.calls.push(dir);
            Ok(Some(path))
        })
    }

    fn takes(&mut self, bytes: usize) -> bool {
        let room = self.capture.spec().request.limits.max_disk_mb * MIB;
        let fits = (self.bytes + bytes as u64) as f64 <= room;
        if fits {
            self.bytes += bytes as u64;
        } else {
            let reason =
                "the files were cut at limits.max_disk_mb; raise that, or save fewer calls";
            self.capture.end_early(Outcome::Truncated, reason);
        }
        fits
    }

    fn list(&mut self, checked: &CheckedCall, file: Option<PathBuf>) {
        let Some(verdict) = checked.report.mismatch() else { return };
        let alike = self.mismatches.iter().filter(|(_, it)| it.op == checked.op).count();
        if self.mismatches.len() < LISTED.0 && alike < LISTED.1 {
            let mismatch = Mismatch {
                op: checked.op.clone(),
                step: checked.step,
                module: checked.site.module.clone(),
                direction: direction(&checked.site).to_owned(),
                output: verdict.output,
                error: verdict.error.clone().unwrap_or_default(),
                max_rel_error: verdict.max_rel_error,
                stack: checked.site.stack.to_vec(),
                file,
            };
            self.mismatches.push((checked.number, mismatch));
        }
    }

    pub fn fill_receipt(mut self, summary: &Summary, receipt: &mut Receipt) {
        match self.write_summary(summary) {
            Ok(path) => receipt.files.push(path),
            Err(error) => self.capture.end_early(Outcome::Failed, unwritable(&error)),
        }
        if self.calls.extract_if(.., |it| !it.is_in_place()).count() > 0 {
            receipt.downgrade(Outcome::Truncated, "some saved calls were removed meanwhile");
        }
        let calls = self.calls.iter().map(|it| it.path().to_owned());
        receipt.files.extend(self.details.into_iter().chain(calls));
        receipt.bytes = Some(self.bytes);

        let mut checks = summary.totals();
        self.mismatches.sort_by_key(|(number, _)| *number);
        checks.mismatches = self.mismatches.into_iter().map(|(_, it)| it).collect();
        if let Some((why, _)) = checks.dropped_reasons.iter().max_by_key(|(_, count)| **count) {
            receipt.downgrade(
                Outcome::Truncated,
                format!("{} calls were dropped: {why}", checks.dropped),
            );
        } else if checks.checked == 0 {
            receipt.warnings.push("no operator was checked; the summary file says why".to_owned());
        }
        let weak = summary.weakly_checked();
        if !weak.is_empty() {
            receipt.warnings.push(format!(
                "with no float64 kernel, these were rerun in their own type: {}",
                weak.join(", ")
            ));
        }
        receipt.checks = Some(checks);
    }

    fn write_summary(&self, summary: &Summary) -> io::Result<PathBuf> {
        let mut content = Vec::new();
        summary.write_csv(&mut content)?;
        let names = || result_names(self.capture.rank(), ".summary.csv");
        self.capture.write_results(|dir| dir.draft_of(&content)?.publish(names()))
    }
}

fn cells<'a>(
    checked: &'a CheckedCall,
    verdict: &'a Verdict,
    file: Option<&PathBuf>,
) -> [Cell<'a>; 16] {
    [
        Cell::Number(checked.step as f64),
        Cell::Number(checked.number as f64),
        checked.op.as_str().into(),
        checked.site.module.as_deref().into(),
        direction(&checked.site).into(),
        Cell::Number(verdict.output as f64),
        verdict.dtype.as_str().into(),
        verdict.reference_dtype.as_str().into(),
        format!("{:?}", verdict.shape).into(),
        verdict.max_abs_error.into(),
        verdict.max_rel_error.into(),
        verdict.of_tolerance.into(),
        verdict.bias.into(),
        if verdict.error.is_some() { "mismatch" } else { "pass" }.into(),
        verdict.error.as_deref().into(),
        file.map(|path| path.display().to_string()).into(),
    ]
}

fn direction(site: &Site) -> &'static str {
    if site.is_backward { "backward" } else { "forward" }
}

fn unwritable(error: &io::Error) -> String {
    format!("cannot write the check's files: {error}; mend that, or set prof_dir")
}
