//! The process-wide singleton: a thin shell that makes the calls safe from any thread, from
//! inside one another, and in a forked child.

use std::cell::Cell;
use std::ffi::c_int;
use std::io;
use std::os::fd::AsRawFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicPtr, AtomicU64};
use std::time::Duration;

use dyn_prof_analysis::history::Ending;
use dyn_prof_os::host;
use dyn_prof_protocol::public_status;
use dyn_prof_protocol::request::MAX_STEP;
use dyn_prof_protocol::status::{RankRecord, RankStatus};
use parking_lot::Mutex;

use crate::context::Journal;
use crate::log::{self, Level};
use crate::markers::MarkerRecorder;
use crate::options::Options;
use crate::rank::{
    EarlyJoin, Rank, STEPPER_TIMEOUT, Stepper, StepperLock, note_late_ending, overlap, preemption,
};
use crate::services::LastRecord;
use crate::{Placement, Status, fatal_signals, sigterm, stderr};

static CURRENT: AtomicPtr<Process> = AtomicPtr::new(null_mut());
/// The descriptor that says that this process is in a job, or -1.
static LOCK_DESCRIPTOR: AtomicI32 = AtomicI32::new(-1);
/// Python must leave sooner, while it can still run code.
static LEAVES_AT_EXIT: AtomicBool = AtomicBool::new(false);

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

#[doc(hidden)]
#[derive(Default)]
pub struct Process {
    /// Contended only if two threads step at once.
    stepper: Mutex<Option<Stepper>>,
    /// For the calls that must not wait for a step to end.
    rank: Mutex<Option<Arc<Rank>>>,
    /// Whether `init` has been called. From then on it alone says when the process is a rank.
    has_begun: AtomicBool,
    /// Of a rank that has left because its process is ending.
    last_record: Mutex<Option<LastRecord>>,
    /// Where the counter will start, if it was set before `init`.
    first_step: AtomicU64,
    pub(crate) markers: MarkerRecorder,
}

