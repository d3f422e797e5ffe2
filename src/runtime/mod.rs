//! What a rank asks of the language and the framework that the job runs on.

mod watchpoints;

use std::sync::Arc;

use dyn_prof_analysis::history::{Group, Worker};
use dyn_prof_analysis::inspect::{Inspected, Slice};
use dyn_prof_analysis::tensor::Tensor;
use dyn_prof_monitor::store::Store;
use dyn_prof_protocol::stacks::Thread;
use dyn_prof_stacks::Reader;
pub use dyn_prof_stacks::Whereabouts;

pub use self::watchpoints::{HitHandler, WatchPhase, Watchpoints};
use crate::backend::{Error, Native, Probe};
use crate::capture::{Capture, CollectiveCounts};

/// Gives the stacks of the job's threads if they can be read now, and waits for none of them.
pub type StackReader = Box<dyn FnMut() -> Option<Vec<Thread>> + Send>;

/// Samples one thread for the recorder, and waits for none.
pub trait ThreadReader: Send {
    /// Where the thread with this `pthread_t` is, if that can be read now.
    fn read(&mut self, thread: u64) -> Option<Whereabouts>;

    /// Whether the lock at `address` is the one that the language's threads take turns by.
    fn is_gil(&self, address: u64) -> bool;
}

impl ThreadReader for Reader {
    fn read(&mut self, thread: u64) -> Option<Whereabouts> {
        self.sample(thread)
    }

    fn is_gil(&self, address: u64) -> bool {
        self.is_gil_at(address)
    }
}

/// What a runtime is to inspect.
#[derive(Debug)]
pub struct InspectRequest {
    /// A tensor or a module. Empty is everything.
    pub name: String,
    /// The elements to show.
    pub slice: Option<Slice>,
    /// Whether to bring a copy of the tensor.
    pub wants_copy: bool,
    /// The most bytes that a copy on the host may have.
    pub room: u64,
}

/// What sees into the job. The defaults are those of a job without Python.
pub trait Runtime: Send + Sync {
    /// Makes the probe for a task that looks at tensors.
    fn tensor_probe(&self, _: &Capture) -> Result<Box<dyn Probe>, Error> {
        Err("this task looks at PyTorch's tensors, and the job runs no Python".into())
    }

    /// Whether its probes write to [`Capture::trace_path`].
    fn needs_scratch(&self) -> bool {
        true
    }

    /// A new connection to the job's store, once the backend knows the rank.
    fn store(&self) -> Result<Option<Box<dyn Store>>, Error> {
        Ok(None)
    }

    /// Looks at the job's models. It is called on the job's own thread, and holds it.
    fn inspect(&self, _: &InspectRequest) -> Result<(Inspected, Option<Tensor>), Error> {
        Err("inspect looks at PyTorch's tensors, and the job runs no Python".into())
    }

    /// Does what `phase` says for the watchpoints, on the job's own thread.
    fn watch(&self, _: &Arc<Watchpoints>, _: WatchPhase) -> Result<(), Error> {
        Err("watchpoints look at PyTorch's tensors, and the job runs no Python".into())
    }

    /// This process's Python threads. It must not wait for any of them, or for the GIL.
    fn threads(&self) -> Result<Vec<Thread>, Error> {
        Err("it runs no Python; use a debugger for a native program's stacks".into())
    }

    /// The worker processes of its data loaders, oldest first. It must not wait for the GIL.
    fn workers(&self) -> Vec<Worker> {
        Vec::new()
    }

    /// Its process groups that have other ranks. It may wait for the GIL.
    fn process_groups(&self, _with_pending: bool) -> Result<Vec<Group>, Error> {
        Ok(Vec::new())
    }

    /// What samples the same for `with_stack`, unless that is left to the probe.
    fn stack_reader(&self) -> Result<Option<StackReader>, Error> {
        Ok(None)
    }

    /// What gives the recorder its stacks, unless the job has none.
    fn thread_reader(&self) -> Result<Option<Box<dyn ThreadReader>>, Error> {
        Ok(None)
    }

    /// Has the job's thread put what its framework knows in the recorder's journal, as its step
    /// ends. It must not wait for that thread, or for the GIL.
    fn ask_for_report(&self) {}

    /// Where this thread is, such as "a backward pass", if no probe may be driven there. Once the
    /// job has left that place, the runtime calls `Process::poll_capture`.
    fn defer(&self) -> Option<String> {
        None
    }

    /// Has the thread with this id call `Process::poll_capture` soon, if it can.
    fn interrupt(&self, _thread: i32) {}

    /// Tells when this rank has run a collective, after which the others are no longer ahead of it.
    fn collective_counts(&self) -> CollectiveCounts {
        CollectiveCounts::default()
    }

    /// Calls `turn`, which sleeps, until it returns false, and lets the job's other threads run.
    /// An error says why the job must go on sooner.
    fn wait(&self, turn: &mut (dyn FnMut() -> bool + Send)) -> Result<(), Error> {
        while turn() {}
        Ok(())
    }

    /// Starts or stops looking for a module to pause at.
    fn follow_modules(&self, _is_wanted: bool) -> Result<(), Error> {
        Err("the job runs no Python".into())
    }

    /// Starts or stops skipping the optimizers' updates. Any thread may call this.
    fn guard_updates(&self, _is_wanted: bool) -> Result<(), Error> {
        Ok(())
    }
}

impl Runtime for Native {
    fn needs_scratch(&self) -> bool {
        false
    }

    fn stack_reader(&self) -> Result<Option<StackReader>, Error> {
        Err("the job runs no Python".into())
    }
}

/// That of a Rust program which brings its own backend.
pub struct Custom;

impl Runtime for Custom {}
