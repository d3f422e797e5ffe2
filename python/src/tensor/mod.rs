//! The one way that Rust looks at a torch tensor. Looking changes nothing in the job.
//!
//! Nothing here fails: what cannot be read is unseen. An interrupt that arrives meanwhile is kept
//! for [`interrupt::after`](crate::interrupt::after).

mod batch;
mod host;
pub mod public;
mod torch;

use dyn_prof_analysis::tensor::{Facts, Stats, Tensor, View};
use dyn_prof_os::host::without_signals;
use pyo3::intern;
use pyo3::prelude::*;

pub use self::batch::Batch;

use self::host::Host;
use self::torch::Torch;
use crate::objects::instance_dict;

/// With fewer elements than this, the work is over before another thread could use the GIL.
const LARGE: usize = 1 << 16;

/// A tensor of the job.
///
/// Where its note says so, the values have another shape or type than the facts: a sparse tensor's
/// are those that it stores, and a quantized one's are floats.
pub struct TensorHandle<'py> {
    py: Python<'py>,
    torch: &'static Torch,
    pub facts: Facts,
    source: Source<'py>,
}

enum Source<'py> {
    Host(Host<'py>),
    /// A plain strided tensor.
    Device(Bound<'py, PyAny>),
    /// On a device, while a CUDA graph is being captured.
    InGraph,
    Unseen,
}

/// A tensor's statistics, or where to get them.
#[derive(Clone, Copy, Debug)]
pub enum Measure {
    Now(Stats),
    /// An index into the result of the next [`Batch::fetch`].
    Later(usize),
    /// The tensor's note says why, unless reading it failed.
    Unseen,
}

/// `Found` of `tensors.py`.
#[derive(FromPyObject)]
struct Found<'py> {
    dtype: String,
    shape: Vec<usize>,
    requires_grad: bool,
    notes: Vec<String>,
    device_mesh: String,
    placements: String,
    values: Option<Bound<'py, PyAny>>,
    values_shape: Vec<usize>,
    is_on_host: bool,
    is_in_graph: bool,
}

impl<'py> TensorHandle<'py> {
    pub fn of(value: &Bound<'py, PyAny>) -> Option<Self> {
        let py = value.py();
        let torch = Torch::imported(py)?;
        if !torch.is_tensor(value) {
            return None;
        }
        let (facts, source) = (plain(torch, value).or_else(|| unusual(torch, value)))
            .unwrap_or_else(|| undescribed("it could not be described"));
        Some(Self { py, torch, facts, source })
    }

    /// Stands for the tensors that may be in something which could not be searched.
    pub fn unseen(py: Python<'py>, why: &str) -> Option<Self> {
        let (facts, source) = undescribed(why);
        Some(Self { py, torch: Torch::imported(py)?, facts, source })
    }

    pub fn is_on_device(&self) -> bool {
        matches!(self.source, Source::Device(_))
    }

    /// Its values as a plain tensor, if they are on a device.
    pub fn on_device(&self) -> Option<&Bound<'py, PyAny>> {
        if let Source::Device(values) = &self.source { Some(values) } else { None }
    }

    /// Whether its values are unseen because a CUDA graph is being captured.
    pub fn is_in_graph(&self) -> bool {
        matches!(self.source, Source::InGraph)
    }

    pub fn has_values(&self) -> bool {
        matches!(self.source, Source::Host(_) | Source::Device(_))
    }

    /// The size of a contiguous copy of its values, or more. It is 0 if they are unseen.
    pub fn bytes(&self) -> usize {
        match &self.source {
            Source::Host(host) => host.dense_bytes(),
            Source::Device(_) => self.facts.dense_bytes(),
            Source::InGraph | Source::Unseen => 0,
        }
    }

    /// Measures the values as they are now. It never waits for a device.
    pub fn measure(&self, batch: &mut Batch) -> Measure {
        let measure = match &self.source {
            Source::Host(host) => host.with_view(|view| Measure::Now(self.stats_of(&view))),
            Source::Device(values) => batch.reduce(self.torch, values).map(Measure::Later),
            Source::InGraph | Source::Unseen => None,
        };
        measure.unwrap_or(Measure::Unseen)
    }

    fn stats_of(&self, view: &View<'_>) -> Stats {
        if view.len() < LARGE {
            return view.stats();
        }
        match self.torch.threads(self.py) {
            0 | 1 => self.py.detach(|| view.stats()),
            threads => self.py.detach(|| without_signals(|| view.stats_on(threads))),
        }
    }

    /// Shows the values to `read`, which must run no Python code. From a device it waits for a copy.
    pub fn with_view<T>(&self, read: impl FnOnce(View<'_>) -> T) -> Option<T> {
        match &self.source {
            Source::Host(host) => host.with_view(read),
            Source::Device(values) => {
                let (copy, shape) =
                    self.torch.call(intern!(self.py, "to_host"), values)?.extract().ok()?;
                self.torch
                    .undisturbed(self.py, || Host::of(self.torch, &copy, shape))?
                    .with_view(read)
            }
            Source::InGraph | Source::Unseen => None,
        }
    }

    /// The CRC-32 of the values, as if they were contiguous.
    pub fn checksum(&self) -> Option<u32> {
        self.with_view(|view| self.detached_if_large(&view, View::crc32))
    }

    /// A contiguous copy of the values.
    pub fn to_tensor(&self) -> Option<Tensor> {
        self.with_view(|view| self.detached_if_large(&view, View::to_tensor))
    }

    fn detached_if_large<'a, T: Send>(&self, view: &View<'a>, read: fn(&View<'a>) -> T) -> T {
        if view.len() < LARGE { read(view) } else { self.py.detach(|| read(view)) }
    }
}

