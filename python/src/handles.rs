//! Which collectives each of torch's handles stands for.
//!
//! A handle is a `Work`, or a `Future` that comes from one. Other futures may be the job's own work.

use dyn_prof::embed::recorder::{Collectives, Queued};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyList, PyWeakrefReference};

/// As a Python object.
#[pyclass(frozen)]
pub struct Shared(pub Collectives);

/// By weak reference. A `WeakKeyDictionary` is Python code, which Dynamo or a tracer would see.
fn known(py: Python<'_>) -> &Bound<'_, PyDict> {
    static KNOWN: PyOnceLock<Py<PyDict>> = PyOnceLock::new();
    KNOWN.get_or_init(py, || PyDict::new(py).unbind()).bind(py)
}

/// Does nothing for what has no weak references or no hash.
fn set<'py>(object: &Bound<'py, PyAny>, value: impl IntoPyObject<'py>) {
    let known = known(object.py());
    let forget = known.getattr("pop");
    let key = forget.and_then(|forget| PyWeakrefReference::new_with(object, forget));
    let _ = key.and_then(|key| known.set_item(key, value));
}

fn get<'py>(object: &Bound<'py, PyAny>) -> Option<Bound<'py, PyAny>> {
    known(object.py()).get_item(PyWeakrefReference::new(object).ok()?).ok()?
}

pub fn remember(handle: &Bound<'_, PyAny>, collectives: Collectives) {
    set(handle, Shared(collectives));
}

/// `None` unless it was remembered.
pub fn collectives(handle: &Bound<'_, PyAny>) -> Option<Collectives> {
    Some(get(handle)?.cast::<Shared>().ok()?.get().0.clone())
}

/// `None` unless there are some, and all are handles.
pub fn of_all(futures: &Bound<'_, PyList>) -> Option<Collectives> {
    let each = Option::<Vec<_>>::from_iter(futures.iter().map(|it| collectives(&it)))?;
    (!each.is_empty()).then(|| Collectives::collect(&each))
}

/// A `Work` does not tell its group, so that is noted as `group` returns it. Only in gloo's do
/// callbacks hold up other collectives.
pub fn note_issued(group: &Bound<'_, PyAny>, work: &Bound<'_, PyAny>, is_barrier: bool) {
    if is_gloo_alone(group) {
        let queued = Queued { group: group.as_ptr().addr(), is_barrier };
        remember(work, Collectives::one(Some(queued)));
    }
}

/// A group is asked once, since torch may give up the GIL to answer.
fn is_gloo_alone(group: &Bound<'_, PyAny>) -> bool {
    get(group).and_then(|it| it.extract().ok()).unwrap_or_else(|| {
        let names = backends(group).unwrap_or_default();
        let answer = !names.is_empty() && names.iter().all(|it| it == "gloo");
        set(group, answer);
        answer
    })
}

fn backends(group: &Bound<'_, PyAny>) -> PyResult<Vec<String>> {
    let name =
        |device| group.call_method1("_get_backend", (device,))?.call_method0("name")?.extract();
    group.getattr("_device_types")?.try_iter()?.map(|device| name(device?)).collect()
}

/// Any other `Work` gets its number with its first future, since it can have no callback before.
pub fn of_work(work: &Bound<'_, PyAny>) -> Collectives {
    collectives(work).unwrap_or_else(|| {
        let own = Collectives::one(None);
        remember(work, own.clone());
        own
    })
}
