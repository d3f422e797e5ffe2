//! The samples of an excerpt, summed by stack and by what the thread was doing.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::Excerpt;
use crate::finding::Frame;
use crate::history::{History, StackId, State, Symbols};

/// Up to this many ranks are shown apart, and more are summed.
const MAX_GROUPS: usize = 8;

#[derive(Debug)]
pub struct Calls {
    pub symbols: Symbols,
    /// In order of rank.
    pub groups: Vec<Group>,
}

/// The samples of one rank, or of all.
#[derive(Debug)]
pub struct Group {
    pub ranks: BTreeSet<u32>,
    pub us: BTreeMap<(StackId, State), u64>,
}

impl Calls {
    /// With no sample yet.
    pub fn new(excerpt: &Excerpt) -> Self {
        let (ranks, group) = (excerpt.ranks(), |ranks| Group { ranks, us: BTreeMap::new() });
        let groups = match ranks.len() {
            ..=MAX_GROUPS => ranks.into_iter().map(|rank| group([rank].into())).collect(),
            _ => vec![group(ranks)],
        };
        Self { symbols: Symbols::default(), groups }
    }

    /// Adds the samples that one host has of `excerpt`.
    pub fn add(&mut self, excerpt: &Excerpt, History { symbols, processes }: &History) {
        let mut renamed = HashMap::new();
        for process in processes {
            let (rank, token) = (process.identity.rank, process.identity.token);
            let Some(group) = self.groups.iter_mut().find(|it| it.ranks.contains(&rank)) else {
                continue;
            };
            let tracks = excerpt.tracks.iter().filter(|it| it.identity.token == token);
            let samples = tracks.flat_map(|track| {
                let spans = process.spans.iter().filter(|it| track.wall_us.contains(&it.start_us));
                spans.flat_map(|it| it.samples_of(&track.selected))
            });
            for sample in samples {
                let stack = *renamed.entry(sample.stack).or_insert_with(|| {
                    let frames = symbols.calls(sample.stack).map(|it| symbols.frame(it));
                    self.symbols.add_stack(&Vec::from_iter(frames))
                });
                let us = group.us.entry((stack, sample.state)).or_default();
                *us = us.saturating_add(sample.us);
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.groups.iter().all(|it| it.us.is_empty())
    }

    /// Whether any sample has a Python frame.
    pub fn has_stacks(&self) -> bool {
        self.symbols.stack_count() > 1
    }

    /// Outermost first.
    pub fn frames(&self, stack: StackId) -> Vec<Frame> {
        let mut frames = Vec::from_iter(self.symbols.calls(stack).map(|it| self.symbols.frame(it)));
        frames.reverse();
        frames
    }
}
