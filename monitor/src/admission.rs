//! What is checked as a request arrives, so that nothing is recorded that has no place to go.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use crate::control::{CAPTURES, ControlDir};
use crate::dir::Dir;
use crate::host;
use crate::id::Id;
use crate::message::{Command, Message, Order};
use crate::quota::{Quota, results_root};
use crate::request::{Request, Task, path};

/// How long a request waits for a disk to take one small file. A slow disk is no reason to refuse.
const WRITE_PATIENCE: Duration = Duration::from_secs(1);
const TICK: Duration = Duration::from_millis(100);

/// Nothing against a request, or why it is refused.
pub type Verdict = Result<(), String>;

/// The checks of one process.
pub struct Admission {
    control: ControlDir,
    workdir: PathBuf,
    check_scratch: Box<dyn Fn() -> io::Result<()> + Send + Sync>,
    quota: Quota,
}

impl Admission {
    /// `check_scratch` fails if a profile would have nowhere to put its raw trace.
    pub fn new(
        control: ControlDir,
        workdir: PathBuf,
        check_scratch: impl Fn() -> io::Result<()> + Send + Sync + 'static,
    ) -> Arc<Self> {
        let (check_scratch, quota) = (Box::new(check_scratch), Quota::default());
        Arc::new(Self { control, workdir, check_scratch, quota })
    }

    /// Refuses the capture of `message`, if its results cannot be written or have no room.
    ///
    /// Earlier captures are measured for up to `patience`, and `meanwhile` is called as that goes on.
    pub fn check(
        self: &Arc<Self>,
        message: &mut Message,
        patience: Duration,
        meanwhile: &dyn Fn(),
    ) {
        if let Command::Capture(order) = &mut message.command
            && order.refusal.is_none()
        {
            order.refusal = self.judge(&message.id, order, patience, meanwhile).err();
        }
    }

    fn judge(
        self: &Arc<Self>,
        id: &Id,
        order: &mut Order,
        patience: Duration,
        meanwhile: &dyn Fn(),
    ) -> Verdict {
        if let Some(written) = &order.request.prof_dir {
            path::expand(written).map_err(|why| format!("prof_dir: {why}"))?;
        }
        let (this, asked) = (self.clone(), order.clone());
        let check = move |verdict: &Sender<_>| drop(verdict.send(this.check_directories(&asked)));
        first_verdict(WRITE_PATIENCE, meanwhile, check).unwrap_or(Ok(()))?;

        let (this, id, request) = (self.clone(), id.clone(), order.request.clone());
        let measure = move |verdict: &Sender<_>| {
            let tell = |it| drop(verdict.send(it));
            this.quota.make_room(&this.control, &this.root(&request), &id, &request, &tell);
        };
        first_verdict(patience, meanwhile, measure).unwrap_or_else(|| {
            order.warnings.push(format!(
                "{} is still being measured, so limits.max_total_mb counts only a part of it for now",
                self.root(&order.request).display()
            ));
            Ok(())
        })
    }

    fn root(&self, request: &Request) -> PathBuf {
        results_root(request, &self.control, &self.workdir)
    }

    fn check_directories(&self, order: &Order) -> Verdict {
        let unwritable = |path: &Path, error: io::Error| {
            format!("cannot write in {}: {error}; mend that, or set prof_dir", path.display())
        };
        let control = self.control.reopen().map_err(|it| unwritable(self.control.path(), it))?;
        // A trace that was promised a path of its own needs no other.
        if order.trace_paths.is_empty() {
            let root = self.root(&order.request);
            let dir = match order.request.prof_dir {
                Some(_) => Dir::make(&root, control.access()),
                None => control.make_child(CAPTURES),
            };
            dir.and_then(|dir| dir.check_writable()).map_err(|error| unwritable(&root, error))?;
        }
        match order.request.task {
            Task::Profile => (self.check_scratch)().map_err(|error| error.to_string()),
            _ => Ok(()),
        }
    }
}

/// Runs `work` on a thread of its own, which may go on after its verdict or after `patience`.
fn first_verdict(
    patience: Duration,
    meanwhile: &dyn Fn(),
    work: impl FnOnce(&Sender<Verdict>) + Send + 'static,
) -> Option<Verdict> {
    let (started, (sender, receiver)) = (Instant::now(), mpsc::channel());
    host::spawn("dyn-prof-admit", move || work(&sender)).ok()?;
    loop {
        match receiver.recv_timeout(TICK) {
            Err(RecvTimeoutError::Timeout) if started.elapsed() < patience => meanwhile(),
            verdict => return verdict.ok(),
        }
    }
}
