//! Which collectives each of torch's handles stands for.
//!
//! A handle is a `Work`, or a `Future` that comes from one. Other futures may be the job's own work.

use std::collections::BTreeSet;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use dyn_prof::embed::recorder::Collectives;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyWeakrefReference};

/// A job may collect its last future with new ones without end, so only the latest are kept.
const MAX_COLLECTIVES: usize = 256;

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
    let _ = key.and_then(|key| known.set_item(key, collectives));
}

/// `None` unless it was remembered.
pub fn collectives(handle: &Bound<'_, PyAny>) -> Option<Collectives> {
    known(handle.py()).get_item(PyWeakrefReference::new(handle).ok()?).ok()??.extract().ok()
}

/// `None` unless there are some, and all are handles.
pub fn of_all(futures: &[Bound<'_, PyAny>]) -> Option<Collectives> {
    let each = Option::<Vec<_>>::from_iter(futures.iter().map(collectives))?;
    let all = BTreeSet::from_iter(each.concat());
    (!all.is_empty()).then(|| all.into_iter().rev().take(MAX_COLLECTIVES).collect())
}

/// A `Work` gets its number with its first future, since it can have no callback before.
pub fn of_work(work: &Bound<'_, PyAny>) -> Collectives {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    collectives(work).unwrap_or_else(|| {
        let own = vec![NEXT.fetch_add(1, Relaxed)];
        remember(work, own.clone());
        own
    })
}
