//! Turns samples of stacks into a bounded number of nested spans. Pure.
//!
//! A frame lasts from the first sample that has it, under the same callers, to the first that does
//! not.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use dyn_prof_analysis::trace::Span;
use dyn_prof_protocol::stacks::{Frame, Thread};

const SHORTEST_INTERVAL: Duration = Duration::from_millis(1);
/// Above every real thread's id, and the markers' extra tracks.
const FIRST_TRACK: u64 = 1 << 24;
const MAX_TRACKS: usize = 256;

pub struct Samples {
    max_spans: usize,
    /// Each caller comes before the calls within it, which is how viewers break ties.
    calls: Vec<Call>,
    frames: HashSet<Arc<Frame>>,
    /// By thread.
    tracks: HashMap<u64, Track>,
}

struct Call {
    frame: Arc<Frame>,
    track: u64,
    start_ns: u64,
    end_ns: u64,
}

struct Track {
    id: u64,
    name: String,
    /// Where the calls of its last sample are in `calls`, outermost first.
    open: Vec<usize>,
}

impl Samples {
    pub fn new(max_spans: usize) -> Self {
        Self { max_spans, calls: Vec::new(), frames: HashSet::new(), tracks: HashMap::new() }
    }

    /// The time to the next sample, or `None` once there is no room for one.
    ///
    /// It is four times as long whenever half of the room that was left has been used. So a capture
    /// of any length is covered to its end, ever more thinly.
    pub fn interval(&self) -> Option<Duration> {
        let halvings = self.max_spans.checked_div(self.max_spans - self.calls.len())?.ilog2();
        Some(SHORTEST_INTERVAL * 4u32.saturating_pow(halvings))
    }

    /// Takes what all threads were doing at `time_ns`, in Unix time.
    pub fn add(&mut self, time_ns: u64, threads: Vec<Thread>) {
        for (ident, track) in &mut self.tracks {
            for &call in &track.open {
                self.calls[call].end_ns = time_ns;
            }
            if threads.iter().all(|thread| thread.ident != *ident) {
                track.open.clear();
            }
        }
        // A stack without its outer frames would seem to have left them all.
        for thread in threads.into_iter().filter(|it| !it.stack.partial) {
            self.add_thread(time_ns, thread);
        }
    }

    fn add_thread(&mut self, time_ns: u64, Thread { ident, stack }: Thread) {
        let count = self.tracks.len();
        if count >= MAX_TRACKS && !self.tracks.contains_key(&ident) {
            return;
        }
        let track = self.tracks.entry(ident).or_insert_with(|| {
            let thread =
                if stack.main { "main thread".to_owned() } else { format!("thread {ident}") };
            let name = format!("Python samples: {thread}");
            Track { id: FIRST_TRACK + count as u64, name, open: Vec::new() }
        });
        let alike = track.open.iter().zip(stack.frames.iter().rev());
        let kept = alike.take_while(|(call, frame)| *self.calls[**call].frame == **frame).count();
        track.open.truncate(kept);
        let room = self.max_spans - self.calls.len();
        for frame in stack.frames.into_iter().rev().skip(kept).take(room) {
            let frame = self.frames.get(&frame).cloned().unwrap_or_else(|| Arc::new(frame));
            self.frames.insert(frame.clone());
            track.open.push(self.calls.len());
            self.calls.push(Call { frame, track: track.id, start_ns: time_ns, end_ns: time_ns });
        }
    }

    /// What the user should know of samples that were thinned out or ended early.
    pub fn warning(&self) -> Option<String> {
        let what = match self.interval() {
            Some(SHORTEST_INTERVAL) => return None,
            Some(interval) => format!("samples ever less often, at last every {interval:?}"),
            None => "no samples towards the end".to_owned(),
        };
        Some(format!("to stay within its limits, with_stack took {what}; ask for fewer steps"))
    }

    /// The events, named as torch names Python's calls, and the names of their tracks.
    pub fn into_spans(self) -> (Vec<Span>, Vec<(u64, String)>) {
        let spans = self.calls.into_iter().map(|Call { frame, track, start_ns, end_ns }| Span {
            name: format!("{}({}): {}", frame.file, frame.line.unwrap_or(0), frame.function),
            category: "python_function",
            thread: track,
            start_ns,
            duration_ns: Some(end_ns.saturating_sub(start_ns)),
            ..Span::default()
        });
        (spans.collect(), self.tracks.into_values().map(|it| (it.id, it.name)).collect())
    }
}

#[cfg(test)]
mod tests {
    use dyn_prof_protocol::stacks::Stack;

    use super::*;

    /// One thread, with a letter for each function from the outermost.
    fn stack(calls: &str) -> Vec<Thread> {
        let frame = |name: char| Frame { function: name.into(), file: "f".into(), line: Some(1) };
        let frames = calls.chars().rev().map(frame).collect();
        vec![Thread { ident: 7, stack: Stack { main: true, frames, partial: false } }]
    }

    #[test]
    fn a_frame_lasts_while_it_and_its_callers_stay() {
        let mut samples = Samples::new(100);
        for (time, calls) in [(0, "ab"), (10, "abc"), (20, "adc"), (30, "a")] {
            samples.add(time, stack(calls));
        }
        samples.add(40, Vec::new());
        samples.add(50, Vec::new());
        assert_eq!(samples.warning(), None);
        let spans = samples.into_spans().0.into_iter();
        let spans: Vec<_> =
            spans.map(|it| (it.name, it.start_ns, it.duration_ns.unwrap())).collect();
        let expected = [("a", 0, 40), ("b", 0, 20), ("c", 10, 10), ("d", 20, 10), ("c", 20, 10)];
        assert_eq!(spans, expected.map(|(name, at, length)| (format!("f(1): {name}"), at, length)));
    }

    #[test]
    fn stacks_that_never_repeat_are_covered_for_an_hour_within_the_bound() {
        let (mut samples, mut time) = (Samples::new(10_000), Duration::ZERO);
        for calls in ["abc", "def"].into_iter().cycle() {
            samples.add(time.as_nanos() as u64, stack(calls));
            let Some(interval) = samples.interval() else { break };
            time += interval;
        }
        assert!(time > Duration::from_secs(3600), "{time:?}");
        assert!(samples.warning().is_some());
        assert_eq!(samples.into_spans().0.len(), 10_000);
    }
}
