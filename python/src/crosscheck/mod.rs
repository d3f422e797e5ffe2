//! What `_torch/crosscheck/probe.py` records an operator check with.

mod arguments;
mod engine;
mod remote;
mod rerun;

use std::sync::{Arc, Mutex, PoisonError};

use dyn_prof::embed::{Crosscheck, Reference, Site, Workers};
use dyn_prof_analysis::crosscheck::{Call, Signature};
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::sync::MutexExt;
use pyo3::types::{PyDict, PyTuple};

use self::arguments::{Copier, TOO_LARGE};
pub use self::engine::TorchEngine;
use crate::callers::FormattedStacks;
use crate::capture::PyCapture;
use crate::{interrupt, throttle};

#[pyclass(frozen)]
pub struct CheckRecorder {
    check: Crosscheck,
    stacks: Mutex<FormattedStacks>,
}

/// A call whose inputs have been copied, and which has yet to return.
#[pyclass]
pub struct OpenCall {
    copied: Option<(Signature, Copier)>,
    max_bytes: usize,
}

#[pymethods]
impl CheckRecorder {
    /// `reference` is the `Reference` that reruns calls here, unless the request names another.
    #[new]
    fn new(capture: &PyCapture, reference: Py<PyAny>) -> PyResult<Self> {
        let check = Crosscheck::begin(&capture.0, |options, max_bytes, reports| {
            if options.reference.is_some() {
                return remote::connect(options, max_bytes, reports);
            }
            let reference = Arc::new(reference);
            let workers = Workers::start(max_bytes, reports, move |call| {
                rerun::begin_check(reference.clone(), call)
            })?;
            Ok(workers as Arc<dyn Reference>)
        });
        let check = check.map_err(|error| PyRuntimeError::new_err(error.to_string()))?;
        Ok(Self { check, stacks: Mutex::default() })
    }

    fn begin_step(&self, step: u64) {
        self.check.begin_step(step);
    }

    /// Takes a call of a module. It raises as [`open`](Self::open) does.
    fn note_module(&self) -> PyResult<()> {
        throttle::begin_call(self.check.throttle()).map(drop)
    }

    /// Copies the inputs of a call, unless it has an `obstacle` or is not chosen.
    ///
    /// Raises once the capture is ending early, so that the hooks stop.
    fn open(
        &self,
        op: &str,
        obstacle: Option<&str>,
        args: &Bound<'_, PyTuple>,
        kwargs: &Bound<'_, PyDict>,
    ) -> PyResult<Option<OpenCall>> {
        let _hold = throttle::begin_call(self.check.throttle())?;
        let Some(max_bytes) = self.check.admit(op, obstacle) else { return Ok(None) };
        let mut copier = Copier::new(max_bytes);
        let signature =
            copier.signature(op, args, kwargs).inspect_err(|why| self.skip(op, why, max_bytes));
        let open = |signature| OpenCall { copied: Some((signature, copier)), max_bytes };
        interrupt::after(signature.ok().map(open))
    }

    /// Has `call` checked. `precision` is its working precision, and whether it sums narrowly.
    fn close(
        &self,
        mut call: PyRefMut<'_, OpenCall>,
        outputs: Option<Vec<Bound<'_, PyAny>>>,
        precision: (f64, bool),
        module: Option<String>,
        is_backward: bool,
    ) -> PyResult<()> {
        let (py, _hold) = (call.py(), self.check.throttle().hold());
        let Some((mut signature, mut copier)) = call.copied.take() else { return Ok(()) };
        let copied = outputs
            .ok_or("it raised")
            .and_then(|it| it.iter().map(|it| copier.output(it)).collect());
        match copied {
            Ok(outputs) => signature.outputs = outputs,
            Err(why) => {
                self.skip(&signature.op, why, call.max_bytes);
                return interrupt::after(());
            }
        }
        (signature.working_epsilon, signature.sums_narrowly) = precision;
        let mut stacks = self.stacks.lock_py_attached(py).unwrap_or_else(PoisonError::into_inner);
        let stack = stacks.identify(py).map(|number| stacks.get(number))?;
        drop(stacks);
        let call = Call { signature, tensors: copier.tensors };
        py.detach(|| self.check.submit(Site { module, is_backward, stack }, call));
        interrupt::after(())
    }
}

impl CheckRecorder {
    fn skip(&self, op: &str, why: &str, max_bytes: usize) {
        match why {
            TOO_LARGE => self.check.refuse_as_larger(op, max_bytes),
            _ => self.check.skip(op, why),
        }
    }
}
