//! Nested spans laid flat, so that each moment has one value.

use std::ops::Range;

/// Ranges that are in order and do not overlap.
#[derive(Debug)]
pub struct Segments<T>(Vec<(Range<i64>, T)>);

impl<T: Copy> Segments<T> {
    /// `spans` are sorted, with parents first. `value` is given each one, and its parent's value.
    /// A moment has the value of the innermost span that is there.
    pub fn new<S>(
        spans: impl Iterator<Item = (Range<i64>, S)>,
        mut value: impl FnMut(S, Option<T>) -> T,
    ) -> Self {
        let (mut segments, mut open, mut now) = (Vec::new(), Vec::<(i64, T)>::new(), i64::MIN);
        let mut advance = |open: &mut Vec<(i64, T)>, until: i64| {
            while let Some(&(end, value)) = open.last() {
                let segment = now..end.min(until);
                now = now.max(segment.end);
                segments.extend((!segment.is_empty()).then_some((segment, value)));
                if end > until {
                    break;
                }
                open.pop();
            }
            now = until;
        };
        for (range, span) in spans {
            advance(&mut open, range.start);
            let parent = open.last().map(|&(_, value)| value);
            open.push((range.end, value(span, parent)));
        }
        advance(&mut open, i64::MAX);
        Self(segments)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Range<i64>, T)> {
        self.0.iter().cloned()
    }

    pub fn at(&self, moment: i64) -> Option<T> {
        self.within(moment..moment + 1).next().map(|(_, value)| value)
    }

    /// Those that meet `range`, cut to fit it.
    pub fn within(&self, range: Range<i64>) -> impl Iterator<Item = (Range<i64>, T)> {
        let first = self.0.partition_point(|(it, _)| it.end <= range.start);
        let inside = self.0[first..].iter().take_while(move |(it, _)| it.start < range.end);
        inside.map(move |(it, value)| (it.start.max(range.start)..it.end.min(range.end), *value))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_innermost_span_has_each_moment() {
        let spans = [(0..10, 'a'), (2..4, 'b'), (4..12, 'c'), (20..30, 'd'), (20..30, 'e')];
        let segments = Segments::new(spans.into_iter(), |name, _| name);
        let expected = [(0..2, 'a'), (2..4, 'b'), (4..12, 'c'), (20..30, 'e')];
        assert_eq!(Vec::from_iter(segments.iter()), expected);
        assert_eq!(
            [3, 4, 12, 29].map(|it| segments.at(it)),
            [Some('b'), Some('c'), None, Some('e')]
        );
    }
}
