//! The latest boundaries, which the job's thread notes without waiting and the recorder reads.

use std::cell::Cell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI32, AtomicU64};

use dyn_prof_analysis::history::BoundaryKind;

/// More than the steps that are kept in full, so that even the fastest job leaves all of those.
const CAPACITY: usize = 1 << 14;
/// In a step's number, whose top bits are free.
const RENUMBERED: u64 = 1 << 63;

thread_local! {
    static WAS_NOTED: Cell<bool> = const { Cell::new(false) };
}

/// One thread at a time writes, since it has the stepper.
pub struct Boundaries {
    count: AtomicU64,
    /// The thread that stepped last, as `pthread_self` and as the kernel name it.
    thread: (AtomicU64, AtomicI32),
    /// The step that begins, and the time.
    cells: Box<[[AtomicU64; 2]]>,
}

impl Default for Boundaries {
    fn default() -> Self {
        let cells = std::iter::repeat_with(Default::default).take(CAPACITY).collect();
        let this = Self { count: 0.into(), thread: Default::default(), cells };
        this.note_thread();
        this
    }
}

#[inline]
pub(super) fn this_thread() -> u64 {
    // SAFETY: it has no preconditions.
    unsafe { libc::pthread_self() as u64 }
}

impl Boundaries {
    /// Notes that a step has ended, and that `step` begins.
    #[inline]
    pub fn step(&self, step: u64, now_ns: u64) {
        self.push(step, now_ns);
        // A new thread often gets the `pthread_t` of one that has just ended.
        if self.thread.0.load(Relaxed) != this_thread() || !WAS_NOTED.get() {
            self.note_thread();
        }
    }

    pub fn renumber(&self, step: u64, now_ns: u64) {
        self.push(step | RENUMBERED, now_ns);
    }

    #[inline]
    fn push(&self, step: u64, now_ns: u64) {
        let count = self.count.load(Relaxed);
        if let Some(cell) = self.cells.get(count as usize % CAPACITY) {
            cell[0].store(step, Release);
            cell[1].store(now_ns, Release);
        }
        self.count.store(count + 1, Release);
    }

    #[cold]
    fn note_thread(&self) {
        WAS_NOTED.set(true);
        self.thread.1.store(rustix::thread::gettid().as_raw_nonzero().get(), Relaxed);
        self.thread.0.store(this_thread(), Release);
    }

    /// Has the main thread, whose `pthread_t` this is, stand for the one that has yet to step.
    pub fn follow_main_thread(&self, thread: u64) {
        self.thread.1.store(rustix::process::getpid().as_raw_nonzero().get(), Relaxed);
        self.thread.0.store(thread, Release);
    }

    /// The two names of the thread that stepped last.
    pub fn thread(&self) -> (u64, i32) {
        (self.thread.0.load(Acquire), self.thread.1.load(Relaxed))
    }

    /// Says that it has ended, so that no other thread is sampled under its `pthread_t`.
    pub fn forget_thread(&self) {
        self.thread.0.store(0, Relaxed);
    }

    /// The step that was under way at `time_ns`, unless there has been no boundary.
    pub fn step_at(&self, time_ns: u64) -> Option<u64> {
        let count = self.count.load(Acquire) as usize;
        let cell =
            |index: usize| self.cells[index % CAPACITY].each_ref().map(|it| it.load(Acquire));
        let mut cells = (count.saturating_sub(CAPACITY - 1)..count).map(cell);
        let before_all =
            cells.clone().next().map(|[step, _]| (step & !RENUMBERED).saturating_sub(1));
        cells.rfind(|it| it[1] <= time_ns).map(|[step, _]| step & !RENUMBERED).or(before_all)
    }

    /// The boundaries from `cursor` on, each with its step and time.
    pub fn read(&self, cursor: &mut u64) -> Vec<(u64, u64, BoundaryKind)> {
        let oldest = || (self.count.load(Acquire) + 1).saturating_sub(CAPACITY as u64);
        let end = self.count.load(Acquire);
        let start = oldest().clamp(*cursor, end);
        let cells = (start..end).map(|index| &self.cells[index as usize % CAPACITY]);
        let cells = cells.map(|cell| cell.each_ref().map(|it| it.load(Acquire)));
        let mut read = Vec::from_iter(cells.map(|[step, time]| match step & RENUMBERED {
            0 => (step, time, BoundaryKind::Step),
            _ => (step ^ RENUMBERED, time, BoundaryKind::Renumbered),
        }));
        // The job has gone on meanwhile.
        let first = oldest().clamp(start, end);
        read.drain(..(first - start) as usize);
        if let Some(boundary) = read.first_mut() {
            if first > *cursor {
                boundary.2 = BoundaryKind::AfterLoss;
            }
            *cursor = end;
        }
        read
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_thread_that_steps_is_noted_though_the_last_has_only_just_ended() {
        let boundaries = std::sync::Arc::new(Boundaries::default());
        for boundaries in vec![boundaries; 4] {
            let step = move || {
                boundaries.step(1, 10);
                assert_eq!(boundaries.thread().1, rustix::thread::gettid().as_raw_nonzero().get());
            };
            std::thread::spawn(step).join().unwrap();
        }
    }

    #[test]
    fn a_reader_that_falls_behind_is_told_and_gets_the_latest() {
        let (boundaries, mut cursor) = (Boundaries::default(), 0);
        boundaries.step(1, 10);
        boundaries.renumber(7, 20);
        let expected = [(1, 10, BoundaryKind::Step), (7, 20, BoundaryKind::Renumbered)];
        assert_eq!(boundaries.read(&mut cursor), expected);
        assert_eq!(boundaries.read(&mut cursor), []);
        assert_eq!([5, 15, 25].map(|ns| boundaries.step_at(ns)), [0, 1, 7].map(Some));

        (8..=50_000).for_each(|step| boundaries.step(step, step * 10));
        let read = boundaries.read(&mut cursor);
        assert_eq!((read.len(), read[0].2), (CAPACITY - 1, BoundaryKind::AfterLoss));
        assert_eq!(read.last(), Some(&(50_000, 500_000, BoundaryKind::Step)));
    }
}
