//! A synchronous job on a virtual clock, recorded by the real recorder.

#![allow(dead_code, reason = "the generator of large histories uses only a part")]

use dyn_prof_analysis::finding::Frame;
use dyn_prof_analysis::history::{
    Boundary, BoundaryKind, History, Identity, Measure, Notes, Pace, Reading, Recording, State,
    Usage,
};

pub const TORCH: &str = "/env/lib/python3.12/site-packages/torch";
const BATCH_US: u64 = 3_000_000;

/// A part of a step, during which a rank stays in one place.
#[derive(Clone)]
pub struct Work {
    pub us: u64,
    pub state: State,
    /// Innermost first.
    pub frames: Vec<Frame>,
    /// The counter that grows with its time.
    pub counted: Option<Measure>,
    /// And the one that says what the GPU does meanwhile.
    pub gpu: Option<Measure>,
}

pub fn frame(function: &str, file: &str) -> Frame {
    Frame { function: function.into(), file: file.into(), line: Some(function.len() as u32) }
}

/// In a function of the job's own.
pub fn work(ms: u64, state: State, function: &str) -> Work {
    let counted = state.is_running().then_some(Measure::CpuUs);
    let frames = vec![frame(function, "/job/train.py"), frame("main", "/job/train.py")];
    Work { us: ms * 1000, state, frames, counted, gpu: None }
}

impl Work {
    /// The same, within a call into a file of torch's.
    pub fn in_torch(mut self, file: &str) -> Self {
        self.frames.insert(0, frame("call", &format!("{TORCH}/{file}")));
        self
    }

    pub fn with_gpu(self, measure: Measure) -> Self {
        Self { gpu: Some(measure), ..self }
    }

    pub fn counted_as(self, measure: Measure) -> Self {
        Self { counted: Some(measure), ..self }
    }
}

pub struct Rank {
    pub identity: Identity,
    /// Added to each reading.
    pub levels: Usage,
    pub recording: Recording,
    pub batches: Vec<History>,
    pace: Pace,
    now_us: u64,
    sample_at_us: u64,
    batch_at_us: u64,
    passed: Vec<Boundary>,
    usage: Usage,
    random: u64,
}

impl Rank {
    fn run(&mut self, work: &Work) {
        let end_us = self.now_us + work.us;
        while self.now_us < end_us {
            let until_us = self.sample_at_us.min(end_us);
            for measure in work.counted.into_iter().chain(work.gpu) {
                self.usage.add(measure, until_us - self.now_us);
            }
            self.now_us = until_us;
            if until_us == self.sample_at_us {
                self.sample(work, false);
            }
        }
    }

    fn sample(&mut self, work: &Work, is_last: bool) {
        let mut usage = std::mem::take(&mut self.usage);
        usage.merge(&self.levels);
        let reading =
            Reading { at_us: self.now_us, state: work.state, frames: work.frames.clone(), usage };
        self.recording.advance(self.passed.drain(..), &reading);
        if is_last || self.now_us >= self.batch_at_us {
            self.batch_at_us = self.now_us + BATCH_US;
            self.recording.hand_over(self.identity.clone(), is_last, usize::MAX, |batch| {
                self.batches.extend(History::from_bytes(batch));
                true
            });
        }
        let (usual_us, overdue_us) = (self.recording.usual_step_us(), self.recording.overdue_us());
        let random = next_random(&mut self.random) as u8;
        self.sample_at_us = self.now_us + self.pace.interval_us(180, usual_us, overdue_us, random);
    }
}

pub fn next_random(state: &mut u64) -> u64 {
    *state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
    *state >> 33
}

pub struct Job {
    pub ranks: Vec<Rank>,
    pub step: u64,
    /// Where a rank waits for the others. Its time is not used.
    pub waiting: Work,
}

impl Job {
    /// Its processes began at `started_s`, and took 2 s to get to `step`.
    pub fn new(size: u32, step: u64, started_s: u64) -> Self {
        const START_UP_US: u64 = 2_000_000;
        let rank = |rank: u32| Rank {
            identity: Identity {
                token: started_s << 20 | u64::from(rank + 1),
                rank,
                world_size: Some(size),
                host: "node".into(),
                started_unix_us: started_s * 1_000_000,
                ..Identity::default()
            },
            levels: Usage::default(),
            recording: Recording::new(step, START_UP_US),
            batches: Vec::new(),
            pace: Pace::default(),
            now_us: START_UP_US,
            sample_at_us: START_UP_US + 1,
            batch_at_us: BATCH_US,
            passed: Vec::new(),
            usage: Usage::default(),
            random: rank.into(),
        };
        let waiting = work(0, State::Lock, "train_step").in_torch("autograd/graph.py");
        Self { ranks: (0..size).map(rank).collect(), step, waiting }
    }

    /// Runs up to step `end`. In each, `plan` gives a rank's work before the collective, and after it.
    pub fn run_with(
        &mut self,
        end: u64,
        mut plan: impl FnMut(u32, u64) -> [Vec<Work>; 2],
    ) -> &mut Self {
        while self.step < end {
            let plans =
                Vec::from_iter(self.ranks.iter().map(|it| plan(it.identity.rank, self.step)));
            for (rank, [before, _]) in self.ranks.iter_mut().zip(&plans) {
                before.iter().for_each(|work| rank.run(work));
            }
            let met_us = self.ranks.iter().map(|it| it.now_us).max().unwrap_or(0) + 1000;
            self.step += 1;
            for (rank, [_, after]) in self.ranks.iter_mut().zip(&plans) {
                self.waiting.us = met_us - rank.now_us;
                rank.run(&self.waiting);
                after.iter().for_each(|work| rank.run(work));
                rank.passed.push(Boundary {
                    step: self.step,
                    at_us: rank.now_us,
                    kind: BoundaryKind::Step,
                });
            }
        }
        self
    }

    /// Each step computes for 19 ms, after whatever `extra` gives, and communicates for 1 ms.
    pub fn run(&mut self, end: u64, mut extra: impl FnMut(u32, u64) -> Option<Work>) -> &mut Self {
        self.run_with(end, |rank, step| {
            [extra(rank, step).into_iter().chain([forward(19)]).collect(), Vec::new()]
        })
    }

    pub fn note(&mut self, rank: usize, notes: Notes) -> &mut Self {
        self.ranks[rank].recording.note(notes);
        self
    }

    /// Ends it, and gives all that it has handed over.
    pub fn finish(&mut self) -> History {
        let mut history = History::default();
        for rank in &mut self.ranks {
            rank.identity.has_left = true;
            rank.sample(&forward(0), true);
            rank.batches.iter().for_each(|batch| history.absorb(batch.clone()));
        }
        history
    }
}

pub fn forward(ms: u64) -> Work {
    work(ms, State::Native, "forward")
}
