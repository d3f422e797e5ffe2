//! Torch, for the commands that need it.

use std::collections::BTreeMap;
use std::path::PathBuf;

use dyn_prof_analysis::crosscheck::{Call, Report};
use dyn_prof_tools::{Checker, Engine, Setup};
use pyo3::prelude::*;

use super::rerun;
use crate::interrupt::attached;

pub struct TorchEngine;

impl Engine for TorchEngine {
    fn start(&self, setup: &Setup) -> Result<Box<dyn Checker>, String> {
        let reference = attached(|py| {
            let module = py.import("dyn_prof._torch.crosscheck.reference")?;
            let arguments = (&setup.device, &setup.imports, setup.max_output_bytes);
            Ok(module.call_method1("restricted_reference", arguments)?.unbind())
        });
        let remedy = "it needs torch, a device that is there, and modules that can be imported";
        Ok(Box::new(Torch(reference.map_err(|error| format!("{error}; {remedy}"))?)))
    }

    fn python(&self) -> Result<PathBuf, String> {
        let found = attached(|py| {
            let torch = py.import("importlib.util")?.call_method1("find_spec", ("torch",))?;
            Ok((py.import("sys")?.getattr("executable")?.extract::<PathBuf>()?, !torch.is_none()))
        });
        match found.map_err(|error| error.to_string())? {
            (python, true) => Ok(python),
            (python, false) => Err(format!(
                "{} has no torch; install that, or run the dyn-prof of your job's environment",
                python.display()
            )),
        }
    }

    fn modules(&self) -> Result<BTreeMap<String, PathBuf>, String> {
        let locate = |name: &str| {
            let file = attached(|py| py.import(name)?.getattr("__file__")?.extract::<PathBuf>());
            let file = file.map_err(|error| format!("{error}; install dyn-prof again"))?;
            Ok((name.to_owned(), std::path::absolute(&file).unwrap_or(file)))
        };
        ["dyn_prof", "_dyn_prof_start"].into_iter().map(locate).collect()
    }
}

struct Torch(Py<PyAny>);

impl Checker for Torch {
    fn check(&self, payload: &[u8]) -> Vec<u8> {
        encoded(Call::decode(payload).map(|call| rerun::check(&self.0, &call)))
    }

    fn replay(&self, payload: &[u8]) -> Vec<u8> {
        let again = Call::decode(payload).and_then(|call| rerun::repeat(&self.0, &call));
        encoded(again.map(|call| rerun::check(&self.0, &call)))
    }
}

fn encoded(report: Result<Report, String>) -> Vec<u8> {
    serde_json::to_vec(&report.unwrap_or_else(Report::Skipped)).unwrap_or_default()
}
