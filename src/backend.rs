//! What records a capture. The schedule, the markers and the files are not its concern.

use std::time::Duration;

use serde_json::Value;

use crate::Capture;

/// Why a probe could not go on. Its text becomes the receipt's `reason`.
pub type Error = Box<dyn std::error::Error + Send + Sync>;

/// A profiler that dyn_prof can drive.
///
/// ```
/// use dyn_prof::{Backend, Capture, Error, Probe};
///
/// struct Counter;
/// struct Counting(Capture);
///
/// impl Backend for Counter {
///     fn probe(&self, capture: &Capture) -> Result<Box<dyn Probe>, Error> {
///         Ok(Box::new(Counting(capture.clone())))
///     }
/// }
///
/// impl Probe for Counting {
///     fn finish(&mut self) -> Result<(), Error> {
///         Ok(std::fs::write(self.0.trace_path()?, r#"{"traceEvents": []}"#)?)
///     }
/// }
/// ```
pub trait Backend: Send + Sync {
    /// Makes the probe for one capture. This must not start anything yet.
    fn probe(&self, capture: &Capture) -> Result<Box<dyn Probe>, Error>;

    /// This process's place in its job, once the framework knows it. It outranks the environment.
    fn placement(&self) -> Option<Placement> {
        None
    }

    /// How long the job's collectives wait for a rank. A pause that may keep one waiting is shorter.
    fn collective_timeout(&self) -> Option<Duration> {
        None
    }
}

/// One capture's recorder.
///
/// All calls but [`finish`](Self::finish) and [`close`](Self::close) hold the job, so they should
/// be short. An error or a panic in any of them fails the capture and nothing else:
/// [`stop`](Self::stop) and `close` are still called, once.
pub trait Probe: Send {
    /// How it must be driven.
    fn traits(&self) -> ProbeTraits {
        ProbeTraits::default()
    }

    /// Warm-up begins.
    fn prepare(&mut self) -> Result<(), Error> {
        Ok(())
    }

    /// Recording begins, with the job's step `step`.
    fn start(&mut self, step: u64) -> Result<(), Error> {
        let _ = step;
        Ok(())
    }

    /// One recorded step ends, and `step` begins.
    fn step(&mut self, step: u64) -> Result<(), Error> {
        let _ = step;
        Ok(())
    }

    /// Recording ends, or never begins.
    fn stop(&mut self) -> Result<(), Error> {
        Ok(())
    }

    /// Writes what was recorded to [`Capture::trace_path`], on a thread of its own.
    ///
    /// If it writes nothing, the trace holds the steps and the markers alone.
    fn finish(&mut self) -> Result<(), Error> {
        Ok(())
    }

    /// The capture is over, whatever came of it. Called on the thread of `finish`.
    fn close(&mut self) -> Result<(), Error> {
        Ok(())
    }
}

/// How a [`Probe`] must be driven.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct ProbeTraits {
    /// Its name in receipts.
    pub name: String,
    /// Whether only the thread that prepared it may start, step and stop it.
    pub thread_bound: bool,
    /// Whether its trace has `ProfilerStep#N` events of its own.
    pub labels_steps: bool,
    /// Whether its trace should hold a device's kernels.
    pub expects_kernels: bool,
    /// Its memory at the peak of finishing, as a multiple of what recording took.
    pub memory_factor: f64,
    /// Whether it uses the process's one profiler until it is closed, and can go on recording for
    /// the next capture instead.
    #[doc(hidden)]
    pub is_shared: bool,
    /// Whether, in a dying process, any thread may stop it for a main thread that is stuck.
    #[doc(hidden)]
    pub can_be_taken_over: bool,
}

impl Default for ProbeTraits {
    fn default() -> Self {
        Self {
            name: "custom".to_owned(),
            thread_bound: false,
            labels_steps: false,
            expects_kernels: false,
            memory_factor: 1.0,
            is_shared: false,
            can_be_taken_over: false,
        }
    }
}

/// A process's place in its job.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Placement {
    /// Its rank.
    pub rank: u32,
    /// The number of ranks.
    pub world_size: Option<u32>,
}

impl Placement {
    /// Rank `rank` of `world_size`.
    pub fn new(rank: u32, world_size: u32) -> Self {
        Self { rank, world_size: Some(world_size) }
    }

    /// What the launcher says, or rank 0.
    pub(crate) fn from_environment() -> Self {
        const LAUNCHERS: [(&str, &str); 4] = [
            ("RANK", "WORLD_SIZE"),
            ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
            ("PMI_RANK", "PMI_SIZE"),
            ("SLURM_PROCID", "SLURM_NTASKS"),
        ];
        let number = |name| std::env::var(name).ok()?.trim().parse().ok();
        let placed = |(rank, size)| Some(Self { rank: number(rank)?, world_size: number(size) });
        LAUNCHERS.into_iter().find_map(placed).unwrap_or_default()
    }
}

/// The error of a probe that was cut off by Ctrl-C or an exit, through no fault of its own.
#[derive(Debug, thiserror::Error)]
#[error("the job was interrupted")]
pub struct Interrupted;

/// The backend that records nothing but what every capture gets: steps and markers.
#[derive(Debug)]
pub struct Native;

impl Backend for Native {
    fn probe(&self, capture: &Capture) -> Result<Box<dyn Probe>, Error> {
        let request = capture.request();
        let devices =
            request["activities"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let options = ["record_shapes", "profile_memory", "with_flops", "with_modules"];
        let ignored: Vec<_> = devices
            .filter(|device| *device != "CPU")
            .chain(options.into_iter().filter(|option| request[option] == true))
            .collect();
        if !ignored.is_empty() {
            capture.warn(format!(
                "the native backend records only markers, and ignores {}",
                ignored.join(", ")
            ));
        }
        capture.bound_recording(|| 0);
        Ok(Box::new(Self))
    }
}

impl Probe for Native {
    fn traits(&self) -> ProbeTraits {
        // Each marker is copied into a larger event before it is written.
        ProbeTraits { name: "native".to_owned(), memory_factor: 4.0, ..ProbeTraits::default() }
    }
}
