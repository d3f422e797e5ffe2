//! Looking up a name among the job's modules and tensors. A name is compared, and never evaluated.

use dyn_prof::Error;
use dyn_prof::embed::InspectRequest;
use dyn_prof_analysis::inspect::{self, Inspected, Listed, Module, Shown, is_under};
use dyn_prof_analysis::tensor::Tensor;
use pyo3::prelude::*;
use pyo3::types::{PyList, PyType};

use crate::interrupt::attached;
use crate::tensor::{self, TensorHandle};

const NO_MODEL: &str =
    "found no torch.nn.Module in the job; name the model with dyn_prof.register(model)";

/// `Contents` of `contents.py`.
#[derive(FromPyObject)]
struct Contents<'py> {
    modules: Vec<(String, String)>,
    /// The name, the kind, and the tensor or `None`.
    tensors: Vec<(String, String, Bound<'py, PyAny>)>,
}

pub type Found = Result<(Inspected, Option<Tensor>), Error>;

pub fn inspect(frameworks: &Py<PyAny>, request: &InspectRequest) -> Found {
    attached(|py| match tensor::uncompiled(py, || frameworks.bind(py).call_method0("contents")) {
        Some(contents) => Ok(find(py, contents?.extract()?, request)),
        None => Ok(Err("it has not imported torch, whose tensors inspect looks at".into())),
    })?
}

fn find(py: Python<'_>, contents: Contents<'_>, request: &InspectRequest) -> Found {
    let Contents { modules, tensors } = contents;
    let name = request.name.as_str();
    if let Some((_, kind, tensor)) = tensors.iter().find(|(known, ..)| known == name) {
        let tensor = TensorHandle::of(tensor).ok_or_else(|| absent(name, kind))?;
        return show(py, &tensor, kind, request);
    }
    let under = modules.iter().filter(|(path, _)| is_under(path, name)).cloned();
    let listed = tensors.iter().filter(|(known, ..)| is_under(known, name));
    let listed = listed.filter_map(|(name, kind, tensor)| {
        Some(Listed::new(name.clone(), kind.clone(), TensorHandle::of(tensor)?.facts))
    });
    let inspected = Inspected {
        modules: under.map(|(path, class)| Module { path, class }).collect(),
        tensors: listed.collect(),
        ..Inspected::default()
    };
    if inspected.modules.is_empty() && inspected.tensors.is_empty() {
        let known = modules.iter().map(|it| &*it.0).chain(tensors.iter().map(|it| &*it.0));
        let why = if modules.is_empty() { NO_MODEL.into() } else { inspect::unknown(name, known) };
        return Err(why.into());
    }
    if request.slice.is_some() || request.wants_copy {
        let why = format!("{name} is no tensor; leave out --slice and --save to list those in it");
        return Err(why.into());
    }
    Ok((inspected, None))
}

/// Why the gradient `name` is `None`.
fn absent(name: &str, kind: &str) -> String {
    if kind == "frozen" {
        return format!("{name} is None, since that parameter does not require a gradient");
    }
    if kind == "partitioned" {
        return format!(
            "{name} is None, since DeepSpeed moves gradients into buffers of its own; \
             record them with `dyn-prof dump`"
        );
    }
    format!(
        "{name} is None now: zero_grad has cleared it, or no backward pass has reached it; \
         call dyn_prof.step() before zero_grad, or record gradients with `dyn-prof dump`"
    )
}

fn show(py: Python<'_>, tensor: &TensorHandle<'_>, kind: &str, request: &InspectRequest) -> Found {
    let InspectRequest { name, slice, wants_copy, room } = request;
    let listed = Listed::new(name.clone(), kind.to_owned(), tensor.facts.clone());
    if (*wants_copy || tensor.is_on_device()) && listed.bytes.is_some_and(|bytes| bytes > *room) {
        return Err(format!("the host has too little free memory for a copy of {name}").into());
    }
    let why = listed.note.clone().unwrap_or_else(|| "reading them failed".to_owned());
    let read = tensor.with_view(|view| {
        py.detach(|| {
            let tensor = Some(Shown::new(listed, &view, slice.as_ref())?);
            Ok((Inspected { tensor, ..Inspected::default() }, wants_copy.then(|| view.to_tensor())))
        })
    });
    read.unwrap_or_else(|| Err(format!("the values of {name} cannot be seen: {why}").into()))
}

/// The objects of `kind` that the collector knows. None of them is asked for its class.
///
/// It keeps the GIL: the list of all objects holds tuples that other threads are still building,
/// and a thread that went on with one would fail.
#[pyfunction]
#[pyo3(signature = (kind, /))]
pub fn instances_of<'py>(kind: &Bound<'py, PyType>) -> PyResult<Vec<Bound<'py, PyAny>>> {
    let all = kind.py().import("gc")?.call_method0("get_objects")?.cast_into::<PyList>()?;
    Ok(all.iter().filter(|it| it.get_type().is_subclass(kind).unwrap_or(false)).collect())
}
