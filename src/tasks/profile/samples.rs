//! Turns samples of stacks into a bounded number of nested spans. Pure.
//!
//! A frame lasts from the first sample that has it, under the same callers, to the first that does
//! not.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use dyn_prof_analysis::trace::Span;
use dyn_prof_analysis::work;

const SHORTEST_INTERVAL: Duration = Duration::from_millis(1);
/// Above every real thread's id, and the markers' extra tracks.
const FIRST_TRACK: u64 = 1 << 24;
const MAX_TRACKS: usize = 256;

pub struct Samples {
    max_spans: usize,
    /// Each caller comes before the calls within it, which is how viewers break ties.
    calls: Vec<Call>,
    names: HashSet<Arc<str>>,
    /// For each, where the calls of its last sample are in `calls`, outermost first.
    tracks: Vec<(TrackId, Vec<usize>)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TrackId {
    /// The job's own calls on the stepping thread.
    Lines,
    MainThread,
    Thread(u64),
}

/// The names of a track's calls, outermost first. Where they could not be read, the last ones stand.
pub type Sample = (TrackId, Option<Vec<String>>);

struct Call {
    name: Arc<str>,
    track: usize,
    start_ns: u64,
    end_ns: u64,
}

impl Samples {
    pub fn new(max_spans: usize) -> Self {
        Self { max_spans, calls: Vec::new(), names: HashSet::new(), tracks: Vec::new() }
    }

    /// The time to the next sample, or `None` once there is no room for one.
    ///
    /// It is four times as long whenever half of the room that was left has been used. So a capture
    /// of any length is covered to its end, ever more thinly.
    pub fn interval(&self) -> Option<Duration> {
        let halvings = self.max_spans.checked_div(self.max_spans - self.calls.len())?.ilog2();
        Some(SHORTEST_INTERVAL * 4u32.saturating_pow(halvings))
    }

    /// Takes what all tracks had at `time_ns`, in Unix time.
    pub fn add(&mut self, time_ns: u64, samples: Vec<Sample>) {
        for (id, open) in &mut self.tracks {
            for &call in open.iter() {
                self.calls[call].end_ns = time_ns;
            }
            if samples.iter().all(|it| it.0 != *id) {
                open.clear();
            }
        }
        for (id, names) in samples {
            names.into_iter().for_each(|names| self.add_stack(time_ns, id, names));
        }
    }

    fn add_stack(&mut self, time_ns: u64, id: TrackId, names: Vec<String>) {
        let count = self.tracks.len();
        let track = self.tracks.iter().position(|it| it.0 == id).unwrap_or(count);
        if track == count && count < MAX_TRACKS {
            self.tracks.push((id, Vec::new()));
        }
        let Some((_, open)) = self.tracks.get_mut(track) else { return };
        let alike = open.iter().zip(&names);
        let kept = alike.take_while(|(call, name)| *self.calls[**call].name == **name).count();
        open.truncate(kept);
        let room = self.max_spans - self.calls.len();
        for name in names.into_iter().skip(kept).take(room) {
            let name = self.names.get(&*name).cloned().unwrap_or_else(|| name.into());
            self.names.insert(name.clone());
            open.push(self.calls.len());
            self.calls.push(Call { name, track, start_ns: time_ns, end_ns: time_ns });
        }
    }

    /// What the user should know of samples that were thinned out or ended early.
    pub fn warning(&self) -> Option<String> {
        let what = match self.interval() {
            Some(SHORTEST_INTERVAL) => return None,
            Some(interval) => {
                format!("samples of stacks ever less often, at last every {interval:?}")
            }
            None => "no samples towards the end".to_owned(),
        };
        Some(format!("to stay within its limits, the profile took {what}; ask for fewer steps"))
    }

    /// The events, and the names of their tracks.
    pub fn into_spans(self) -> (Vec<Span>, Vec<(u64, String)>) {
        let spans = self.calls.into_iter().map(|Call { name, track, start_ns, end_ns }| Span {
            name: name.to_string(),
            category: match self.tracks[track].0 {
                TrackId::Lines => work::CATEGORY,
                _ => "python_function",
            },
            thread: FIRST_TRACK + track as u64,
            start_ns,
            duration_ns: Some(end_ns.saturating_sub(start_ns)),
            ..Span::default()
        });
        let names = self.tracks.iter().map(|(id, _)| match id {
            TrackId::Lines => "Python samples: the job's own lines".to_owned(),
            TrackId::MainThread => "Python samples: main thread".to_owned(),
            TrackId::Thread(ident) => format!("Python samples: thread {ident}"),
        });
        (spans.collect(), (FIRST_TRACK..).zip(names).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One thread, with a letter for each function from the outermost.
    fn stack(calls: &str) -> Vec<Sample> {
        vec![(TrackId::MainThread, Some(calls.chars().map(String::from).collect()))]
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
        assert_eq!(spans, expected.map(|(name, at, length)| (name.to_owned(), at, length)));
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
