//! The process-wide singleton: a thin shell that makes the calls safe from any thread, from
//! inside one another, and in a forked child.

use std::cell::Cell;
use std::os::fd::AsRawFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicPtr, AtomicU64};
use std::time::Duration;

use dyn_prof_os::host;
use dyn_prof_protocol::public_status;
use dyn_prof_protocol::request::MAX_STEP;
use dyn_prof_protocol::status::{RankRecord, RankStatus};
use parking_lot::Mutex;

use crate::log::{self, Level};
use crate::markers::MarkerRecorder;
use crate::rank::{Rank, Stepper, StepperLock, overlap, preemption};
use crate::runtime::Runtime;
use crate::{Placement, Status, sigterm, stderr};

static CURRENT: AtomicPtr<Process> = AtomicPtr::new(null_mut());
/// The descriptor that says that this process is in a job, or -1.
static LOCK_DESCRIPTOR: AtomicI32 = AtomicI32::new(-1);

thread_local! {
    /// Set while this thread has the stepper, and may run a backend or a signal handler.
    static INSIDE: Cell<bool> = const { Cell::new(false) };
}

/// What came of an attempt to end a step.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stepped {
    /// It ended, and nothing else was to be done.
    Idle,
    /// It ended, and a backend may have been called.
    Worked,
    /// Another thread is ending one.
    Busy,
    /// It ended, and the job must exit with this status.
    Terminated(u8),
}

#[derive(Default)]
pub struct Process {
    /// Contended only if two threads step at once.
    stepper: Mutex<Option<Stepper>>,
    /// For the calls that must not wait for a step to end.
    rank: Mutex<Option<Arc<Rank>>>,
    /// Where the counter will start, if it was set before `init`.
    first_step: AtomicU64,
    pub markers: MarkerRecorder,
}

