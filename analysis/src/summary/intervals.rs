//! Sets of moments.

use std::ops::Range;

/// Ranges of nanoseconds that are in order, and neither touch nor are empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Intervals(Vec<Range<i64>>);

impl FromIterator<Range<i64>> for Intervals {
    fn from_iter<I: IntoIterator<Item = Range<i64>>>(ranges: I) -> Self {
        // Most come nested and in order, so merging on the way in saves most of the memory.
        let mut merged: Vec<Range<i64>> = Vec::new();
        for mut range in ranges.into_iter().filter(|range| !range.is_empty()) {
            if !merged.last_mut().is_some_and(|last| absorb(&mut range, last)) {
                merged.push(range);
            }
        }
        merged.sort_by_key(|range| range.start);
        merged.dedup_by(absorb);
        Self(merged)
    }
}

/// Extends `earlier` over `later`, if that starts within it.
fn absorb(later: &mut Range<i64>, earlier: &mut Range<i64>) -> bool {
    let touches = (earlier.start..=earlier.end).contains(&later.start);
    if touches {
        earlier.end = earlier.end.max(later.end);
    }
    touches
}

impl Intervals {
    pub fn union(&self, other: &Self) -> Self {
        self.0.iter().chain(&other.0).cloned().collect()
    }

    pub fn length(&self) -> i64 {
        self.0.iter().map(|range| range.end - range.start).sum()
    }

    /// From its first moment to its last.
    pub fn extent(&self) -> i64 {
        self.0.first().zip(self.0.last()).map_or(0, |(first, last)| last.end - first.start)
    }

    pub fn length_within(&self, window: &Range<i64>) -> i64 {
        let first = self.0.partition_point(|range| range.end <= window.start);
        let inside = self.0[first..].iter().take_while(|range| range.start < window.end);
        inside.map(|range| range.end.min(window.end) - range.start.max(window.start)).sum()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_length_is_the_number_of_moments_covered(
            ranges in prop::collection::vec((0..60_i64, 0..12_i64), 0..12),
            (start, length) in (0..70_i64, 0..70_i64),
        ) {
            let ranges: Vec<_> = ranges.into_iter().map(|(at, length)| at..at + length).collect();
            let covered = |window: Range<i64>| {
                window.filter(|moment| ranges.iter().any(|it| it.contains(moment))).count() as i64
            };
            let (set, window) = (Intervals::from_iter(ranges.clone()), start..start + length);
            prop_assert_eq!(set.length(), covered(0..100));
            prop_assert_eq!(set.length_within(&window), covered(window));
        }
    }
}
