//! Samples as a flame graph: one SVG that needs nothing else, with callers above their calls.

use std::collections::BTreeMap;
use std::io::{self, Write};

use dyn_prof_analysis::excerpt::Calls;
use dyn_prof_analysis::finding::Frame;
use dyn_prof_analysis::history::State;
use dyn_prof_client::words;

use super::state_label;
use crate::view::markup::escape;

const ROW_PX: usize = 18;
const HEADING_PX: usize = 52;
/// A call with less of the time than this is left out, with those below it.
const MIN_SHARE: f64 = 0.0002;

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
            State::Running | State::Native | State::Collecting => self.running_us += us as f64,
            State::Unknown => {}
            _ => self.blocked_us += us as f64,
        }
    }

    /// The style that colours it.
    fn class(&self) -> &'static str {
        match (self.running_us / self.us, self.blocked_us / self.us) {
            (0.8.., _) => "running",
            (_, 0.8..) => "blocked",
            _ => "mixed",
        }
    }
}

pub fn flamegraph(out: &mut dyn Write, calls: &Calls, title: &str) -> io::Result<()> {
    let nodes = tree(calls);
    let (total_us, mut boxes, mut rows) = (nodes[0].us, String::new(), 0);
    let mut parents = vec![(&nodes[0], 0, 0.0)];
    while let Some((parent, row, mut left)) = parents.pop() {
        for (label, node) in parent.children.iter().map(|(label, &at)| (label, &nodes[at])) {
            let share = node.us / total_us;
            if share >= MIN_SHARE {
                boxes += &draw(names(label, calls), node, row, left, share);
                parents.push((node, row + 1, left));
                rows = rows.max(row + 1);
            }
            left += share;
        }
    }
    let (title, height) = (escape(title), HEADING_PX + (rows + 1) * ROW_PX);
    let (style, script) = (include_str!("flamegraph.css"), include_str!("flamegraph.js"));
    write!(
        out,
        r#"<?xml version="1.0" encoding="UTF-8"?>
<svg xmlns="http://www.w3.org/2000/svg" width="100%" height="{height}">
<title>{title}</title>
<style>{style}</style>
<rect width="100%" height="100%" fill="white"/>
<text x="6" y="20" class="title">{title}</text>
<text x="6" y="40"><tspan class="running">■</tspan> running <tspan class="blocked">■</tspan> blocked <tspan class="mixed">■</tspan> some of each. Width is time. Click a call to zoom, and here to go back.</text>
{boxes}<script><![CDATA[{script}]]></script>
</svg>
"#
    )
}

/// What a box says, and what it says when it is pointed at.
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

/// Each box is an SVG of its own, which cuts its text to fit at any width of window.
fn draw(names: [String; 2], node: &Node, row: usize, left: f64, share: f64) -> String {
    let [short, long] = names.map(|it| escape(&it));
    let (x, y, width) = (left * 100.0, HEADING_PX + row * ROW_PX, share * 100.0);
    let [running, blocked] = [node.running_us, node.blocked_us].map(|us| us / node.us * 100.0);
    let (time, class) = (words::millis(node.us / 1e3), node.class());
    format!(
        "<svg x=\"{x:.4}%\" y=\"{y}\" width=\"{width:.4}%\" height=\"{ROW_PX}\">\
         <title>{long}\n{time}, {width:.1}% of all; {running:.0}% running, {blocked:.0}% blocked</title>\
         <rect class=\"{class}\" width=\"100%\" height=\"100%\"/>\
         <text x=\"4\" y=\"13\">{short}</text></svg>\n"
    )
}

#[cfg(test)]
mod tests {
    use dyn_prof_analysis::excerpt::Group;
    use dyn_prof_analysis::history::Symbols;

    use super::*;

    #[test]
    fn names_stay_text() {
        let (function, file) = ("</text><script>&\0\u{ffff}".into(), "/a\"b.py".into());
        let mut symbols = Symbols::default();
        let stack = symbols.add_stack(&[Frame { function, file, line: Some(3) }]);
        let group = Group { ranks: [0].into(), us: [((stack, State::Sleep), 5)].into() };
        let mut svg = Vec::new();
        flamegraph(&mut svg, &Calls { symbols, groups: vec![group] }, "<").unwrap();
        let svg = String::from_utf8(svg).unwrap();
        assert!(
            svg.contains(">&lt;/text&gt;&lt;script&gt;&amp;\\u{0}\u{fffd} (a&quot;b.py:3)<"),
            "{svg}"
        );
        assert_eq!(svg.matches("<script>").count(), 1);
    }
}
