//! The operators that do counted arithmetic, and how long that took.

use std::collections::HashMap;

use super::checked::Trace;
use super::launches::launched;
use super::segments::Segments;
use super::timeline::{LabelId, Span, Track};

/// Those of `track`, less any within another, whose count includes them.
pub fn counted<'a>(trace: &'a Trace, track: &'a Track) -> impl Iterator<Item = &'a Span> {
    let mut end = i64::MIN;
    let spans =
        trace.spans_on(track).filter(|(it, span)| it.formula.is_some() && span.flops() > 0.0);
    spans.map(|(_, span)| span).filter(move |span| {
        let is_outermost = span.start >= end;
        end = end.max(span.end);
        is_outermost
    })
}

/// For each operator, its FLOPs and the nanoseconds that they took: on a device, its kernels'.
pub fn by_operator(trace: &Trace) -> HashMap<LabelId, (f64, f64)> {
    let mut sums = HashMap::<_, (f64, f64)>::new();
    for span in trace.tracks.iter().flat_map(|track| counted(trace, track)) {
        let (flops, nanos) = sums.entry(span.label).or_default();
        *flops += span.flops();
        *nanos += if trace.has_device { 0.0 } else { span.length() as f64 };
    }
    if trace.has_device && !sums.is_empty() {
        let operators = Vec::from_iter(trace.tracks.iter().map(|track| {
            Segments::new(counted(trace, track).map(|it| (it.range(), it.label)), |it, _| it)
        }));
        for work in launched(trace) {
            if let Some(operator) = operators[work.track].at(work.at) {
                sums.entry(operator).or_default().1 += work.span.length() as f64;
            }
        }
    }
    sums
}
