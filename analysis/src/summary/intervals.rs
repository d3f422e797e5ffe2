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

    pub fn minus(&self, other: &Self) -> Self {
        Self(self.0.iter().flat_map(|range| other.gaps_in(range.clone())).collect())
    }

    /// The moments that `other` has too.
    pub fn within(&self, other: &Self) -> Self {
        Self(self.0.iter().flat_map(|range| other.parts_in(range.clone())).collect())
    }

    pub fn iter(&self) -> impl Iterator<Item = Range<i64>> {
        self.0.iter().cloned()
    }

    /// The parts of `window` that it does not have.
    pub fn gaps_in(&self, window: Range<i64>) -> impl Iterator<Item = Range<i64>> {
        let mut start = window.start;
        let parts = self.parts_in(window.clone()).chain(std::iter::once(window.end..window.end));
        let gaps = parts.map(move |part| std::mem::replace(&mut start, part.end)..part.start);
        gaps.filter(|gap| !gap.is_empty())
    }

    pub fn parts_in(&self, window: Range<i64>) -> impl Iterator<Item = Range<i64>> {
        let first = self.0.partition_point(|range| range.end <= window.start);
        let inside = self.0[first..].iter().take_while(move |range| range.start < window.end);
        inside.map(move |range| range.start.max(window.start)..range.end.min(window.end))
    }

    pub fn length(&self) -> i64 {
        self.0.iter().map(|range| range.end - range.start).sum()
    }

    /// From its first moment to its last.
    pub fn extent(&self) -> i64 {
        self.0.first().zip(self.0.last()).map_or(0, |(first, last)| last.end - first.start)
    }

    pub fn length_within(&self, window: &Range<i64>) -> i64 {
        self.parts_in(window.clone()).map(|part| (part.end - part.start).max(0)).sum()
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
            prop_assert_eq!(set.length_within(&window), covered(window.clone()));
            let other = Intervals::from_iter([window.clone()]);
            prop_assert_eq!(other.within(&set).length(), covered(window.clone()));
            prop_assert_eq!(set.minus(&other).length(), set.length() - covered(window));
        }
    }
}
