//! A capture that lasts as long as a block of the job's own code.

use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use dyn_prof_protocol::id::Id;
use dyn_prof_protocol::message::{CaptureSpec, Origin};
use dyn_prof_protocol::receipt::Receipt;
use dyn_prof_protocol::request::{self, MAX_STEP};
use serde_json::{Map, Value};

use crate::exit_timeouts::exit_timeout;
use crate::log::Level;
use crate::process::Process;

/// A block's capture, while it runs.
#[derive(Debug)]
pub struct Block {
    id: Id,
    began: Instant,
    receipt: Receiver<Receipt>,
}

impl Block {
    /// Starts the capture that the JSON object `keys` asks for, or logs why not.
    pub fn begin(keys: &str) -> Option<Self> {
        let process = Process::current();
        let mut keys: Map<String, Value> = serde_json::from_str(keys).ok()?;
        keys.extend([("start_step".into(), (-1).into()), ("active".into(), MAX_STEP.into())]);
        let mut parsed = request::parse_with(None, keys)
            .inspect_err(|error| {
                process.log(Level::Error, &format!("nothing is recorded: {error}"))
            })
            .ok()?;
        // The job's own code means its working directory of now, not that of `init`.
        if let Some(dir) = &mut parsed.request.prof_dir
            && let Ok(anchored) = request::path::anchor(dir)
        {
            *dir = anchored;
        }
        let spec = CaptureSpec::new(Origin::Block, parsed);
        let (id, receipt) =
            process.with_stepper(|stepper| stepper.as_mut()?.start_capture(spec))??;
        Some(Self { id, began: Instant::now(), receipt })
    }

    /// Ends it, and waits a bounded time for its files. `raised` names what cut the block short.
    pub fn end(self, raised: Option<&str>) -> Option<Receipt> {
        let process = Process::current();
        let ended = process.with_stepper(|it| it.as_mut().map(|it| it.end_block(&self.id, raised)));
        // A forked child that leaves the block is in no job, and has nothing to wait for.
        let max_wait = ended.flatten().map(|()| exit_timeout(self.began.elapsed()));
        // The other ranks may be waiting in a collective. The capture has shed its values by then.
        let timeout = process.rank().and_then(|rank| rank.context.backend.collective_timeout());
        let max_wait = max_wait.unwrap_or_default().min(timeout.unwrap_or(Duration::MAX) / 2);
        self.receipt.recv_timeout(max_wait).ok()
    }
}
