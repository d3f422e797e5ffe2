//! The task `crosscheck`: takes calls from the job's threads to a reference, and its reports to files.

mod selection;
mod summary;
mod workers;
mod writer;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use dyn_prof_analysis::crosscheck::{Call, Report};
use dyn_prof_os::host;
use dyn_prof_protocol::receipt::Outcome;
use dyn_prof_protocol::request::{CrosscheckOptions, DumpMode};
use parking_lot::{Mutex, RwLock};

use self::selection::Selection;
use self::summary::Summary;
pub use self::workers::{Comparison, Workers};
use self::writer::{CheckedCall, ReportWriter};
use crate::capture::{Backlog, Claim, DISK_STALL_TIMEOUT, Quota, SLOW_DISK, Throttle, Work};
use crate::memory::MIB;
use crate::{Capture, Error};

/// About what a report takes in memory.
const REPORT_BYTES: usize = 1024;
/// How long the end of a check waits for the reports that are left, unless the job cannot.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(60);
const TOO_SLOW: &str =
    "the job could not be held any longer; set sample or allow, or check fewer ranks";

/// What reruns calls and judges them.
pub trait Reference: Send + Sync {
    /// Takes the call `number`. It may wait for room, for as long as [`ReportSink::max_wait`] says.
    fn submit(&self, number: u64, step: u64, call: Arc<Call>);
    /// Returns once [`ReportSink::deliver`] has had every call. It drops those left after `max_wait`.
    fn close(&self, max_wait: Duration);
}

/// Where in the job a call was made.
#[derive(Debug, Clone, Default)]
pub struct Site {
    /// The path of the innermost module, if there is one.
    pub module: Option<String>,
    /// Whether it was in a backward pass.
    pub is_backward: bool,
    /// Innermost first.
    pub stack: Arc<[String]>,
}

/// Where a [`Reference`] sends what came of each call.
pub struct ReportSink {
    capture: Capture,
    state: Mutex<State>,
    /// A thread that submits a call reads it all the while, so that the end can wait for that call.
    has_ended: RwLock<bool>,
    throttle: Throttle,
    checked: Backlog<(CheckedCall, Claim)>,
    /// For the calls that are to be saved, and for the reports without one.
    calls: Quota,
    reports: Quota,
}

#[derive(Default)]
struct State {
    selection: Selection,
    summary: Summary,
    /// The first recorded step, and the present one.
    steps: Option<(u64, u64)>,
    calls: u64,
    pending: HashMap<u64, CheckedCall>,
}

/// One rank's operator check, while it runs.
pub struct Crosscheck {
    shared: Arc<ReportSink>,
    reference: Arc<dyn Reference>,
    max_call_bytes: usize,
}

impl Crosscheck {
    /// Starts the check of `capture`. `connect` is given the bytes that its reference may hold.
    pub fn begin(
        capture: &Capture,
        connect: impl FnOnce(
            &CrosscheckOptions,
            usize,
            Arc<ReportSink>,
        ) -> Result<Arc<dyn Reference>, Error>,
    ) -> Result<Self, Error> {
        let request = &capture.spec().request;
        // A call may be held here and on the wire, and its rerun is up to four times as large.
        let bytes = (request.limits.max_memory_mb * MIB / 16.0) as usize;
        let shared = Arc::new(ReportSink {
            capture: capture.clone(),
            state: Mutex::default(),
            has_ended: RwLock::default(),
            throttle: Throttle::new(capture.clone()),
            checked: Backlog::default(),
            calls: Quota::new(bytes, DISK_STALL_TIMEOUT),
            reports: Quota::new(bytes, DISK_STALL_TIMEOUT),
        });
        let reference = connect(&request.crosscheck, bytes, shared.clone())?;

        let (theirs, to_close) = (shared.clone(), reference.clone());
        let run = move || ReportWriter::run(&theirs.capture, &theirs.throttle, &theirs.checked);
        let writer =
            host::spawn("dyn-prof-report", run).inspect_err(|_| reference.close(Duration::ZERO))?;
        let theirs = shared.clone();
        capture.on_finish(move |receipt| {
            let until = Instant::now()
                + theirs.throttle.close().unwrap_or(CLOSE_TIMEOUT).min(CLOSE_TIMEOUT);
            if let Some(mut has_ended) = theirs.has_ended.try_write_until(until) {
                *has_ended = true;
            }
            to_close.close(until.saturating_duration_since(Instant::now()));
            theirs.checked.close();
            let state = std::mem::take(&mut *theirs.state.lock());
            receipt.warnings.extend(state.selection.warnings(theirs.options()));
            (receipt.first_step, receipt.last_step) = state.steps.unzip();
            match writer.join() {
                Ok(writer) => writer.fill_receipt(&state.summary, receipt),
                Err(_) => receipt.downgrade(Outcome::Failed, "the check's writer panicked"),
            }
            theirs.throttle.fill_receipt(receipt);
        });
        Ok(Self { shared, reference, max_call_bytes: bytes })
    }

