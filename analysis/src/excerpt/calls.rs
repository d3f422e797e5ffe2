//! The samples of an excerpt, summed by stack and by what the thread was doing.

use std::collections::{BTreeMap, BTreeSet};

use crate::finding::Frame;
use crate::history::{History, Renaming, StackId, State, Symbols, Window};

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
    pub fn new(windows: &[Window]) -> Self {
        let ranks = BTreeSet::from_iter(windows.iter().map(|it| it.rank));
        let group = |ranks| Group { ranks, us: BTreeMap::new() };
        let groups = match ranks.len() {
            ..=MAX_GROUPS => ranks.into_iter().map(|rank| group([rank].into())).collect(),
            _ => vec![group(ranks)],
        };
        Self { symbols: Symbols::default(), groups }
    }

    /// Adds the samples that one host has in `windows`.
    pub fn add(&mut self, windows: &[Window], History { symbols, processes }: &History) {
        let mut renaming = Renaming::default();
        for process in processes {
            let (rank, token) = (process.identity.rank, process.identity.token);
            let Some(group) = self.groups.iter_mut().find(|it| it.ranks.contains(&rank)) else {
                continue;
            };
            let samples = windows.iter().filter(|it| it.token == token).flat_map(|window| {
                let spans = process.spans.iter().filter(|it| window.wall_us.contains(&it.start_us));
                spans.flat_map(|it| it.samples_of(&window.steps))
            });
            for sample in samples {
                let stack = renaming.stack(sample.stack, symbols, &mut self.symbols);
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
