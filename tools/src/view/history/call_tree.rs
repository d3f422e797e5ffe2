//! Samples as the boxes of a flame graph, whatever they are drawn with.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use dyn_prof_analysis::excerpt::Calls;
use dyn_prof_analysis::finding::Frame;
use dyn_prof_analysis::history::State;
use dyn_prof_client::words;

use super::state_label;

pub struct CallBox {
    /// What it says, and what it says when it is pointed at.
    pub names: [String; 2],
    /// Equal for the same call under the same callers, in any graph.
    pub path: u64,
    pub row: usize,
    /// As shares of the whole width.
    pub left: f64,
    pub share: f64,
    pub us: f64,
    /// As shares of its own time.
    pub running: f64,
    pub blocked: f64,
}

/// A call with less of the time than `min_share` is left out, with those below it.
pub fn call_boxes(calls: &Calls, min_share: f64) -> Vec<CallBox> {
    let (nodes, mut boxes) = (tree(calls), Vec::new());
    let mut parents = vec![(&nodes[0], 0, 0.0, 0)];
    while let Some((parent, row, mut left, path)) = parents.pop() {
        for (label, node) in parent.children.iter().map(|(label, &at)| (label, &nodes[at])) {
            let (us, share) = (node.us, node.us / nodes[0].us);
            if share >= min_share {
                let names = names(label, calls);
                let path = BuildHasherDefault::<DefaultHasher>::new().hash_one((path, &names[1]));
                let [running, blocked] = [node.running_us, node.blocked_us].map(|it| it / us);
                boxes.push(CallBox { names, path, row, left, share, us, running, blocked });
                parents.push((node, row + 1, left, path));
            }
            left += share;
        }
    }
    boxes
}

/// What a box stands for. Boxes under one caller are in this order.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Label {
    Ranks(usize),
    Call(Frame),
    State(State),
}

#[derive(Debug, Default)]
struct Node {
    us: f64,
    running_us: f64,
    blocked_us: f64,
    /// By their place in the list of nodes, so that no depth of stack needs recursion.
    children: BTreeMap<Label, usize>,
}

/// The root comes first.
fn tree(calls: &Calls) -> Vec<Node> {
    let mut nodes = vec![Node::default()];
    for (index, group) in calls.groups.iter().enumerate() {
        for (&(stack, state), &us) in &group.us {
            let frames = calls.frames(stack).into_iter().map(Label::Call);
            let mut at = 0;
            nodes[at].add(state, us);
            for label in
                [Label::Ranks(index)].into_iter().chain(frames).chain([Label::State(state)])
            {
                let new = nodes.len();
                at = *nodes[at].children.entry(label).or_insert(new);
                nodes.resize_with(new.max(at + 1), Node::default);
                nodes[at].add(state, us);
            }
        }
    }
    nodes
}

impl Node {
    fn add(&mut self, state: State, us: u64) {
        self.us += us as f64;
        match state {
            _ if state.is_running() || state == State::Collecting => self.running_us += us as f64,
            State::Unknown => {}
            _ => self.blocked_us += us as f64,
        }
    }
}

fn names(label: &Label, calls: &Calls) -> [String; 2] {
    let twice = |text: String| [text.clone(), text];
    match label {
        Label::Ranks(index) => twice(words::ranks(calls.groups[*index].ranks.iter().copied())),
        Label::State(state) => twice(state_label(*state).to_owned()),
        Label::Call(Frame { function, file, line }) => {
            let line = line.map(|it| format!(":{it}")).unwrap_or_default();
            let short = file.rsplit('/').next().unwrap_or(file);
            [short, file].map(|file| format!("{function} ({file}{line})"))
        }
    }
}
