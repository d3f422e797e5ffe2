//! `dyn_prof.log`. What can be read at once is read here, and the rest is left to
//! `dyn_prof/_recorder/numbers.py`.

use dyn_prof::Error;
use dyn_prof::embed::{Level, Process};
use dyn_prof_analysis::tensor::{Dtype, Facts};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyFloat, PyInt, PyMapping, PyTuple};

use crate::backend::attached;
use crate::interrupt;
use crate::markers::text_of;
use crate::tensor::TensorHandle;

#[pyfunction]
pub fn log_numbers(mappings: &Bound<'_, PyTuple>, named: &Bound<'_, PyDict>) -> PyResult<()> {
    let Some(step) = recorded_step() else { return Ok(()) };
    for numbers in mappings.iter().chain([named.clone().into_any()]) {
        add_all(step, &numbers, warn_of_number);
    }
    interrupt::after(())
}

/// A trainer's logs may hold more than numbers, which is no mistake of the job's.
#[pyfunction]
pub fn log_trainers_numbers(numbers: &Bound<'_, PyAny>, has_step_ended: bool) -> PyResult<()> {
    let Some(step) = recorded_step() else { return Ok(()) };
    add_all(step.saturating_sub(has_step_ended.into()), numbers, |_, _| ());
    interrupt::after(())
}

#[pyfunction]
pub fn add_number(step: u64, name: &str, value: f64) {
    Process::current().add_number(Some(step), name, value);
}

#[pyfunction]
pub fn warn_of_number(name: &str, why: &str) {
    if let Some(Some(text)) = Process::with_journal(|it, _| it.warning_of_number(name, why)) {
        Process::current().log(Level::Warning, &text);
    }
}

/// The step under way, if the recorder is on.
fn recorded_step() -> Option<u64> {
    Process::with_journal(|journal, step| journal.is_on().then_some(step))?
}

fn add_all(step: u64, numbers: &Bound<'_, PyAny>, warn: fn(&str, &str)) {
    let py = numbers.py();
    let items = numbers.cast::<PyMapping>().ok().and_then(|it| interrupt::ok(py, it.items()));
    let Some(items) = items else {
        return warn("", r#"it has no name; write log(loss=value) or log({"train/loss": value})"#);
    };
    for (name, value) in items.iter().filter_map(|it| it.extract::<(Bound<PyAny>, _)>().ok()) {
        let name = text_of(&name);
        match add(step, &name, &value) {
            _ if interrupt::is_pending() => return,
            Err(why) => warn(&name, &why.to_string()),
            Ok(()) => {}
        }
    }
}

fn add(step: u64, name: &str, value: &Bound<'_, PyAny>) -> Result<(), Error> {
    let hand_to = |function: &str, value: Option<&Bound<'_, PyAny>>| {
        let why_not = attached(|py| {
            let numbers = py.import("dyn_prof._recorder.numbers")?;
            numbers
                .call_method1(function, (step, name, value.map(Bound::as_unbound)))?
                .extract::<Option<String>>()
        })?;
        why_not.map_or(Ok(()), |why| Err(why.into()))
    };
    let is_plain = value.is_instance_of::<PyFloat>() || value.is_exact_instance_of::<PyInt>();
    if is_plain && let Ok(number) = value.extract() {
        add_number(step, name, number);
        return Ok(());
    }
    let Some(tensor) = TensorHandle::of(value) else { return hand_to("add_object", Some(value)) };
    check(&tensor.facts)?;
    if tensor.is_on_device() || tensor.is_in_graph() {
        return hand_to("add_from_device", tensor.on_device());
    }
    let mut number = [0.0];
    match tensor.with_view(|view| view.len() == 1 && view.values().fill(&mut number) == 1) {
        Some(true) => add_number(step, name, number[0]),
        _ => Err(format!("it cannot be read ({})", tensor.facts.note.unwrap_or_default()))?,
    }
    Ok(())
}

/// Whether a tensor is one number.
fn check(facts: &Facts) -> Result<(), Error> {
    let placements = facts.placements.iter().filter_map(|it| it.as_array()).flatten();
    if placements.into_iter().any(|it| it.get("Replicate").is_none()) {
        Err("this DTensor's value would take a collective; log its to_local() or full_tensor()")?;
    }
    if facts.shape.iter().any(|&length| length != 1) {
        Err(format!("its shape is {:?}; log one number, such as its mean()", facts.shape))?;
    }
    if Dtype::from_name(&facts.dtype).is_some_and(|it| it.complex_part().is_some()) {
        Err("it is complex; log a real number")?;
    }
    Ok(())
}
