//! Counts and times by label, by the rules of torch's `key_averages()`.

use super::role::Source;
use super::timeline::{Label, Span};

/// All events of one label, in nanoseconds.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    pub count: u64,
    pub sum: i128,
    /// `sum`, less the time of their children.
    pub own: i128,
    /// How many are the only child of their namesake, which makes the two one call.
    pub echoes: u64,
    pub echo_sum: i128,
    /// The lengths of a few of them, chosen as if at random.
    pub sample: Vec<i64>,
}

const SAMPLE_SIZE: u64 = 128;

/// A span that later ones may lie within.
struct Frame<'a> {
    span: &'a Span,
    children: usize,
    last_child: Option<&'a Span>,
}

/// Adds one track's `spans`, which are sorted with parents before their children.
pub fn tally(spans: &[Span], labels: &[Label], tallies: &mut [Tally]) {
    let mut stack: Vec<Frame<'_>> = Vec::new();
    for span in spans {
        let tally = &mut tallies[span.label as usize];
        tally.count += 1;
        tally.sum += length(span);
        tally.own += length(span);
        let place = (tally.count.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) % tally.count;
        if tally.count <= SAMPLE_SIZE {
            tally.sample.push(span.length());
        } else if let Some(kept) = tally.sample.get_mut(place as usize) {
            *kept = span.length();
        }
        // A marker is no part of the call tree, and leaves the operators' times as they were.
        if labels[span.label as usize].source == Source::Marker {
            continue;
        }
        while let Some(frame) =
            stack.pop_if(|it| span.start >= it.span.end || span.end > it.span.end)
        {
            close(&frame, tallies);
        }
        if let Some(parent) = stack.last_mut() {
            tallies[parent.span.label as usize].own -= length(span);
            parent.children += 1;
            parent.last_child = Some(span);
        }
        stack.push(Frame { span, children: 0, last_child: None });
    }
    for frame in &stack {
        close(frame, tallies);
    }
}

fn close(frame: &Frame<'_>, tallies: &mut [Tally]) {
    if let (1, Some(child)) = (frame.children, frame.last_child)
        && child.label == frame.span.label
    {
        tallies[child.label as usize].echoes += 1;
        tallies[child.label as usize].echo_sum += length(child);
    }
}

fn length(span: &Span) -> i128 {
    span.length().into()
}
