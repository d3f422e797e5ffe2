//! A timeline that is ready to be measured, and what had to be set aside to make it so.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use indexmap::IndexSet;

use super::allocations::Allocations;
use super::header::Header;
use super::role::{Role, Source};
use super::steps::Steps;
use super::timeline::{Label, MAX_LABELS, OTHER_NAMES, Span, Timeline, Track};
use crate::trace::TrackKey;
use crate::words;

/// How long a kernel or an operator may outlast all else. Device work is waited for at the end.
const SLACK_NS: i64 = 60_000_000_000;

pub struct Trace {
    pub header: Header,
    pub labels: Vec<Label>,
    /// The spans of each are sorted, with parents before their children.
    pub tracks: Vec<Track>,
    pub track_keys: IndexSet<TrackKey>,
    pub allocations: Allocations,
    pub steps: Steps,
    /// Where a trace that is not Kineto's has no operators, its unknown events stand in.
    pub operators: Source,
    pub has_device: bool,
    pub warnings: Vec<String>,
}

impl Trace {
    pub fn new(mut timeline: Timeline) -> Self {
        find_kernels(&mut timeline);
        let unended = timeline.unended();
        let Timeline { header, labels, tracks, allocations, mut losses, .. } = timeline;
        let (track_keys, mut tracks): (_, Vec<_>) = tracks.into_iter().unzip();
        for track in &mut tracks {
            track.spans.sort_by_key(|span| (span.start, Reverse(span.end)));
            track.link_ends.sort_by_key(|it| it.at);
        }
        let has = |source| labels.iter().any(|it| it.source == source);
        let (has_operators, has_device) = (has(Source::Operator), has(Source::Kernel));
        let operators = if has_operators { Source::Operator } else { Source::Unknown };
        let (steps, warnings) = Default::default();
        let mut trace = Self {
            header,
            labels,
            tracks,
            track_keys,
            allocations,
            steps,
            operators,
            has_device,
            warnings,
        };
        trace.steps = Steps::new(trace.spans().filter_map(|(label, span)| match label.role {
            Role::Step(step) => Some((step, span.range())),
            _ => None,
        }));
        losses.impossible += trace.drop_impossible();

        let counted =
            |count, what| (count > 0).then(|| format!("events left out as {what}: {count}"));
        let warnings = [
            counted(losses.broken + unended, "broken or without a time"),
            counted(losses.impossible, "their durations or times are impossible"),
            (losses.has_merged_names)
                .then(|| format!("names after the first {MAX_LABELS} count as {OTHER_NAMES}")),
            trace.uncounted(),
        ];
        trace.warnings = warnings.into_iter().flatten().collect();
        trace
    }

    pub fn label(&self, span: &Span) -> &Label {
        &self.labels[span.label as usize]
    }

    pub fn spans(&self) -> impl Iterator<Item = (&Label, &Span)> {
        self.tracks.iter().flat_map(|track| self.spans_on(track))
    }

    pub fn spans_on<'a>(&'a self, track: &'a Track) -> impl Iterator<Item = (&'a Label, &'a Span)> {
        track.spans.iter().map(|span| (self.label(span), span))
    }

    pub fn has(&self, wanted: impl Fn(&Label) -> bool) -> bool {
        self.labels.iter().any(wanted)
    }

    /// Profilers give an event whose start or end they missed a time of 0, or the largest.
    fn drop_impossible(&mut self) -> u64 {
        let hull = |(first, last): (i64, i64), it: i64| (first.min(it), last.max(it));
        let (first, last) = if self.steps.all().is_empty() {
            let on_host = self.spans().filter(|(label, _)| label.source == Source::Operator);
            on_host.map(|(_, span)| span.start).fold((i64::MAX, i64::MIN), hull)
        } else {
            self.steps.ends().fold((i64::MAX, i64::MIN), hull)
        };
        if first > last {
            return 0;
        }
        let (near, longest) = (first - SLACK_NS..=last + SLACK_NS, last - first + SLACK_NS);
        let is_possible = |label: &Label, span: &Span| match (label.source, label.role) {
            (Source::Kernel | Source::Transfer, _) => {
                near.contains(&span.start) && span.length() <= longest
            }
            // A range of the job's own may hold the whole run.
            (Source::Annotation | Source::Marker | Source::Unknown, Role::Plain) => true,
            _ => span.length() <= longest,
        };
        let mut dropped = 0;
        for Track { spans, .. } in &mut self.tracks {
            let before = spans.len();
            spans.retain(|span| is_possible(&self.labels[span.label as usize], span));
            dropped += (before - spans.len()) as u64;
        }
        dropped
    }

    /// Names the events that are in no figure.
    fn uncounted(&self) -> Option<String> {
        const SHOWN: usize = 5;
        let is_uncounted = |it: &Label| {
            it.source == Source::Unknown && self.operators != it.source && it.role == Role::Plain
        };
        let mut categories = BTreeMap::<_, (u64, f64, &str)>::new();
        let spans = self.has(is_uncounted).then(|| self.spans()).into_iter().flatten();
        for (label, span) in spans.filter(|(label, _)| is_uncounted(label)) {
            let (count, ms, _) = categories.entry(&label.category).or_insert((0, 0.0, &label.name));
            (*count, *ms) = (*count + 1, *ms + span.length() as f64 / 1e6);
        }
        let mut categories = Vec::from_iter(categories);
        categories.sort_by(|(_, a), (_, b)| b.1.total_cmp(&a.1));
        let described = categories.iter().take(SHOWN).map(|&(category, (count, ms, example))| {
            let category = if category.is_empty() { "no category" } else { category };
            format!("{count} of {category} ({}), such as {example}", words::millis(ms))
        });
        let more = if categories.len() > SHOWN { "; and more" } else { "" };
        let described = Vec::from_iter(described).join("; ");
        (!categories.is_empty())
            .then(|| format!("events of unknown categories are in no figure: {described}{more}"))
    }
}

/// An unknown event on a device's tracks is its work, and so is a collective beside them.
fn find_kernels(timeline: &mut Timeline) {
    if timeline.labels.iter().all(|it| it.source != Source::Unknown) {
        return;
    }
    let (mut tracks, mut kernels) = (std::mem::take(&mut timeline.tracks), HashMap::new());
    for ((pid, _), track) in &tracks {
        let sources = || track.spans.iter().map(|it| timeline.labels[it.label as usize].source);
        if sources().any(Source::is_device) && !sources().any(|it| it == Source::Operator) {
            timeline.devices.insert(pid.clone());
        }
    }
    for ((pid, _), track) in &mut tracks {
        let is_device = timeline.devices.contains(pid);
        for span in &mut track.spans {
            let Label { source, role, ref name, .. } = timeline.labels[span.label as usize];
            let is_work = is_device && role == Role::Plain || name.starts_with("hcom_");
            if source == Source::Unknown && is_work && !timeline.devices.is_empty() {
                let kernel = || timeline.relabel(span.label, Source::Kernel);
                span.label = *kernels.entry(span.label).or_insert_with(kernel);
            }
        }
    }
    timeline.tracks = tracks;
}
