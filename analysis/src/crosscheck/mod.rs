//! Whether an operator gave the right answer. `docs/reference/crosscheck.md` has the rules.

mod call;
mod judge;
mod screen;
#[cfg(test)]
mod tests;
mod ties;
mod tolerance;

use serde::{Deserialize, Serialize};

pub use self::call::{Argument, Call, Signature};
use self::judge::{Sensitivity, judge};
use self::tolerance::Tolerance;
use crate::tensor::Tensor;

/// How many reruns on nudged inputs tell how sensitive a result is.
const NUDGES: u32 = 6;

pub trait Rerun {
    /// Its outputs, or why it cannot be rerun.
    ///
    /// With a `nudge`, each input is first moved by up to `epsilon` of its size. An odd nudge is
    /// the opposite of the even one before it.
    fn outputs(&mut self, nudge: Option<(u32, f64)>) -> Result<Vec<Option<Tensor>>, String>;
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Report {
    /// It cannot be checked, and why.
    Skipped(String),
    /// The verdict on each of its outputs.
    Checked(Vec<Verdict>),
}

/// How one output compares with the reference's.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Verdict {
    pub output: usize,
    /// Its type in the job.
    pub dtype: String,
    /// Its type in the reference.
    pub reference_dtype: String,
    pub shape: Vec<usize>,
    pub max_abs_error: f64,
    /// The largest error, as a share of the largest value.
    pub max_rel_error: f64,
    /// The largest error of any element, as a multiple of what that one is allowed.
    pub of_tolerance: f64,
    /// How much larger the values are than the reference's on the whole, as a share.
    pub bias: f64,
    /// What is wrong with it, unless it passes.
    pub error: Option<String>,
}

impl Report {
    pub fn mismatch(&self) -> Option<&Verdict> {
        let Self::Checked(verdicts) = self else { return None };
        verdicts.iter().find(|verdict| verdict.error.is_some())
    }
}

/// Compares the outputs of `call` with those of `rerun`.
pub fn check(call: &Call, rerun: &mut impl Rerun) -> Report {
    let mut reference = match rerun.outputs(None) {
        Ok(reference) => reference,
        Err(why) => return Report::Skipped(why),
    };
    let outputs: Vec<_> = call.outputs().collect();
    if outputs.len() != reference.len() {
        let error =
            format!("it has {} outputs, and the reference {}", outputs.len(), reference.len());
        return Report::Checked(vec![Verdict { error: Some(error), ..Verdict::default() }]);
    }
    // Of torch's own, one that was not asked for is absent on some devices and there on others.
    let is_lopsided = |at: &usize| outputs[*at].is_some() != reference[*at].is_some();
    if let Some(output) =
        (0..outputs.len()).find(is_lopsided).filter(|_| !call.signature.op.starts_with("aten."))
    {
        let error = Some("it is None on one side only".to_owned());
        return Report::Checked(vec![Verdict { output, error, ..Verdict::default() }]);
    }
    ties::resolve(call, &mut reference);
    let pairs = outputs.into_iter().zip(&reference).enumerate();
    let pairs = pairs.filter_map(|(index, (own, theirs))| Some((index, own?, theirs.as_ref()?)));
    let mut nudged = None;
    let verdicts = pairs.map(|(index, own, theirs)| {
        let tolerance = Tolerance::of(call, own);
        let mut verdict = judge(own, theirs, &tolerance, None);
        // Nearly all pass at once. For the rest, cancellation or a tie may be the excuse.
        if verdict.error.is_some() && own.shape == theirs.shape {
            let nudged: &Vec<_> = nudged.get_or_insert_with(|| {
                let epsilon = Tolerance::nudge(call);
                (0..NUDGES).filter_map(|it| rerun.outputs(Some((it, epsilon))).ok()).collect()
            });
            let others = nudged
                .iter()
                .filter_map(|outputs: &Vec<Option<Tensor>>| outputs.get(index)?.as_ref());
            let sensitivity = Sensitivity::of(theirs, others, Tolerance::nudge(call));
            verdict = judge(own, theirs, &tolerance, Some(&sensitivity));
        }
        Verdict { output: index, ..verdict }
    });
    let report = Report::Checked(verdicts.collect());
    let has_its_shape =
        |it: &Verdict| reference[it.output].as_ref().is_some_and(|right| right.shape == it.shape);
    if report.mismatch().is_some_and(has_its_shape) && may_treat_nan_otherwise(call) {
        return Report::Skipped("it was given NaN, which devices treat differently".to_owned());
    }
    report
}

/// As in the gradient of a clamp at NaN, which one of torch's kernels passes on and another stops.
fn may_treat_nan_otherwise(call: &Call) -> bool {
    let computes = |name: &str| !["copy", "fill", "zero"].iter().any(|it| name.contains(it));
    call.signature.is_on_device()
        && call.signature.aten_name().is_some_and(computes)
        && call.operands().any(|it| it.real_view().stats().nan_count > 0)
}
