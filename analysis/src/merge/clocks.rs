//! Finds how far the traces' clocks are apart, from moments that they share.

use std::collections::HashMap;

use serde::Serialize;

/// What a clock was set by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Basis {
    /// The others are set by this one.
    Reference,
    /// The ends of collectives on the device.
    Kernels,
    /// The ends of collectives on the host.
    Collectives,
    /// The ends of steps.
    Steps,
    /// It shares no moment with the others.
    Nothing,
    /// It was to be left as it is.
    Kept,
}

impl Basis {
    /// Those that can set a clock, the most exact first.
    const MEANS: [Self; 3] = [Self::Kernels, Self::Collectives, Self::Steps];

    pub(super) fn caveat(self) -> Option<&'static str> {
        match self {
            Self::Reference | Self::Kernels | Self::Collectives | Self::Kept => None,
            Self::Steps => Some(
                "it shares no collective with the traces before it, so its steps are made to end with theirs, which hides any lag",
            ),
            Self::Nothing => Some(
                "it shares no collective or step with the traces before it, so it keeps its own clock; merge traces of the same steps",
            ),
        }
    }
}

/// Moments that come at the same time, and in the same order, on all ranks that have them.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Series {
    pub basis: Basis,
    pub step: Option<u64>,
    pub name: String,
    /// The process group, where the trace says. Other groups' collectives end at other times.
    pub group: Vec<u8>,
}

/// The Unix times of each series in one trace, in order.
pub type Landmarks = HashMap<Series, Vec<i128>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Alignment {
    /// What is added to its clock.
    pub offset_ns: i128,
    #[serde(rename = "aligned_on")]
    pub basis: Basis,
    /// How many moments it shares.
    pub matches: usize,
    /// At least half of them agree with the offset to within this.
    pub spread_ns: i128,
}

impl Alignment {
    pub(super) fn unmoved(basis: Basis) -> Self {
        Self { offset_ns: 0, basis, matches: 0, spread_ns: 0 }
    }

    /// The median of the half of `gaps` that lie closest together. Sends, receives and broadcasts
    /// need not end together, and would pull a plain median to their side.
    fn of_gaps(basis: Basis, mut gaps: Vec<i128>) -> Option<Self> {
        gaps.sort_unstable();
        let len = gaps.len() / 2 + 1;
        let half = gaps.windows(len).min_by_key(|half| half[len - 1] - half[0])?;
        let offset_ns = half[(len - 1) / 2].midpoint(half[len / 2]);
        let spread_ns = (offset_ns - half[0]).max(half[len - 1] - offset_ns);
        Some(Self { offset_ns, basis, matches: gaps.len(), spread_ns })
    }
}

/// Sets every clock by the first, directly or through those that are set already.
pub fn align(traces: &[&Landmarks]) -> Vec<Alignment> {
    let mut alignments = vec![Alignment::unmoved(Basis::Reference); traces.len()];
    let mut waiting: Vec<_> = (0..traces.len()).collect();
    let mut known = Known::default();
    while let Some(&first) = waiting.first() {
        let best = Basis::MEANS.into_iter().find_map(|basis| {
            waiting.iter().find_map(|&index| Some((index, known.align(traces[index], basis)?)))
        });
        let alone = if first == 0 { Basis::Reference } else { Basis::Nothing };
        let (index, alignment) = best.unwrap_or((first, Alignment::unmoved(alone)));
        known.add(traces[index], alignment.offset_ns);
        alignments[index] = alignment;
        waiting.retain(|&other| other != index);
    }
    alignments
}

/// Times on the common clock, by series and its length. Where two traces' lengths differ, as
/// when one is cut short, nothing says which moment is which.
#[derive(Default)]
struct Known<'a>(HashMap<(&'a Series, usize), Vec<i128>>);

impl<'a> Known<'a> {
    fn add(&mut self, trace: &'a Landmarks, offset_ns: i128) {
        for (series, times) in trace {
            let moved = || times.iter().map(|time| time + offset_ns).collect();
            self.0.entry((series, times.len())).or_insert_with(moved);
        }
    }

    fn align(&self, trace: &'a Landmarks, basis: Basis) -> Option<Alignment> {
        let own = trace.iter().filter(|(series, _)| series.basis == basis);
        let shared = own.filter_map(|(series, own)| Some((self.0.get(&(series, own.len()))?, own)));
        let gaps = shared.flat_map(|(known, own)| known.iter().zip(own).map(|(a, b)| a - b));
        Alignment::of_gaps(basis, gaps.collect())
    }
}

#[cfg(test)]
mod tests {
    use super::Basis::*;
    use super::*;

    fn trace(series: &[(Basis, &str, &[i128])]) -> Landmarks {
        let entry = |&(basis, name, times): &(Basis, &str, &[i128])| {
            (Series { basis, step: Some(1), name: name.into(), group: Vec::new() }, times.to_vec())
        };
        series.iter().map(entry).collect()
    }

    fn offsets(traces: &[Landmarks]) -> Vec<(i128, Basis)> {
        align(&Vec::from_iter(traces)).iter().map(|it| (it.offset_ns, it.basis)).collect()
    }

    #[test]
    fn strays_on_one_side_do_not_pull_the_offset() {
        let found = Alignment::of_gaps(Kernels, vec![900, 8, 10, 11, 9, 700, 13, 500, 300]);
        assert_eq!(
            found,
            Some(Alignment { offset_ns: 10, basis: Kernels, matches: 9, spread_ns: 3 })
        );
        assert_eq!(Alignment::of_gaps(Kernels, Vec::new()), None);
    }

    #[test]
    fn a_clock_is_set_through_another_before_it_is_set_by_steps() {
        let traces = [
            trace(&[(Kernels, "a", &[10]), (Steps, "", &[50])]),
            trace(&[(Kernels, "b", &[1020]), (Steps, "", &[0])]),
            trace(&[(Kernels, "a", &[110]), (Kernels, "b", &[120])]),
        ];
        assert_eq!(offsets(&traces), [(0, Reference), (-1000, Kernels), (-100, Kernels)]);
    }

    #[test]
    fn series_of_unequal_lengths_are_not_matched() {
        let traces = [
            trace(&[(Collectives, "a", &[10, 20]), (Steps, "", &[50])]),
            trace(&[(Collectives, "a", &[20]), (Steps, "", &[53])]),
            trace(&[]),
        ];
        assert_eq!(offsets(&traces), [(0, Reference), (-3, Steps), (0, Nothing)]);
    }
}
