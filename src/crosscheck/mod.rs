//! The task `crosscheck`: takes calls from the job's threads to a reference, and verdicts to files.

mod ledger;
mod selection;
mod summary;
mod workers;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use dyn_prof_analysis::crosscheck::{Call, Report};
use dyn_prof_monitor::host;
use dyn_prof_monitor::receipt::Outcome;
use dyn_prof_monitor::request::{CrosscheckOptions, DumpMode};
use parking_lot::Mutex;

use self::ledger::{Ledger, Settled};
use self::selection::Selection;
use self::summary::Summary;
pub use self::workers::{Comparison, Workers};
use crate::capture::Backlog;
use crate::memory::MIB;
use crate::{Capture, Error};

/// How long a verdict waits for a disk that takes nothing.
const PATIENCE: Duration = Duration::from_secs(5);

/// What reruns calls and judges them.
pub trait Reference: Send + Sync {
    /// Takes the call `number`. It may hold the job, for a bounded time.
    fn submit(&self, number: u64, step: u64, call: Arc<Call>);
    /// Returns, in a bounded time, once [`Verdicts::deliver`] has had every call.
    fn close(&self);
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
#[derive(Clone)]
pub struct Verdicts(Arc<Shared>);

struct Shared {
    capture: Capture,
    state: Mutex<State>,
    settled: Backlog<Settled>,
}

#[derive(Default)]
struct State {
    selection: Selection,
    summary: Summary,
    /// The first recorded step, and the present one.
    steps: Option<(u64, u64)>,
    calls: u64,
    pending: HashMap<u64, Settled>,
}

/// One rank's operator check, while it runs.
pub struct Crosscheck {
    shared: Arc<Shared>,
    reference: Arc<dyn Reference>,
}

impl Crosscheck {
    /// Starts the check of `capture`. `connect` is given the bytes that its reference may hold.
    pub fn begin(
        capture: &Capture,
        connect: impl FnOnce(&CrosscheckOptions, usize, Verdicts) -> Result<Arc<dyn Reference>, Error>,
    ) -> Result<Self, Error> {
        let request = &capture.order().request;
        // A call may be held here and on the wire, and its rerun is up to four times as large.
        let bytes = (request.limits.max_memory_mb * MIB / 16.0) as usize;
        let (state, settled) = (Mutex::default(), Backlog::new(bytes));
        let shared = Arc::new(Shared { capture: capture.clone(), state, settled });
        let reference = connect(&request.crosscheck, bytes, Verdicts(shared.clone()))?;

        let (theirs, to_close) = (shared.clone(), reference.clone());
        let ledger =
            host::spawn("dyn-prof-ledger", move || Ledger::run(&theirs.capture, &theirs.settled))
                .inspect_err(|_| reference.close())?;
        let theirs = shared.clone();
        capture.conclude_with(move |receipt| {
            to_close.close();
            theirs.settled.close();
            let state = std::mem::take(&mut *theirs.state.lock());
            receipt.warnings.extend(state.selection.doubts(theirs.options()));
            (receipt.first_step, receipt.last_step) = state.steps.unzip();
            match ledger.join() {
                Ok(ledger) => ledger.certify(&state.summary, receipt),
                Err(_) => receipt.fall_short(Outcome::Failed, "the ledger's thread panicked"),
            }
        });
        Ok(Self { shared, reference })
    }

    /// Begins the job's step `step`.
    pub fn begin_step(&self, step: u64) {
        let steps = &mut self.shared.state.lock().steps;
        *steps = Some((steps.map_or(step, |(first, _)| first), step));
    }

    /// Takes a call of `op`, and says whether to copy it. If not, it counts as skipped.
    pub fn wants(&self, op: &str, obstacle: Option<&str>) -> bool {
        let mut state = self.shared.state.lock();
        let refusal = state.selection.refusal(self.shared.options(), op);
        let why = obstacle.or(refusal);
        why.inspect(|why| state.summary.skip(op, why)).is_none()
    }

    /// Counts a call that was wanted as skipped after all.
    pub fn skip(&self, op: &str, why: &str) {
        self.shared.state.lock().summary.skip(op, why);
    }

    /// The most that one call's tensors may take.
    pub fn max_call_bytes(&self) -> usize {
        (self.shared.capture.order().request.limits.max_memory_mb * MIB / 16.0) as usize
    }

    /// Has `call` checked. This may hold the job, for a bounded time.
    pub fn submit(&self, site: Site, call: Call) {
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
        state.pending.insert(number, Settled { number, step, op, site, report, call: kept });
        drop(state);
        self.reference.submit(number, step, call);
    }
}

impl Shared {
    fn options(&self) -> &CrosscheckOptions {
        &self.capture.order().request.crosscheck
    }
}

impl Verdicts {
    /// The rank whose calls they are.
    pub fn rank(&self) -> u32 {
        self.0.capture.rank()
    }

    /// Takes the report on the call `number`, or why that call was dropped.
    pub fn deliver(&self, number: u64, report: Result<Report, String>) {
        let mut state = self.0.state.lock();
        let Some(mut settled) = state.pending.remove(&number) else { return };
        state.summary.count(&settled.op, &report);
        drop(state);
        let Ok(report @ Report::Checked(_)) = report else { return };
        if self.0.options().dump_mode == DumpMode::Auto && report.mismatch().is_none() {
            settled.call = None;
        }
        let bytes = settled.call.as_ref().map_or(1024, |call| call.bytes());
        if self.0.settled.push(Settled { report, ..settled }, bytes, PATIENCE).is_err() {
            self.0.settled.close();
            let reason =
                "the disk took nothing for 5 s, so the details are not whole; set prof_dir";
            self.0.capture.fall_short(Outcome::Truncated, reason);
        }
    }
}
