//! When a step has lasted so long that its rank may be hung.

use std::time::Duration;

use crate::status::median;

/// Until this many steps are timed, loading and compiling may be most of them, or still to come.
const SETTLED_STEPS: usize = 5;
const FACTOR: u32 = 10;
/// A job with short steps still collects garbage, logs and waits for its disk.
pub const FLOOR: Duration = Duration::from_secs(10);

/// Whether a step that has lasted for `in_step` is long overdue after the steps `recent`.
pub fn is_overdue(in_step: Duration, recent: Vec<Duration>) -> bool {
    recent.len() >= SETTLED_STEPS
        && median(recent).is_some_and(|usual| in_step > usual.saturating_mul(FACTOR).max(FLOOR))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn overdue(in_step_s: u64, recent_ms: &[u64]) -> bool {
        let recent = recent_ms.iter().copied().map(Duration::from_millis).collect();
        is_overdue(Duration::from_secs(in_step_s), recent)
    }

    #[test]
    fn short_steps_get_the_floor_and_long_ones_the_factor() {
        assert!(!overdue(10, &[5; 15]) && overdue(11, &[5; 15]));
        assert!(!overdue(300, &[30_000; 15]) && overdue(301, &[30_000; 15]));
        assert!(!overdue(u64::MAX, &[5; 4]));
    }

    #[test]
    fn start_up_neither_looks_like_a_hang_nor_hides_one() {
        assert!(!overdue(3600, &[]));
        assert!(!overdue(3600, &[5, 5]));
        assert!(overdue(11, &[600_000, 90_000, 5, 5, 5]));
    }
}
