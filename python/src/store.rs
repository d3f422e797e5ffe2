//! The job's `torch.distributed` store, as `dyn_prof/_torch/store.py` offers it.

use std::io;

use dyn_prof::embed::Store;
use pyo3::call::PyCallArgs;
use pyo3::prelude::*;

use crate::interrupt::attached;

pub struct PyStore(pub Py<PyAny>);

impl PyStore {
    fn call<T>(&self, method: &str, arguments: impl for<'py> PyCallArgs<'py>) -> io::Result<T>
    where
        T: for<'a, 'py> FromPyObject<'a, 'py>,
    {
        let call = |py: Python<'_>| {
            self.0.call_method1(py, method, arguments)?.extract(py).map_err(Into::into)
        };
        // Torch's errors go on with a C++ backtrace.
        attached(call)
            .map_err(|error| io::Error::other(error.to_string().lines().next().unwrap_or_default()))
    }
}

impl Store for PyStore {
    fn add(&mut self, key: &str, amount: i64) -> io::Result<i64> {
        self.call("add", (key, amount))
    }

    fn set(&mut self, key: &str, value: &[u8]) -> io::Result<()> {
        self.call::<Option<bool>>("set", (key, value)).map(drop)
    }

    fn get(&mut self, keys: &[String]) -> io::Result<Vec<Option<Vec<u8>>>> {
        self.call("get", (keys,))
    }

    fn compare_set(&mut self, key: &str, expected: &[u8], value: &[u8]) -> io::Result<Vec<u8>> {
        self.call("compare_set", (key, expected, value))
    }

    fn delete(&mut self, key: &str) -> io::Result<()> {
        self.call::<Option<bool>>("delete", (key,)).map(drop)
    }
}
