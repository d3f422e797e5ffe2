//! The parts of the job's torch that are needed for each tensor, looked up once.

use dyn_prof_analysis::tensor::Dtype;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyString;

use crate::interrupt;

pub struct Torch {
    tensor: Py<PyAny>,
    parameter: Py<PyAny>,
    dtypes: Vec<(Py<PyAny>, Dtype)>,
    get_num_threads: Py<PyAny>,
    has_function_mode: Py<PyAny>,
    disable_torch_function: Py<PyAny>,
    set_eval_frame: Py<PyAny>,
    /// `tensors.py`.
    helpers: Py<PyModule>,
}

impl Torch {
    /// `None` until the job has imported torch.
    pub fn imported(py: Python<'_>) -> Option<&'static Self> {
        static TORCH: PyOnceLock<Torch> = PyOnceLock::new();
        if TORCH.get(py).is_none() {
            // Outside the cell's lock: a thread that holds Python's import lock may come here too.
            let _ = TORCH.set(py, interrupt::ok(py, Self::look_up(py))?);
        }
        TORCH.get(py)
    }

    fn look_up(py: Python<'_>) -> PyResult<Self> {
        let torch = py.import("sys")?.getattr("modules")?.get_item("torch")?;
        let find = |path: &str| {
            path.split('.').try_fold(torch.clone(), |it, name| it.getattr(name)).map(Bound::unbind)
        };
        let dtype =
            |&dtype: &Dtype| Some((find(dtype.name().strip_prefix("torch.")?).ok()?, dtype));
        Ok(Self {
            tensor: find("Tensor")?,
            parameter: find("nn.Parameter")?,
            dtypes: Dtype::ALL.iter().filter_map(dtype).collect(),
            get_num_threads: find("get_num_threads")?,
            has_function_mode: find("_C._is_torch_function_mode_enabled")?,
            disable_torch_function: find("_C.DisableTorchFunction")?,
            set_eval_frame: find("_C._dynamo.eval_frame.set_eval_frame")?,
            helpers: py.import("dyn_prof._torch.tensors")?.unbind(),
        })
    }

    /// Unlike `isinstance`, this does not ask `value` for its class.
    pub fn is_tensor(&self, value: &Bound<'_, PyAny>) -> bool {
        self.is_plain(value)
            || value.get_type().is_subclass(self.tensor.bind(value.py())).unwrap_or(false)
    }

    /// Whether `value` is a tensor or a parameter, and of no subclass.
    pub fn is_plain(&self, value: &Bound<'_, PyAny>) -> bool {
        let class = value.get_type();
        class.is(&self.tensor) || class.is(&self.parameter)
    }

    pub fn is_parameter(&self, value: &Bound<'_, PyAny>) -> bool {
        value.get_type().is(&self.parameter)
    }

    pub fn dtype(&self, dtype: &Bound<'_, PyAny>) -> Option<Dtype> {
        self.dtypes.iter().find(|(known, _)| dtype.is(known)).map(|&(_, dtype)| dtype)
    }

    pub fn threads(&self, py: Python<'_>) -> usize {
        self.get_num_threads.bind(py).call0().and_then(|it| it.extract()).unwrap_or(1)
    }

    /// Runs `look` out of sight of the job's `TorchFunctionMode`, which would see each attribute.
    pub fn undisturbed<T>(&self, py: Python<'_>, look: impl FnOnce() -> Option<T>) -> Option<T> {
        if !self.has_function_mode.bind(py).call0().ok()?.is_truthy().ok()? {
            return look();
        }
        let guard = self.disable_torch_function.bind(py).call0().ok()?;
        guard.call_method0(intern!(py, "__enter__")).ok()?;
        let result = look();
        guard.call_method1(intern!(py, "__exit__"), (py.None(), py.None(), py.None())).ok()?;
        result
    }

    /// Calls a function of `tensors.py`, with Dynamo off so that it never tries to compile one.
    pub fn call<'py>(
        &self,
        name: &Bound<'py, PyString>,
        argument: impl IntoPyObject<'py>,
    ) -> Option<Bound<'py, PyAny>> {
        let py = name.py();
        let result = self.uncompiled(py, || self.helpers.bind(py).call_method1(name, (argument,)));
        interrupt::ok(py, result)
    }

    pub fn uncompiled<T>(&self, py: Python<'_>, call: impl FnOnce() -> PyResult<T>) -> PyResult<T> {
        let dynamo = self.set_eval_frame.call1(py, (py.None(),))?;
        let result = call();
        let _ = self.set_eval_frame.call1(py, (dynamo,));
        result
    }
}