impl Process {
    #[inline]
    pub fn existing() -> Option<&'static Self> {
        // SAFETY: the pointer is null or comes from `Box::into_raw`, and is never freed.
        unsafe { CURRENT.load(Acquire).as_ref() }
    }

    pub fn current() -> &'static Self {
        static WATCHES_FORKS: AtomicBool = AtomicBool::new(false);
        loop {
            if let Some(process) = Self::existing() {
                return process;
            }
            if !WATCHES_FORKS.swap(true, AcqRel) {
                // SAFETY: the handler does only what is allowed between `fork` and `exec`.
                unsafe { libc::pthread_atfork(None, None, Some(forget_in_child)) };
            }
            let _ = CURRENT.compare_exchange(
                null_mut(),
                Box::into_raw(Box::default()),
                AcqRel,
                Acquire,
            );
        }
    }

    pub fn init(
        &'static self,
        path: &Path,
        config: Option<PathBuf>,
        runtime: Arc<dyn Runtime>,
    ) -> bool {
        let joined = self.with_stepper(|stepper| {
            if let Some(rank) = self.rank() {
                let dir = rank.context.control.path().display();
                self.log(Level::Warning, &format!("init was already called, for {dir}; call shutdown first to change it"));
                return false;
            }
            stderr::remember();
            let first_step = self.first_step.load(Relaxed);
            match Rank::join(path, config, runtime, self, &self.markers, first_step) {
                Ok(rank) => {
                    self.first_step.store(0, Relaxed);
                    LOCK_DESCRIPTOR.store(rank.context.member.lock_descriptor().as_raw_fd(), Release);
                    *self.rank.lock() = Some(rank.clone());
                    stepper.insert(Stepper::new(rank, first_step)).begin();
                    true
                }
                Err(error) => {
                    let text = format!("cannot use the control directory \"{}\", so nothing will be profiled: {error}", path.display());
                    self.log(Level::Error, &text);
                    false
                }
            }
        });
        joined.unwrap_or(false)
    }

    #[inline]
    pub fn try_step(&self) -> Stepped {
        match self.stepper.try_lock() {
            Some(mut stepper) => self.end_step(&mut stepper),
            None => Stepped::Busy,
        }
    }

    #[inline]
    pub fn step(&self) -> Stepped {
        match self.try_step() {
            Stepped::Busy if !INSIDE.get() => {
                overlap::waiting(|| self.end_step(&mut self.stepper.lock()))
            }
            stepped => stepped,
        }
    }

    #[inline]
    fn end_step(&self, stepper: &mut Option<Stepper>) -> Stepped {
        let Some(stepper) = stepper else { return Stepped::Idle };
        if !stepper.advance() {
            return Stepped::Idle;
        }
        self.contain(|| stepper.handle_boundary())
            .flatten()
            .map_or(Stepped::Worked, Stepped::Terminated)
    }

    /// Ends a step and begins `step`, for a job whose own counter need not rise by one.
    pub fn step_to(&self, step: u64) -> Stepped {
        let exit = self.with_stepper(|stepper| {
            let stepper = stepper.as_mut().filter(|_| step <= MAX_STEP)?;
            if step > stepper.step() {
                return stepper.skip_to(step);
            }
            let exit = stepper.advance().then(|| stepper.handle_boundary()).flatten();
            stepper.jump_to(step);
            exit
        });
        exit.flatten().map_or(Stepped::Worked, Stepped::Terminated)
    }

    /// Holds this thread within a step. It may be inside another call, or be a framework's own.
    pub fn hold(&self, why: &str, module: &str) {
        if let Some(rank) = self.rank() {
            self.contain(|| rank.services.pause.hold_within_step(why, module));
        }
    }

    pub fn start(&self, config: Option<&Path>) {
        self.with_stepper(|stepper| stepper.as_mut().map(|stepper| stepper.start(config)));
    }

    pub fn set_step(&self, step: u64) {
        if step > MAX_STEP {
            return self
                .log(Level::Error, &format!("step {step} was not set; the most is {MAX_STEP}"));
        }
        self.with_stepper(|stepper| match stepper {
            Some(stepper) => stepper.jump_to(step),
            None => self.first_step.store(step, Relaxed),
        });
    }

    /// Holds this thread of a dying process, and lets it stop its profiler meanwhile. It returns at
    /// once from inside another call, and from where no probe may be driven.
    pub fn wait_for_death(&self) {
        let rank = self.rank().filter(|_| !INSIDE.get());
        if rank.is_some_and(|rank| self.contain(|| rank.context.runtime.defer()) == Some(None)) {
            while sigterm::is_dying() {
                self.poll_capture();
                std::thread::sleep(preemption::RETRY);
            }
        }
    }

    pub fn status(&self) -> Status {
        self.rank().and_then(|rank| self.contain(|| rank.status())).unwrap_or_else(|| {
            let Placement { rank, world_size } = Placement::from_environment();
            let (host, pid) = (host::name().to_owned(), std::process::id());
            let record = RankRecord { rank, world_size, pid, ..RankRecord::default() };
            let step = self.first_step.load(Relaxed);
            public_status::rank(RankStatus { record, host, step, ..RankStatus::default() }, None)
        })
    }

    pub fn shutdown(&self) {
        // A thread that is held at a boundary has the stepper.
        self.rank().inspect(|rank| rank.services.pause.release());
        let ended = self.with_stepper(|stepper| {
            let rank = stepper.take()?.close();
            rank.leave();
            stderr::forget();
            LOCK_DESCRIPTOR.store(-1, Release);
            self.rank.lock().take()
        });
        // Outside the lock: dropping a backend may run its framework's code.
        drop(ended);
    }

    pub fn log(&self, level: Level, text: &str) {
        match self.rank() {
            Some(rank) => rank.context.log.write(level, text),
            None => log::to_stderr(level, text),
        }
    }

    pub fn rank(&self) -> Option<Arc<Rank>> {
        self.rank.lock().clone()
    }

    /// Runs `work`, unless this thread is inside another call, as a signal handler may be.
    pub fn with_stepper<T>(&self, work: impl FnOnce(&mut Option<Stepper>) -> T) -> Option<T> {
        if INSIDE.get() {
            return None;
        }
        let mut stepper = self.stepper.lock();
        self.contain(|| work(&mut stepper))
    }

    /// Keeps a bug of ours from unwinding into the job.
    #[inline(never)]
    fn contain<T>(&self, work: impl FnOnce() -> T) -> Option<T> {
        let was_inside = INSIDE.replace(true);
        let result = catch_unwind(AssertUnwindSafe(work));
        INSIDE.set(was_inside);
        result
            .inspect_err(|_| self.log(Level::Error, "dyn_prof has a bug; please report the panic"))
            .ok()
    }
}

impl StepperLock for Process {
    fn poll_capture(&self) {
        // The thread of ours that has asked the job's for this may still have the stepper.
        let waits = !INSIDE.get() && !host::is_own_thread();
        let max_wait = Duration::from_millis(if waits { 50 } else { 0 });
        if let Some(mut stepper) = self.stepper.try_lock_for(max_wait)
            && let Some(stepper) = stepper.as_mut()
        {
            self.contain(|| stepper.poll_capture());
        }
    }

    fn try_with_stepper(&self, work: fn(&mut Stepper)) {
        if let Some(mut stepper) = self.stepper.try_lock_for(Duration::from_secs(1)) {
            self.contain(|| stepper.as_mut().map(work));
        }
    }
}

/// A child is not its parent's rank. Its copy of the state is left alone, since the threads that
/// were using it do not exist here.
extern "C" fn forget_in_child() {
    CURRENT.store(null_mut(), Release);
    INSIDE.set(false);
    sigterm::forget_in_child();
    let descriptor = LOCK_DESCRIPTOR.swap(-1, AcqRel);
    if descriptor >= 0 {
        // SAFETY: its owner is in the state that was just abandoned, and is never used or dropped.
        unsafe { libc::close(descriptor) };
    }
}

/// Has `exit` call [`shutdown`](crate::shutdown).
pub fn shut_down_at_exit() {
    extern "C" fn at_exit() {
        crate::shutdown();
    }
    static REGISTERED: AtomicBool = AtomicBool::new(false);
    if !REGISTERED.swap(true, AcqRel) {
        // SAFETY: the handler takes no arguments and does not unwind.
        unsafe { libc::atexit(at_exit) };
    }
}
