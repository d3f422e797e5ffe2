//! Where the code was in some steps, and how that differs from the steps beside them.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use dyn_prof_analysis::excerpt::Calls;
use dyn_prof_client::recorded::Reading;
use dyn_prof_client::words;

use crate::page::route::Choice;
use crate::view::history::{CallBox, call_boxes};
use crate::view::markup::{each, escape, notice};

/// About two pixels.
const MIN_SHARE: f64 = 0.002;
/// A call is marked if this share of its time is more than an ordinary step's.
const GROWN: f64 = 0.5;

/// The history is read once for all of them.
pub fn flames(reading: &Reading, choices: &[Choice]) -> Vec<String> {
    let timelines = &reading.timelines;
    let ranges =
        choices.iter().map(|it| [Some(it.steps.clone()), timelines.beside(it.attempt, &it.steps)]);
    let ranges = Vec::from_iter(ranges);
    let windows = choices.iter().zip(&ranges).flat_map(|(choice, pair)| {
        let of =
            |steps: &RangeInclusive<u64>| timelines.windows(choice.attempt, steps, &choice.ranks);
        pair.each_ref().map(|steps| steps.as_ref().map(of).unwrap_or_default())
    });
    let calls =
        if choices.is_empty() { Vec::new() } else { reading.calls(&Vec::from_iter(windows)) };
    let all = choices.iter().zip(ranges).zip(calls.chunks(2));
    all.map(|((choice, [_, beside]), pair)| {
        flame(choice, &pair[0], beside.map(|it| (it, &pair[1])))
    })
    .collect()
}

fn flame(
    choice: &Choice,
    calls: &Calls,
    ordinary: Option<(RangeInclusive<u64>, &Calls)>,
) -> String {
    let name = |it: &RangeInclusive<u64>| words::steps(*it.start(), *it.end());
    if calls.is_empty() {
        return notice(&format!(
            "No sample fell in {}, as an ordinary step has few. Choose more steps.",
            name(&choice.steps)
        ));
    }
    // Many ranks are summed in one group.
    let ranks = calls.groups.iter().map(|it| it.ranks.len()).max().unwrap_or(1) as f64;
    let per_step = |it: &CallBox, steps: &RangeInclusive<u64>| {
        it.us / 1e3 / ranks / ((steps.end() - steps.start()) as f64 + 1.0)
    };
    let ordinary = ordinary.filter(|(_, calls)| !calls.is_empty());
    let usual = ordinary.as_ref().map(|(steps, calls)| {
        HashMap::<_, _>::from_iter(
            call_boxes(calls, 0.0).iter().map(|it| (it.path, per_step(it, steps))),
        )
    });
    let boxes = call_boxes(calls, MIN_SHARE);
    let rows = boxes.iter().map(|it| it.row + 1).max().unwrap_or(0);
    let drawn = each(&boxes, |it| {
        let ms = per_step(it, &choice.steps);
        let usual_ms = usual.as_ref().map(|all| all.get(&it.path).copied().unwrap_or(0.0));
        let class =
            if usual_ms.is_some_and(|usual| ms - usual >= GROWN * ms) { "grown" } else { "" };
        let against =
            each(usual_ms, |it| format!(", against {} in an ordinary one", words::millis(it)));
        let ([short, long], time) = (it.names.each_ref().map(|it| escape(it)), words::millis(ms));
        format!(
            "<button class=\"{class}\" style=\"--row:{};--left:{:.5};--width:{:.5}\" \
             title=\"{long}\n{time} a step{against}\">{short}</button>",
            it.row, it.left, it.share
        )
    });
    let legend = match ordinary {
        Some((steps, _)) => {
            format!(r#"<li class="grown">at least twice as long as in {}</li>"#, name(&steps))
        }
        None => {
            r#"<li class="hint">There are no other steps to compare these with.</li>"#.to_owned()
        }
    };
    format!(
        r#"<section><h2>Where the code was in {}</h2><div class="scroll tall"><div class="flame" style="--rows:{rows}">{drawn}</div></div>
<ul class="legend">{legend}<li class="hint">Width is time, and callers are above. Choose a call to zoom, and again to go back.</li></ul></section>"#,
        name(&choice.steps)
    )
}