#[doc(hidden)]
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

    /// Unlike [`Options::init`], it expects its caller to call `shutdown` before the process exits.
    pub fn init(&'static self, path: &Path, options: Options) -> bool {
        let joined = self.with_stepper(|stepper| {
            if let Some(rank) = self.rank().filter(|_| stepper.is_some()) {
                let dir = rank.context.control.path().display();
                self.log(Level::Warning, &format!("init was already called, for {dir}; call shutdown first to change it"));
                return false;
            }
            self.has_begun.store(true, Relaxed);
            self.withdraw();
            match self.join(path, options, None) {
                Ok(rank) => {
                    stepper.insert(Stepper::new(rank, self.first_step.swap(0, Relaxed))).begin();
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

    /// Joins the environment's job until `init`, and says whether it has done so now.
    pub fn join_early(&'static self, options: Options, early: EarlyJoin) -> bool {
        let join = |_: &mut _| match self.member() {
            _ if self.has_begun.load(Relaxed) => false,
            Some(rank) => {
                rank.learn(early);
                false
            }
            None => {
                early.grounds.suffice() && self.join(Path::new(""), options, Some(early)).is_ok()
            }
        };
        !self.has_begun.load(Relaxed) && self.with_stepper(join).unwrap_or(false)
    }

    fn join(
        &'static self,
        path: &Path,
        options: Options,
        early: Option<EarlyJoin>,
    ) -> io::Result<Arc<Rank>> {
        follow_exit();
        stderr::remember();
        let rank =
            Rank::join(path, options, self, &self.markers, self.first_step.load(Relaxed), early)?;
        LOCK_DESCRIPTOR.store(rank.context.member.lock_descriptor().as_raw_fd(), Release);
        *self.last_record.lock() = None;
        *self.rank.lock() = Some(rank.clone());
        Ok(rank)
    }

    /// [`step`](Self::step), unless it would have to wait for another thread.
    #[inline]
    pub fn try_step() -> Stepped {
        let Some(process) = Self::existing() else { return Stepped::Idle };
        match process.stepper.try_lock() {
            Some(mut stepper) => process.end_step(&mut stepper),
            None => Stepped::Busy,
        }
    }

    /// Ends a step, and leaves any exit to its caller.
    #[inline]
    pub fn step() -> Stepped {
        match Self::try_step() {
            Stepped::Busy if !INSIDE.get() => {
                let process = Self::current();
                overlap::waiting(|| process.end_step(&mut process.stepper.lock()))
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
        let exit = self.with_stepper(|it| it.as_mut().filter(|_| step <= MAX_STEP)?.step_to(step));
        exit.flatten().map_or(Stepped::Worked, Stepped::Terminated)
    }

    /// Holds this thread within a step. It may be inside another call, or be a framework's own.
    pub fn hold(&self, why: &str, module: &str) {
        if let Some(rank) = self.rank() {
            self.contain(|| rank.services.pause.hold_within_step(why, module));
        }
    }

    /// Whether the rank should [`hold`](Self::hold) at a module that has one of these `names`.
    pub fn seeks(&self, names: &[&str]) -> bool {
        self.rank().is_some_and(|rank| rank.services.pause.seeks(names))
    }

    /// Drives the captures from here, as [`Runtime::defer`](crate::runtime::Runtime::defer) and
    /// [`Runtime::interrupt`](crate::runtime::Runtime::interrupt) have asked for.
    pub fn poll_capture(&self) {
        // The thread of ours that has asked the job's for this may still have the stepper.
        let waits = !INSIDE.get() && !host::is_own_thread();
        let max_wait = Duration::from_millis(if waits { 50 } else { 0 });
        self.try_with_stepper(max_wait, Stepper::poll_capture);
    }

    /// Starts the first step's capture anew, if that step is still under way. Its probe is not stopped.
    pub fn begin_capture_again(&self) {
        self.try_with_stepper(STEPPER_TIMEOUT, Stepper::begin_capture_again);
    }

    /// Makes sure that the next step is not [`Stepped::Idle`].
    pub fn wake_at_next_step(&self) {
        self.rank().inspect(|rank| rank.context.wake_at_next_step());
    }

    /// Has the job's own thread run `call` between two steps, unless no step ends in time.
    pub fn between_steps(&self, call: impl FnOnce() + Send + 'static) {
        if let Some(Rank { context, .. }) = self.rank().as_deref() {
            let max_wait = context.stall_time().saturating_sub(context.in_step());
            let _ = context.at_boundary(max_wait, call);
        }
    }

    /// Gives `note` the recorder's journal and the current step, if this process is a rank.
    pub fn with_journal<T>(note: impl FnOnce(&Journal, u64) -> T) -> Option<T> {
        Self::existing()?.member().map(|rank| note(&rank.context.journal, rank.context.step()))
    }

    /// Gives the recorder a number of the job's, for `step` or else the one under way.
    pub fn add_number(&self, step: Option<u64>, name: &str, value: f64) {
        let Some(rank) = self.rank() else { return };
        let step = step.unwrap_or_else(|| rank.context.step());
        if let Some(warning) = rank.context.journal.add_number(step, name, value) {
            rank.context.log.warn(warning);
        }
    }

    /// Says that this step is not one whole update. `what` follows the words "step N".
    pub fn warn_of_step(&self, what: &str) {
        self.with_stepper(|stepper| stepper.as_ref().map(|it| it.warn_of_step(what)));
    }

    pub(crate) fn set_step(&self, step: u64) {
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

    /// `_exit`, once the captures are saved as after SIGTERM. It returns only inside another call,
    /// which has them to itself. Leave that, and then [wait](Self::wait_for_death).
    pub fn exit_once_saved(&self, status: u8) {
        self.note_last_exit(status);
        sigterm::begin_exit(status, || self.guard_receipts());
        self.wait_for_death();
        while !INSIDE.get() {
            std::thread::sleep(preemption::RETRY);
        }
    }

    /// The process exits now, whether or not it has left its job.
    fn note_last_exit(&self, status: u8) {
        match self.member() {
            Some(rank) => rank.note_abrupt_exit(status),
            None => self.note_ending(Ending::Exit { status: status.into() }),
        }
    }

    /// Records how the process is ending. The first word on that stands, unless it was a status of 0.
    pub fn note_ending(&self, ending: Ending) {
        if let Some(rank) = self.member() {
            rank.note_ending(ending);
        } else if let Some(record) = self.last_record.lock().take_if(|_| ending.is_bad()) {
            note_late_ending(record, ending);
        }
    }

    /// Stands in for the defaults of signals again, now that the job may have taken a handler back.
    pub fn guard_signals(&self) {
        fatal_signals::take_defaults();
        sigterm::take_default();
        self.guard_receipts();
    }

    fn guard_receipts(&self) {
        self.rank().inspect(|rank| rank.context.guard_receipts(&rank.context.state.lock()));
    }

    pub(crate) fn status(&self) -> Status {
        self.rank().and_then(|rank| self.contain(|| rank.status())).unwrap_or_else(|| {
            let Placement { rank, world_size } = Placement::from_environment();
            let (host, pid) = (host::name().to_owned(), std::process::id());
            let record = RankRecord { rank, world_size, pid, ..RankRecord::default() };
            let step = self.first_step.load(Relaxed);
            public_status::rank(RankStatus { record, host, step, ..RankStatus::default() }, None)
        })
    }

    /// Ends the captures and waits for their files. The rank takes no more steps, but is still seen.
    pub fn end_captures(&self) {
        // A thread that is held at a boundary has the stepper.
        self.rank().inspect(|rank| rank.services.pause.release());
        self.with_stepper(|stepper| stepper.take().map(|it| it.close().wait_for_results()));
    }

    /// Leaves the job. If the process `is_ending`, how it does so can still be noted afterwards.
    pub fn shutdown(&self, is_ending: bool) {
        self.end_captures();
        // It is dropped outside the lock: dropping a backend may run its framework's code.
        let left = self.with_stepper(|stepper| stepper.is_none().then(|| self.leave())?).flatten();
        if let Some(rank) = left.filter(|_| is_ending) {
            *self.last_record.lock() = rank.services.recorder.take_last_record();
        }
    }

    /// Leaves, and has readers skip the history so far if that was provisional.
    fn withdraw(&self) {
        let provisional = self.member().filter(|it| it.context.is_provisional);
        provisional.inspect(|it| _ = it.context.journal.set_ending(Ending::Withdrawn));
        self.leave();
    }

    /// With the stepper's lock, and no stepper.
    fn leave(&self) -> Option<Arc<Rank>> {
        self.member()?.leave();
        stderr::forget();
        LOCK_DESCRIPTOR.store(-1, Release);
        self.rank.lock().take()
    }

    /// Writes a line to the job's log, or before `init` to standard error.
    pub fn log(&self, level: Level, text: &str) {
        match self.member() {
            Some(rank) => rank.context.log.write(level, text),
            None => log::to_stderr(level, text),
        }
    }

    /// None before `init`.
    pub(crate) fn rank(&self) -> Option<Arc<Rank>> {
        self.member().filter(|it| !it.context.is_provisional)
    }

    /// The rank, even if it is provisional.
    pub(crate) fn member(&self) -> Option<Arc<Rank>> {
        self.rank.lock().clone()
    }

    /// Runs `work`, unless this thread is inside another call, as a signal handler may be.
    pub(crate) fn with_stepper<T>(
        &self,
        work: impl FnOnce(&mut Option<Stepper>) -> T,
    ) -> Option<T> {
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
    fn try_with_stepper(&self, max_wait: Duration, work: fn(&mut Stepper)) {
        if let Some(mut stepper) = self.stepper.try_lock_for(max_wait) {
            self.contain(|| stepper.as_mut().map(work));
        }
    }

    fn withdraw_launcher(&self) {
        self.with_stepper(|_| {
            if self.member().is_some_and(|it| it.is_launcher()) {
                self.withdraw();
            }
        });
    }
}

/// A child is not its parent's rank. Its copy of the state is left alone, since the threads that
/// were using it do not exist here.
extern "C" fn forget_in_child() {
    CURRENT.store(null_mut(), Release);
    INSIDE.set(false);
    fatal_signals::forget_in_child();
    sigterm::forget_in_child();
    let descriptor = LOCK_DESCRIPTOR.swap(-1, AcqRel);
    if descriptor >= 0 {
        // SAFETY: its owner is in the state that was just abandoned, and is never used or dropped.
        unsafe { libc::close(descriptor) };
    }
}

/// Has `exit` note its status, where the C library tells that, and a Rust job leave.
fn follow_exit() {
    extern "C" fn at_exit(status: c_int, _: *mut libc::c_void) {
        let Some(process) = Process::existing() else { return };
        if LEAVES_AT_EXIT.load(Acquire) {
            process.note_ending(Ending::Exit { status: status & 0xff });
            process.shutdown(false);
        } else {
            process.note_last_exit(status as u8);
        }
    }
    static IS_REGISTERED: AtomicBool = AtomicBool::new(false);
    if IS_REGISTERED.swap(true, AcqRel) {
        return;
    }
    #[cfg(target_env = "gnu")]
    {
        unsafe extern "C" {
            fn on_exit(
                handler: extern "C" fn(c_int, *mut libc::c_void),
                data: *mut libc::c_void,
            ) -> c_int;
        }
        // SAFETY: the handler takes no data and does not unwind.
        unsafe { on_exit(at_exit, null_mut()) };
    }
    #[cfg(not(target_env = "gnu"))]
    {
        extern "C" fn without_status() {
            at_exit(0, null_mut());
        }
        // SAFETY: the handler takes no arguments and does not unwind.
        unsafe { libc::atexit(without_status) };
    }
}

impl Options {
    /// Joins the job whose control directory is `path`, and says whether that worked.
    pub fn init(self, path: impl AsRef<Path>) -> bool {
        LEAVES_AT_EXIT.store(true, Release);
        Process::current().init(path.as_ref(), self)
    }
}
