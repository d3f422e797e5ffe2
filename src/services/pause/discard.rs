//! Which steps' updates a rank skips. It goes by step numbers, so that all ranks skip the same.

use dyn_prof_protocol::pause::Control;

#[derive(Debug, Default)]
pub struct Discard {
    /// The first step and the last.
    steps: Option<(u64, u64)>,
    is_ending: bool,
}

impl Discard {
    pub fn receive(&mut self, control: &Control) {
        match *control {
            Control::Discard { from, through } => {
                let (first, last) = self.steps.unwrap_or((from, through));
                self.steps = Some((first.min(from), last.max(through)));
            }
            Control::Terminate { .. } => self.is_ending = true,
            _ => {}
        }
    }

    /// Takes the boundary before `step`.
    pub fn reach(&mut self, step: u64) {
        if step >= self.end() {
            self.steps = None;
        }
    }

    /// The first step whose update is skipped.
    pub fn first_step(&self) -> Option<u64> {
        self.steps.map(|(first, _)| first)
    }

    /// The step from which updates count again.
    fn end(&self) -> u64 {
        let last = self.steps.filter(|_| !self.is_ending).map_or(u64::MAX, |(_, last)| last);
        last.saturating_add(1)
    }

    pub fn covers(&self, step: u64) -> bool {
        self.steps.is_some_and(|(first, _)| (first..self.end()).contains(&step))
    }

    /// Whether no update will count from `step` until the job exits.
    pub fn is_final_from(&self, step: u64) -> bool {
        self.is_ending && self.covers(step)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TERMINATE: Control = Control::Terminate { code: 0, at: None, why: String::new() };

    fn skipped(controls: &[Control]) -> Vec<u64> {
        let mut discard = Discard::default();
        controls.iter().for_each(|control| discard.receive(control));
        let is_skipped = |step: &u64| {
            discard.reach(*step);
            discard.covers(*step)
        };
        (0..10).filter(is_skipped).collect()
    }

    #[test]
    fn updates_are_skipped_until_the_exit_and_only_when_asked() {
        assert_eq!(skipped(&[Control::discard(5, 5), TERMINATE]), [5, 6, 7, 8, 9]);
        assert!(skipped(&[TERMINATE]).is_empty());
    }

    #[test]
    fn a_job_that_is_not_ended_after_all_trains_on() {
        assert_eq!(skipped(&[Control::discard(3, 3), Control::discard(2, 2)]), [2, 3, 4, 5]);
    }
}