    /// What bounds the time for which it holds the job.
    pub fn throttle(&self) -> &Throttle {
        &self.shared.throttle
    }

    /// Begins the job's step `step`.
    pub fn begin_step(&self, step: u64) {
        self.shared.throttle.begin_step();
        let steps = &mut self.shared.state.lock().steps;
        *steps = Some((steps.map_or(step, |(first, _)| first), step));
    }

    /// Takes a call of `op`, and says how many bytes of it to copy at the most, if it is wanted.
    pub fn admit(&self, op: &str, obstacle: Option<&str>) -> Option<usize> {
        let mut state = self.shared.state.lock();
        let refusal = state.selection.refusal(self.shared.options(), op);
        if let Some(why) = obstacle.or(refusal) {
            state.summary.skip(op, why);
            return None;
        }
        let bytes = self.shared.throttle.readable_bytes(Work::Entries).min(self.max_call_bytes);
        if bytes == 0 {
            state.summary.count(op, &Err(TOO_SLOW.to_owned()));
        }
        (bytes > 0).then_some(bytes)
    }

    /// Counts a call that was admitted as skipped after all.
    pub fn skip(&self, op: &str, why: &str) {
        self.shared.state.lock().summary.skip(op, why);
    }

    /// Counts a call whose tensors take more than the `bytes` that it was admitted with.
    pub fn refuse_as_larger(&self, op: &str, bytes: usize) {
        if bytes < self.max_call_bytes {
            self.shared.state.lock().summary.count(op, &Err(TOO_SLOW.to_owned()));
        } else {
            self.skip(op, "its tensors are too large; raise limits.max_memory_mb");
        }
    }

    /// Has `call` checked. This may hold the job, for a bounded time.
    pub fn submit(&self, site: Site, call: Call) {
        // A server's other requests go on as the check ends. Their late calls are no part of it.
        let Some(_submitting) = self.shared.has_ended.try_read().filter(|it| !**it) else { return };
        let (call, options) = (Arc::new(call), self.shared.options());
        let op = call.signature.op.clone();
        let may_be_saved = match options.dump_mode {
            DumpMode::Off => false,
            DumpMode::List => selection::is_in(&options.dump_list, &op),
            DumpMode::Auto | DumpMode::All => true,
        };
        let mut state = self.shared.state.lock();
        let (number, step) = (state.calls, state.steps.map_or(0, |(_, step)| step));
        state.calls += 1;
        let (report, kept) = (Report::Checked(Vec::new()), may_be_saved.then(|| call.clone()));
        state.pending.insert(number, CheckedCall { number, step, op, site, report, call: kept });
        drop(state);
        self.reference.submit(number, step, call);
    }
}

impl ReportSink {
    fn options(&self) -> &CrosscheckOptions {
        &self.capture.spec().request.crosscheck
    }

    /// Hands a report to the writer. To wait for the disk is to hold up the reference, and so the job.
    fn record(&self, mut checked: CheckedCall) {
        let is_wrong = checked.report.mismatch().is_some();
        let max_wait = |work| match self.throttle.is_overdue() {
            true => Duration::ZERO,
            false => self.throttle.left(work),
        };
        if let Some(bytes) = checked.call.as_ref().map(|call| call.bytes()) {
            let work = if is_wrong { Work::Entries } else { Work::Values };
            if self.checked.wait_for_room(&self.calls, bytes, || max_wait(work)) {
                self.checked.push((checked, self.calls.claim(bytes)));
                return;
            }
            self.throttle.shed(SLOW_DISK, |shed| shed.values += 1);
            checked.call = None;
        }
        // The receipt names what is wrong, whatever comes of the files.
        if is_wrong
            || self.checked.wait_for_room(&self.reports, REPORT_BYTES, || max_wait(Work::Entries))
        {
            self.checked.push((checked, self.reports.claim(REPORT_BYTES)));
        } else {
            self.throttle.shed(SLOW_DISK, |shed| shed.entries += 1);
        }
    }

    /// The rank whose calls they are.
    pub fn rank(&self) -> u32 {
        self.capture.rank()
    }

    /// For how long the job's thread may wait for the reference to have room.
    pub fn max_wait(&self) -> Duration {
        self.throttle.max_wait(Work::Entries)
    }

    /// Takes the report on the call `number`, or why that call was dropped.
    pub fn deliver(&self, number: u64, report: Result<Report, String>) {
        let mut state = self.state.lock();
        let Some(mut checked) = state.pending.remove(&number) else { return };
        state.summary.count(&checked.op, &report);
        drop(state);
        let Ok(report @ Report::Checked(_)) = report else { return };
        if self.options().dump_mode == DumpMode::Auto && report.mismatch().is_none() {
            checked.call = None;
        }
        self.record(CheckedCall { report, ..checked });
    }
}