pub fn is_tensor(value: &Bound<'_, PyAny>) -> bool {
    Torch::imported(value.py()).is_some_and(|torch| torch.is_tensor(value))
}

/// Whether `value` is an ordinary tensor on the host, and has no NaN or infinity.
pub fn is_plain_and_finite(value: &Bound<'_, PyAny>) -> bool {
    let py = value.py();
    let Some(torch) = Torch::imported(py) else { return false };
    let is_finite = |view: View<'_>| match view.len() {
        ..LARGE => view.is_finite(),
        // Several threads are quicker at the statistics than one is at this.
        _ => torch.threads(py) <= 1 && py.detach(|| view.is_finite()),
    };
    torch.is_plain(value)
        && torch.undisturbed(py, || plain_host(torch, value)?.with_view(is_finite)) == Some(true)
}

/// Runs Python code of ours with Dynamo off. `None` if the job has not imported torch.
pub fn uncompiled<T>(py: Python<'_>, call: impl FnOnce() -> PyResult<T>) -> Option<PyResult<T>> {
    Some(Torch::imported(py)?.uncompiled(py, call))
}

/// The fast path, for an ordinary tensor or parameter on the host.
fn plain<'py>(torch: &Torch, tensor: &Bound<'py, PyAny>) -> Option<(Facts, Source<'py>)> {
    if !torch.is_plain(tensor) {
        return None;
    }
    let py = tensor.py();
    torch.undisturbed(py, || {
        let host = plain_host(torch, tensor)?;
        let facts = Facts {
            dtype: host.dtype.name().into(),
            shape: host.shape.clone(),
            requires_grad: tensor.getattr(intern!(py, "requires_grad")).ok()?.extract().ok()?,
            ..Facts::default()
        };
        Some((facts, Source::Host(host)))
    })
}

fn plain_host<'py>(torch: &Torch, tensor: &Bound<'py, PyAny>) -> Option<Host<'py>> {
    let shape = host::sizes(&tensor.getattr(intern!(tensor.py(), "shape")).ok()?)?;
    if shape.len() == 1 && torch.is_parameter(tensor) && is_sharded(tensor) {
        return None;
    }
    Host::of(torch, tensor, shape)
}

/// ZeRO-3 and the first FSDP leave a parameter flat, or empty, between its uses.
fn is_sharded(parameter: &Bound<'_, PyAny>) -> bool {
    let py = parameter.py();
    let marks = [intern!(py, "ds_tensor"), intern!(py, "_fsdp_flattened")];
    instance_dict(parameter)
        .is_some_and(|state| marks.iter().any(|mark| state.contains(mark).unwrap_or(false)))
}

fn undescribed<'py>(why: &str) -> (Facts, Source<'py>) {
    (Facts { dtype: "unknown".into(), note: Some(why.into()), ..Facts::default() }, Source::Unseen)
}

fn unusual<'py>(torch: &Torch, tensor: &Bound<'py, PyAny>) -> Option<(Facts, Source<'py>)> {
    let py = tensor.py();
    let mut found: Found<'py> = torch.call(intern!(py, "find"), tensor)?.extract().ok()?;
    let source = match found.values {
        None if found.is_in_graph => Source::InGraph,
        None => Source::Unseen,
        Some(values) if !found.is_on_host => Source::Device(values),
        Some(values) => {
            match torch.undisturbed(py, || Host::of(torch, &values, found.values_shape)) {
                Some(host) => Source::Host(host),
                None => {
                    found.notes.push("its memory cannot be read".to_owned());
                    Source::Unseen
                }
            }
        }
    };
    let facts = Facts {
        dtype: found.dtype.into(),
        shape: found.shape,
        requires_grad: found.requires_grad,
        note: (!found.notes.is_empty()).then(|| found.notes.join("; ")),
        device_mesh: serde_json::from_str(&found.device_mesh).unwrap_or_default(),
        placements: serde_json::from_str(&found.placements).unwrap_or_default(),
    };
    Some((facts, source))
}
