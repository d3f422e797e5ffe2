//! Dumps, made by hand.

use std::fs;
use std::path::{Path, PathBuf};

use dyn_prof_analysis::compare::{self, Kind, Options, Report};
use serde_json::{Value, json};

/// What we would write of these finite float32 values.
pub fn tensor(values: &[f64]) -> Value {
    let all = values.iter().copied();
    json!({
        "type": "torch.Tensor", "dtype": "torch.float32", "shape": [values.len()],
        "Max": all.clone().fold(f64::MIN, f64::max), "Min": all.clone().fold(f64::MAX, f64::min),
        "Mean": all.clone().sum::<f64>() / values.len() as f64,
        "Norm": all.map(|it| it * it).sum::<f64>().sqrt(),
    })
}

pub fn sized(scale: f64) -> Value {
    tensor(&[scale, -2.0 * scale, 3.0 * scale])
}

/// `object` with `keys` added or replaced.
pub fn with(mut object: Value, keys: Value) -> Value {
    object.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
    object
}

pub fn call(input: Value, output: Value) -> Value {
    json!({"input_args": [input], "input_kwargs": {}, "output": [output]})
}

pub fn layer(input: f64, weight: f64, output: f64) -> Value {
    with(call(sized(input), sized(output)), json!({"parameters": {"weight": sized(weight)}}))
}

pub fn backward(input: Value, output: Value) -> Value {
    json!({"input": [input], "output": [output]})
}

pub fn ours(data: Value) -> Value {
    json!({"format": 1, "task": "statistics", "level": "mix", "complete": true, "data": data})
}

pub fn msprobes(data: Value) -> Value {
    json!({"task": "statistics", "level": "mix", "data": data})
}

/// A directory with the runs `a` and `b`.
pub struct Runs(tempfile::TempDir);

impl Runs {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// Two runs of one step and rank, with these entries.
    pub fn of(a: Value, b: Value) -> Self {
        Self::new().dump("a/step0/rank0", ours(a)).dump("b/step0/rank0", ours(b))
    }

    pub fn dump(self, dir: &str, dump: Value) -> Self {
        self.file(&format!("{dir}/dump.json"), dump.to_string())
    }

    pub fn file(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
        self
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn compare(&self) -> Report {
        self.between("a", "b", &Options::default()).unwrap()
    }

    pub fn between(&self, a: &str, b: &str, options: &Options) -> Result<Report, String> {
        compare::compare(&self.path(a), &self.path(b), options, None).map_err(|it| it.to_string())
    }
}

/// The entry that `report` names.
pub fn named(report: &Report) -> (&str, Kind) {
    let first = report.first_difference.as_ref().unwrap();
    (first.entry.as_deref().unwrap_or_default(), first.kind)
}

pub fn reason(report: &Report) -> &str {
    &report.first_difference.as_ref().unwrap().reason
}

pub fn place(report: &Report) -> (Option<u64>, Option<u32>) {
    report.first_difference.as_ref().map(|it| (it.step, it.rank)).unwrap()
}

pub fn typed(dtype: &str, tensor: Value) -> Value {
    with(tensor, json!({"dtype": format!("torch.{dtype}")}))
}
