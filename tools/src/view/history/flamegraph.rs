//! Samples as a flame graph: one SVG that needs nothing else, with callers above their calls.

use std::io::{self, Write};

use dyn_prof_analysis::excerpt::Calls;
use dyn_prof_client::words;

use super::call_tree::{CallBox, call_boxes};
use crate::view::markup::{each, escape};

const ROW_PX: usize = 18;
const HEADING_PX: usize = 52;
const MIN_SHARE: f64 = 0.0002;

pub fn flamegraph(out: &mut dyn Write, calls: &Calls, title: &str) -> io::Result<()> {
    let boxes = call_boxes(calls, MIN_SHARE);
    let (rows, boxes) = (boxes.iter().map(|it| it.row + 1).max().unwrap_or(0), each(&boxes, draw));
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

/// Each box is an SVG of its own, which cuts its text to fit at any width of window.
fn draw(call: &CallBox) -> String {
    let [short, long] = call.names.each_ref().map(|it| escape(it));
    let (x, y, width) = (call.left * 100.0, HEADING_PX + call.row * ROW_PX, call.share * 100.0);
    let (running, blocked, time) =
        (call.running * 100.0, call.blocked * 100.0, words::millis(call.us / 1e3));
    let class = match (running, blocked) {
        (80.0.., _) => "running",
        (_, 80.0..) => "blocked",
        _ => "mixed",
    };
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
    use dyn_prof_analysis::finding::Frame;
    use dyn_prof_analysis::history::{State, Symbols};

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
