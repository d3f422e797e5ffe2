//! The function of the job's own that takes much of the step, and is no part of the model's work.

use std::collections::BTreeMap;

use super::over::{Loss, Over};
use super::{Capture, MIN_LOSS_MS, slow_module, straggler, wording};
use crate::finding::{Cause, Finding, Kind};
use crate::summary::model::{Function, Line, Rank};
use crate::work::Work;

const MIN_SHARE: f64 = 0.2;
/// With all that it calls. The Python of a small model's own methods adds up to less.
const MIN_OUTSIDE_SHARE: f64 = 0.4;

/// Where a slow module is a slow line, or a straggler is, that finding names both.
pub fn rule(capture: &Capture) -> Vec<Finding> {
    let (modules, straggler) = (slow_module::rule(capture), straggler::line(capture));
    let (mut lines, mut callers) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
    for rank in capture.ranks {
        let own = straggler.filter(|it| rank.rank == Some(it.0)).map(|it| &it.1.frame);
        let told =
            Vec::from_iter(modules.iter().filter_map(|it| it.evidence.frames.first()).chain(own));
        let slow = Vec::from_iter(rank.functions.iter().filter_map(|it| by_itself(rank, it)));
        if let Some(loss) = with_callees(rank).filter(|_| slow.is_empty() && told.is_empty()) {
            callers.entry((&loss.to.file, &loss.to.function)).or_default().push(loss);
        }
        for loss in slow {
            let Line { frame, .. } = loss.to;
            if !told.iter().any(|it| it.is_in_function_of(frame)) {
                lines.entry((&frame.file, &frame.function)).or_default().push(loss);
            }
        }
    }
    let lines = lines.into_values().filter_map(|it| Over::of(capture, it)).map(|it| of_line(&it));
    lines
        .chain(
            callers.into_values().filter_map(|it| Over::of(capture, it)).map(|it| of_caller(&it)),
        )
        .collect()
}

/// With its costliest line.
fn by_itself<'a>(rank: &'a Rank, function: &Function) -> Option<Loss<'a, &'a Line>> {
    let ms = Some(function.typical_other_us / 1e3).filter(|&it| it >= MIN_LOSS_MS)?;
    let is_its =
        |it: &&Line| it.frame.file == function.file && it.frame.function == function.function;
    let line = rank.lines.iter().filter(is_its).max_by(|a, b| a.other_us.total_cmp(&b.other_us))?;
    Loss::new(rank, ms, line).filter(|it| it.reaches(MIN_SHARE, MIN_LOSS_MS))
}

/// The innermost that is over the limit, which is the one that is on the stack least.
fn with_callees(rank: &Rank) -> Option<Loss<'_, &Function>> {
    let large = rank.functions.iter().filter(|it| it.typical_outside_us / 1e3 >= MIN_LOSS_MS);
    let mut losses = large.filter_map(|it| Loss::new(rank, it.typical_outside_us / 1e3, it));
    losses.rfind(|it| it.reaches(MIN_OUTSIDE_SHARE, MIN_LOSS_MS))
}

fn of_line(over: &Over<&Line>) -> Finding {
    let (Line { doing, module, .. }, frames) = (over.worst.to, over.worst.to.frames());
    let (share, place, at) =
        (over.worst.of_step(), &over.place, wording::whereabouts(&frames, *doing));
    let mut text = format!("{share} is spent{at}, outside any operator{place}.");
    text.extend(
        module.iter().filter(|it| !it.is_empty()).map(|it| format!(" That is within {it}.")),
    );
    let work = doing.unwrap_or(Work::Python);
    let mut finding = over.finding(Kind::SlowLine, work.cause(), text, wording::advice(Some(work)));
    finding.evidence.frames = frames;
    finding
}

fn of_caller(over: &Over<&Function>) -> Finding {
    let (frame, share, place) = (over.worst.to.frame(), over.worst.of_step(), &over.place);
    let text = format!(
        "{share} is spent in {} and what it calls, outside the model's operators{place}.",
        frame.brief()
    );
    let advice = "Do that work less often, or in the loader's workers.";
    let mut finding = over.finding(Kind::SlowLine, Cause::Code, text, advice);
    finding.evidence.frames.push(frame);
    finding
}
