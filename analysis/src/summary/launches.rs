//! Joins a device's work to the thread and the moment that launched it.

use super::checked::Trace;
use super::role::Source;
use super::timeline::{Label, Span};

/// A kernel or a copy, and where the host was as it asked for that.
pub struct Launched<'a> {
    pub label: &'a Label,
    pub span: &'a Span,
    pub track: usize,
    pub at: i64,
}

/// Work whose launch is not in the trace is left out.
pub fn launched(trace: &Trace) -> impl Iterator<Item = Launched<'_>> {
    let calls = trace.tracks.iter().zip(0_u32..).flat_map(|(track, index)| {
        let calls = trace.spans_on(track).filter(|(label, _)| label.source == Source::Runtime);
        calls.filter_map(move |(_, span)| Some((span.launch()?, index, span.start)))
    });
    let mut calls = Vec::from_iter(calls);
    calls.sort_unstable();
    trace.spans().filter(|(label, _)| label.source.is_device()).filter_map(move |(label, span)| {
        let (_, track, at) = calls[calls.binary_search_by_key(&span.launch()?, |it| it.0).ok()?];
        Some(Launched { label, span, track: track as usize, at })
    })
}
