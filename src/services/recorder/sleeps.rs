//! Tells a loop that sleeps and looks again from sleeps that merely follow one another.

use dyn_prof_analysis::finding::Frame;

/// More lines than such a loop sleeps at.
const MAX_PLACES: usize = 8;

/// The stacks at which a thread has slept in one step, since it was last seen awake.
#[derive(Default)]
pub struct Sleeps {
    step: u64,
    places: Vec<Vec<Frame>>,
}

impl Sleeps {
    /// Takes a reading's step and stack if the thread is asleep, and says whether it was there before.
    pub fn note(&mut self, sleeps_at: Option<(u64, &[Frame])>) -> bool {
        let Some((step, frames)) = sleeps_at else {
            self.places.clear();
            return false;
        };
        if std::mem::replace(&mut self.step, step) != step {
            self.places.clear();
        }
        let is_known = self.places.iter().any(|it| it == frames);
        if !is_known {
            self.places.truncate(MAX_PLACES - 1);
            self.places.insert(0, frames.into());
        }
        is_known
    }
}
