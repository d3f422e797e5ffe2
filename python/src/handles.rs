//! Which collectives each of torch's handles stands for.
//!
//! A handle is a `Work`, or a `Future` that comes from one. Other futures may be the job's own work.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use dyn_prof::embed::recorder::Collectives;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyList, PyWeakrefReference};

/// The most that a collected future passes on, since a job may collect its last one with new ones
/// without end.
const MAX_INHERITED: usize = 1024;

/// As a Python object.
#[pyclass(frozen)]
pub struct Shared(pub Collectives);

/// By weak reference. A `WeakKeyDictionary` is Python code, which Dynamo or a tracer would see.
fn known(py: Python<'_>) -> &Bound<'_, PyDict> {
    static KNOWN: PyOnceLock<Py<PyDict>> = PyOnceLock::new();
    KNOWN.get_or_init(py, || PyDict::new(py).unbind()).bind(py)
}

/// Does nothing for what has no weak references or no hash.
pub fn remember(handle: &Bound<'_, PyAny>, collectives: Collectives) {
    let known = known(handle.py());
    let forget = known.getattr("pop");
    let key = forget.and_then(|forget| PyWeakrefReference::new_with(handle, forget));
    let _ = key.and_then(|key| known.set_item(key, Shared(collectives)));
}

/// `None` unless it was remembered.
pub fn collectives(handle: &Bound<'_, PyAny>) -> Option<Collectives> {
    let found = known(handle.py()).get_item(PyWeakrefReference::new(handle).ok()?).ok()??;
    Some(found.cast::<Shared>().ok()?.get().0.clone())
}

/// `None` unless there are some, and all are handles.
pub fn of_all(futures: &Bound<'_, PyList>) -> Option<Collectives> {
    let each = Option::<Vec<_>>::from_iter(futures.iter().map(|it| collectives(&it)))?;
    let latest = each.iter().flat_map(|it| it.iter().rev().take(MAX_INHERITED).copied());
    (!each.is_empty()).then(|| Collectives::new(latest.collect()))
}

/// A `Work` gets its number with its first future, since it can have no callback before.
pub fn of_work(work: &Bound<'_, PyAny>) -> Collectives {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    collectives(work).unwrap_or_else(|| {
        let own = Collectives::new([NEXT.fetch_add(1, Relaxed)].into());
        remember(work, own.clone());
        own
    })
}
