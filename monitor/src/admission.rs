//! What is checked as a request arrives, so that nothing is recorded that has no place to go.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use dyn_prof_os::dir::Dir;
use dyn_prof_os::host;
use dyn_prof_protocol::id::Id;
use dyn_prof_protocol::message::{CaptureSpec, Command, Message};
use dyn_prof_protocol::request::{Request, TaskKind, path};

use crate::control::{CAPTURES, ControlDir};
use crate::quota::{Decision, Quota, results_root};

/// How long a request waits for a disk to take one small file. A slow disk is no reason to refuse.
const WRITE_TIMEOUT: Duration = Duration::from_secs(1);
const TICK: Duration = Duration::from_millis(100);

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

    /// Admits or refuses the capture of `message`, unless [`judge`](Self::judge) cannot tell yet.
    pub fn check(self: &Arc<Self>, message: &mut Message, timeout: Duration, meanwhile: &dyn Fn()) {
        if let Command::Capture(spec) = &mut message.command
            && spec.refusal.is_none()
        {
            let decision = self.judge(&message.id, spec, timeout, meanwhile);
            spec.admitted_to = (decision == Some(Ok(()))).then(|| self.digest(&spec.request));
            spec.refusal = decision.and_then(Result::err);
        }
    }

    /// Whether `spec` has had its verdict for this process, in which a path may mean another place.
    pub fn has_judged(&self, spec: &CaptureSpec) -> bool {
        spec.refusal.is_some() || spec.admitted_to == Some(self.digest(&spec.request))
    }

    /// Whether the results of `spec` can be written and have room, if that is known in time.
    ///
    /// Earlier captures are measured for up to `timeout`, and `meanwhile` is called as that goes on.
    pub fn judge(
        self: &Arc<Self>,
        id: &Id,
        spec: &CaptureSpec,
        timeout: Duration,
        meanwhile: &dyn Fn(),
    ) -> Option<Decision> {
        if let Some(Err(why)) = spec.request.prof_dir.as_deref().map(path::expand) {
            return Some(Err(format!("prof_dir: {why}")));
        }
        let (this, asked) = (self.clone(), spec.clone());
        let check = move |decision: &Sender<_>| drop(decision.send(this.check_directories(&asked)));
        if let refusal @ Some(Err(_)) = first_decision(WRITE_TIMEOUT, meanwhile, check) {
            return refusal;
        }

        let (this, id, request) = (self.clone(), id.clone(), spec.request.clone());
        first_decision(timeout, meanwhile, move |decision| {
            let tell = |it| drop(decision.send(it));
            this.quota.make_room(&this.control, &this.root(&request), &id, &request, &tell);
        })
    }

    /// The refusal of a request that can wait no longer for its verdict.
    pub fn still_measuring(&self, request: &Request) -> String {
        format!(
            "the captures in {} are still being measured for limits.max_total_mb; ask again soon, or set another prof_dir",
            self.root(request).display()
        )
    }

    fn digest(&self, request: &Request) -> u64 {
        BuildHasherDefault::<DefaultHasher>::default().hash_one(self.root(request))
    }

    fn root(&self, request: &Request) -> PathBuf {
        results_root(request, &self.control, &self.workdir)
    }

    fn check_directories(&self, spec: &CaptureSpec) -> Decision {
        let unwritable = |path: &Path, error: io::Error| {
            format!("cannot write in {}: {error}; mend that, or set prof_dir", path.display())
        };
        let control = self.control.reopen().map_err(|it| unwritable(self.control.path(), it))?;
        // A trace that was promised a path of its own needs no other.
        if spec.trace_paths.is_empty() {
            let root = self.root(&spec.request);
            let dir = match spec.request.prof_dir {
                Some(_) => Dir::make(&root, control.access()),
                None => control.make_child(CAPTURES),
            };
            dir.and_then(|dir| dir.check_writable()).map_err(|error| unwritable(&root, error))?;
        }
        match spec.request.task {
            TaskKind::Profile => (self.check_scratch)().map_err(|error| error.to_string()),
            _ => Ok(()),
        }
    }
}

/// Runs `work` on a thread of its own, which may go on after its verdict or after `timeout`.
fn first_decision(
    timeout: Duration,
    meanwhile: &dyn Fn(),
    work: impl FnOnce(&Sender<Decision>) + Send + 'static,
) -> Option<Decision> {
    let (started, (sender, receiver)) = (Instant::now(), mpsc::channel());
    host::spawn("dyn-prof-admit", move || work(&sender)).ok()?;
    loop {
        match receiver.recv_timeout(TICK) {
            Err(RecvTimeoutError::Timeout) if started.elapsed() < timeout => meanwhile(),
            decision => return decision.ok(),
        }
    }
}
