//! All of this host's history, rolled up as far as it takes to fit in a size.

use std::collections::HashMap;

use dyn_prof_analysis::explain::redact;
use dyn_prof_analysis::history::{History, Limits, Process};

use super::HostFiles;
use crate::control::ControlDir;
use crate::segment::Segment;

/// What is tried first. Each further try keeps half as much.
const FINEST: Limits =
    Limits { timed_steps: 160_000, unusual_steps: 1_600, windows: 1_600, samples: 256 };
const MAX_HALVINGS: u32 = 10;
const MIN_SAMPLES: usize = 4;

const ROLLED_UP: &str = "some detail, which was rolled up to fit the job's store; \
                         for all of it, give a copy of the host's directory";
const WITHHELD: &str = "logged numbers, the names of the job's functions and files, and the text \
                        of its exceptions, which the job's store carries only with a secret; \
                        give a copy of the host's directory, or set DYN_PROF_SECRET";

pub struct Excerpt {
    history: History,
    max_bytes: usize,
    /// Whether its reader may learn the job's names and values.
    is_trusted: bool,
    /// How far it has had to be rolled up, if at all.
    halvings: Option<u32>,
}

impl Excerpt {
    pub fn new(max_bytes: usize, is_trusted: bool) -> Self {
        Self { history: History::default(), max_bytes, is_trusted, halvings: None }
    }

    /// Reads the files one at a time, so that the memory does not grow with the job's length, and
    /// then the queue. Returns what could not be read, and why.
    pub fn read(&mut self, control: &ControlDir, segment: &Segment) -> Vec<String> {
        // Before the files are listed, so that nothing falls between the two.
        let mut latest = History::default();
        segment.history().recent().for_each(|batch| latest.absorb(batch));
        let faults = match HostFiles::own(control) {
            Ok(files) => files.map(|it| it.read_each(|part| self.add(part))).unwrap_or_default(),
            Err(error) => vec![format!("cannot read {}: {error}", control.path().display())],
        };
        self.add(latest);
        faults
    }

    fn add(&mut self, part: History) {
        self.history.absorb(if self.is_trusted { part } else { redact(part) });
        while !self.fits() {
            let halvings = self.halvings.unwrap_or(0);
            self.roll_up(halvings);
            let is_enough = self.fits();
            self.halvings = Some((halvings + u32::from(!is_enough)).min(MAX_HALVINGS));
            if is_enough || halvings == MAX_HALVINGS {
                break;
            }
        }
    }

    fn fits(&self) -> bool {
        self.history.to_bytes().len() <= self.max_bytes
    }

    /// The further back a rank's process is, the less it keeps, and in the end nothing.
    fn roll_up(&mut self, halvings: u32) {
        let History { symbols, mut processes } = std::mem::take(&mut self.history);
        let samples = (FINEST.samples >> halvings).max(MIN_SAMPLES);
        let mut later_of_rank: HashMap<u32, usize> = HashMap::new();
        processes.reverse();
        processes.retain_mut(|process| {
            let age = later_of_rank.entry(process.identity.rank).or_default();
            *age += 1;
            process.roll_up(Limits { samples, ..FINEST.divided_by(*age << halvings) }, &symbols);
            *age == 1 || halvings < MAX_HALVINGS
        });
        processes.reverse();
        // That leaves behind the symbols which nothing uses any longer.
        self.history.absorb(History { symbols, processes });
    }

    /// The history, which says what it lacks, unless nothing could make it fit.
    pub fn finish(mut self) -> Option<History> {
        let fits = self.fits();
        let lacks = [(self.halvings.is_some(), ROLLED_UP), (!self.is_trusted, WITHHELD)];
        for Process { identity, .. } in &mut self.history.processes {
            identity.unseen.extend(lacks.iter().filter(|it| it.0).map(|it| it.1.to_owned()));
        }
        fits.then_some(self.history)
    }
}

#[cfg(test)]
mod tests {
    use dyn_prof_analysis::history::{Number, Span, Times};

    use super::*;

    /// 1,000 steps from `first_step` on, each with a span and a number. Step 4,310 is slow.
    fn part(first_step: u64) -> History {
        let mut part = History::default();
        let name = part.symbols.add_text("private");
        let span = |step: u64| Span {
            first_step: step,
            steps: 1,
            start_us: step * 10_000,
            wall_us: 10_000,
            is_unusual: step == 4_310,
            times: Times::Each(vec![10_000]),
            numbers: vec![Number { step, name, value: 1.0, count: 1 }],
            ..Span::default()
        };
        let spans = (first_step..first_step + 1000).map(span).collect();
        part.processes.push(Process { spans, ..Process::default() });
        part
    }

    fn excerpt(max_bytes: usize, is_trusted: bool) -> Option<History> {
        let mut excerpt = Excerpt::new(max_bytes, is_trusted);
        (0..10).for_each(|index| excerpt.add(part(index * 1000)));
        excerpt.finish()
    }

    #[test]
    fn it_is_rolled_up_only_to_fit_and_keeps_its_steps_and_the_unusual_one() {
        let whole = excerpt(1 << 20, true).unwrap().processes.remove(0);
        let timed = whole.spans.iter().flat_map(Span::step_times).count();
        assert_eq!((timed, whole.identity.unseen.len()), (10_000, 0));

        let small = excerpt(2000, true).unwrap();
        assert!(small.to_bytes().len() <= 2000 + ROLLED_UP.len() + 2);
        let process = &small.processes[0];
        assert_eq!((process.steps(), &*process.identity.unseen[0]), (10_000, ROLLED_UP));
        assert!(process.spans.iter().any(|it| it.is_unusual && it.first_step == 4_310));
        assert_eq!(excerpt(10, true), None);
    }

    #[test]
    fn numbers_that_are_left_out_leave_not_even_their_names() {
        let history = excerpt(1 << 20, false).unwrap();
        assert_eq!(history.symbols.texts().count(), 0);
        assert_eq!(history.processes[0].identity.unseen, [WITHHELD]);
    }
}
