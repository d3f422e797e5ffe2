//! A capture, as a Python probe sees it.

use std::path::PathBuf;
use std::time::Duration;

use dyn_prof::embed::Process;
use dyn_prof_protocol::receipt::Outcome;
use pyo3::prelude::*;

use crate::interrupt::attached;
use crate::markers::text_of;

#[pyclass(frozen, name = "Capture", module = "dyn_prof")]
pub struct PyCapture(pub dyn_prof::Capture);

#[pymethods]
impl PyCapture {
    #[getter]
    fn id(&self) -> &str {
        self.0.id()
    }

    #[getter]
    fn rank(&self) -> u32 {
        self.0.rank()
    }

    /// Its request, with every key of profiler_config.json filled in.
    #[getter]
    fn request<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        py.import("json")?.call_method1("loads", (self.0.request().to_string(),))
    }

    /// Where the probe may write a Chrome trace: a file on a local disk.
    fn trace_path(&self) -> PyResult<PathBuf> {
        Ok(self.0.trace_path()?)
    }

    /// A directory for files in the profiler's own format. It is copied to rank<R>.files.
    fn attachments_dir(&self) -> PyResult<PathBuf> {
        Ok(self.0.attachments_dir()?)
    }

    fn warn(&self, text: &Bound<'_, PyAny>) {
        self.0.warn(text_of(text));
    }

    fn _fail(&self, reason: &Bound<'_, PyAny>) {
        self.0.end_early(Outcome::Failed, text_of(reason));
    }

    fn _add_stall(&self, seconds: f64) {
        self.0.add_stall(Duration::try_from_secs_f64(seconds).unwrap_or_default());
    }

    fn _truncate(&self, reason: &Bound<'_, PyAny>) {
        self.0.end_early(Outcome::Truncated, text_of(reason));
    }

    fn _profiler_options<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        py.import("json")?.call_method1("loads", (self.0.profiler_options().to_string(),))
    }

    fn _ends_within_step(&self) -> bool {
        self.0.ends_within_step()
    }

    fn _is_too_large(&self) -> bool {
        self.0.is_too_large()
    }

    fn _between_steps(&self, py: Python<'_>, call: Py<PyAny>) {
        let call = move || drop(attached(|py| call.call0(py).map(drop)));
        py.detach(|| Process::current().between_steps(call));
    }
}
