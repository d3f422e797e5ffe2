//! The threads that read the job for the view, and ask it for profiles.

use std::path::Path;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use dyn_prof_client::capture::SentCapture;
use dyn_prof_client::overview::OverviewReader;
use dyn_prof_client::recorded::Latest;
use dyn_prof_client::{Result, jobs, words};
use dyn_prof_monitor::snapshot::Snapshot;
use dyn_prof_protocol::request::{ParsedRequest, Request, Start};

use super::model::Update;

const REFRESH: Duration = Duration::from_millis(500);
const PROFILED_STEPS: u64 = 3;
/// How long the view stands still to see a request taken.
const ACK_TIMEOUT: Duration = Duration::from_millis(500);

/// Sends overviews to `updates`, and makes a capture for each of `profiles`, until the view ends.
pub fn run(mut reader: OverviewReader, profiles: &Receiver<()>, updates: &Sender<Update>) {
    loop {
        match profiles.recv_timeout(REFRESH) {
            Ok(()) => {
                let notice = profile(&reader.job).unwrap_or_else(|error| format!("error: {error}"));
                let _ = updates.send(Update::Notice(notice));
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
        reader.job = reader.job.retake();
        let _ = updates.send(Update::Overview(Box::new(reader.read())));
    }
}

/// Sends the findings of the job in `dir` to `updates`, until the view ends.
pub fn explain(dir: &Path, updates: &Sender<Update>) {
    loop {
        let latest = Latest::look(dir);
        let due_at = latest.due_at;
        if updates.send(Update::Findings(Box::new(latest))).is_err() {
            return;
        }
        std::thread::sleep(due_at.saturating_duration_since(Instant::now()));
    }
}

fn profile(job: &Snapshot) -> Result<String> {
    jobs::require_live(job)?;
    let mut request = Request::default();
    (request.start_step, request.active) = (Start::Soon, PROFILED_STEPS);
    let meaning = words::request(&request);
    let mut capture = SentCapture::request(job, ParsedRequest { request, warnings: Vec::new() })?;
    capture.wait_until_heard(ACK_TIMEOUT);
    Ok(format!("asked for {meaning}"))
}
