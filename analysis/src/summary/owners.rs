//! Which module each moment of each thread belongs to.
//!
//! In the forward pass that is the innermost module that was called. A node of the backward pass
//! belongs to the module of the operator that made it, to which torch draws an arrow.

use std::collections::HashMap;

use super::checked::Trace;
use super::role::Role;
use super::segments::Segments;
use super::timeline::{LabelId, Span, Track};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Owner {
    pub module: Option<LabelId>,
    pub is_backward: bool,
}

/// One for each track, or none in a trace without modules.
pub fn owners(trace: &Trace) -> Vec<Segments<Owner>> {
    if !trace.header.options.contains("with_modules") && !trace.has(|it| it.role == Role::Module) {
        return Vec::new();
    }
    let mut makers = HashMap::new();
    for track in &trace.tracks {
        let forward = owners_on(trace, track, |_| None);
        makers.extend(track.link_starts.iter().map(|it| (it.id, forward.at(it.at))));
    }
    let with_backward = |track: &Track| {
        let mut latest = None;
        owners_on(trace, track, |node| {
            let link =
                track.link_ends.get(track.link_ends.partition_point(|it| it.at < node.start));
            // No operator makes an `AccumulateGrad`. It runs straight after the node that feeds it.
            if let Some(link) = link.filter(|it| it.at < node.end) {
                latest = makers.get(&link.id).and_then(|maker| (*maker)?.module);
            }
            latest
        })
    };
    trace.tracks.iter().map(with_backward).collect()
}

fn owners_on(
    trace: &Trace,
    track: &Track,
    mut maker_of: impl FnMut(&Span) -> Option<LabelId>,
) -> Segments<Owner> {
    let spans = trace.spans_on(track).map(|(label, span)| (span.range(), (label.role, span)));
    let spans = spans.filter(|it| matches!(it.1.0, Role::Module | Role::Compiled | Role::Backward));
    Segments::new(spans, |(role, span), parent: Option<Owner>| {
        let parent = parent.unwrap_or_default();
        match role {
            Role::Backward => Owner { module: maker_of(span), is_backward: true },
            Role::Compiled if parent.module.is_some() => parent,
            // A checkpointed module runs again within a node, and that is the backward pass's time.
            _ => Owner { module: Some(span.label), ..parent },
        }
    })
}
