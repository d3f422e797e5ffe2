//! Where a series of step times changes its level. It knows nothing of ranks or causes.

use std::ops::Range;

/// A change must explain this many times the noise's variance, for each doubling of the length.
const PENALTY: f64 = 2.5;
/// As a share of a time.
const MIN_NOISE: f64 = 0.015;
/// A level that is shorter is a passage between two others, or an outlier.
const MIN_POINTS: usize = 3;
/// Levels that are closer than this are one.
const SAME: f64 = 1.03;
const MIN_RISE: f64 = 1.1;

/// Some points of the series with one mean.
#[derive(Debug, Clone)]
struct Level {
    points: Range<usize>,
    mean: f64,
}

/// A rise of the series, in its indices.
#[derive(Debug, Clone, PartialEq)]
pub struct Rise {
    /// The points at the old level, and those at the new one.
    pub before: Range<usize>,
    pub after: Range<usize>,
    /// From the first point that is raised until the series has fallen back.
    pub raised: Range<usize>,
    pub is_gradual: bool,
}

pub fn mean(series: &[f64]) -> f64 {
    series.iter().sum::<f64>() / series.len().max(1) as f64
}

/// The rises of `series`, whose values are above 0.
pub fn rises(series: &[f64]) -> Vec<Rise> {
    let logs = Vec::from_iter(series.iter().map(|it| it.ln()));
    let levels = levels(series, &logs);
    let (mut rises, mut start) = (Vec::new(), 0);
    while start + 1 < levels.len() {
        // It climbs for as long as no level falls clearly below the highest so far.
        let mut peak = start;
        for next in start + 1..levels.len() {
            match levels[next].mean / levels[peak].mean {
                1.0.. => peak = next,
                ratio if ratio > 0.93 && peak > start => {}
                _ => break,
            }
        }
        let climb = &levels[start..=peak];
        let gain = |pair: &[Level]| (pair[1].mean / pair[0].mean).ln();
        let abrupt: f64 = climb.windows(2).filter(|it| is_abrupt(it, &logs)).map(gain).sum();
        let is_gradual = abrupt < (levels[peak].mean / levels[start].mean).ln() / 2.0;
        let pairs = match is_gradual {
            true => vec![(start, peak)],
            false => Vec::from_iter((start..peak).map(|it| (it, it + 1))),
        };
        rises.extend(
            pairs.into_iter().filter_map(|(from, to)| rise(series, &levels, from, to, is_gradual)),
        );
        start = peak.max(start + 1);
    }
    rises
}

fn rise(
    series: &[f64],
    levels: &[Level],
    from: usize,
    to: usize,
    is_gradual: bool,
) -> Option<Rise> {
    let (low, high) = (&levels[from], &levels[to]);
    // The end of a short fast spell is no slowdown.
    let spell = low.points.len();
    let earlier = &series[low.points.start.saturating_sub(4 * spell)..low.points.start];
    let is_spell = earlier.len() > 2 * spell && high.mean < MIN_RISE * mean(earlier);
    if high.mean < MIN_RISE * low.mean || is_spell {
        return None;
    }
    let fallen = (to..levels.len()).find(|&it| levels[it].mean < (low.mean * high.mean).sqrt());
    let end = fallen.map_or(series.len(), |it| levels[it - 1].points.end);
    let (before, start) = match is_gradual {
        true => {
            let start =
                low.points.start + foot_of_slope(&series[low.points.start..high.points.end]);
            (low.points.start..start.max(low.points.start + MIN_POINTS), start)
        }
        false => (low.points.clone(), low.points.end),
    };
    Some(Rise { before, after: high.points.clone(), raised: start..end, is_gradual })
}

/// The best cut into constant pieces, by dynamic programming.
fn levels(series: &[f64], logs: &[f64]) -> Vec<Level> {
    let steps = Vec::from_iter(logs.windows(2).map(|it| (it[1] - it[0]).powi(2) / 2.0));
    let penalty = PENALTY * mean(&steps).max(MIN_NOISE.powi(2)) * (logs.len() as f64 + 2.0).log2();
    let mut sums = vec![0.0];
    logs.iter().for_each(|it| sums.push(sums[sums.len() - 1] + it));
    // For each length, the cost of its best cut and where that cut's last piece starts.
    let mut best = vec![(0.0, 0)];
    for end in 1..=logs.len() {
        let cost = |start: usize| {
            best[start].0 + penalty - (sums[end] - sums[start]).powi(2) / (end - start) as f64
        };
        best.extend(
            (0..end)
                .map(|start| (cost(start), start))
                .min_by(|a: &(f64, _), b| a.0.total_cmp(&b.0)),
        );
    }
    let ends = std::iter::successors(Some(logs.len()), |&end| Some(best[end].1))
        .take_while(|&end| end > 0);
    let pieces = ends.map(|end| best[end].1..end).filter(|it| it.len() >= MIN_POINTS);
    let mut levels =
        Vec::from_iter(pieces.map(|points| Level { mean: mean(&series[points.clone()]), points }));
    levels.reverse();
    levels.dedup_by(|next, kept| {
        let is_same = (next.mean / kept.mean).ln().abs() < SAME.ln();
        kept.points.end = if is_same { next.points.end } else { kept.points.end };
        is_same
    });
    levels
}

/// Whether a step fits the points around the change better than a straight line does.
fn is_abrupt(pair: &[Level], logs: &[f64]) -> bool {
    let (low, high) = (&pair[0].points, &pair[1].points);
    let side = low.len().min(high.len());
    let indices = || (low.end - side..low.end).chain(high.start..high.start + side);
    let fit = |x: &dyn Fn(usize) -> f64| explained(indices().map(|it| (x(it), logs[it])));
    fit(&|it| f64::from(it >= high.start)) > fit(&|it| it as f64)
}

/// Where a line that is flat and then rises fits best.
fn foot_of_slope(series: &[f64]) -> usize {
    let fit = |foot: usize| {
        explained(series.iter().enumerate().map(|(x, &y)| (x.saturating_sub(foot) as f64, y)))
    };
    let fits = (0..series.len().saturating_sub(MIN_POINTS)).map(|foot| (fit(foot), foot));
    fits.max_by(|a, b| a.0.total_cmp(&b.0)).map_or(0, |it| it.1)
}

/// The part of the sum of squares of y that a line in x explains.
fn explained(points: impl Iterator<Item = (f64, f64)>) -> f64 {
    let [n, x, y, xx, xy] = points.fold([0.0; 5], |[n, sx, sy, sxx, sxy], (x, y)| {
        [n + 1.0, sx + x, sy + y, sxx + x * x, sxy + x * y]
    });
    (xy - x * y / n).powi(2) / (xx - x * x / n).max(f64::MIN_POSITIVE)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `shape` over 200 points, with a fixed noise of up to 4%.
    fn found(shape: impl Fn(f64) -> f64) -> Vec<(Range<usize>, bool)> {
        let noise = |x: usize| 1.0 + ((x * x * 7919 + x * 31) % 101) as f64 / 1250.0 - 0.04;
        let series = Vec::from_iter((0..200).map(|x| shape(x as f64) * noise(x)));
        rises(&series).into_iter().map(|it| (it.raised, it.is_gradual)).collect()
    }

    #[test]
    fn a_step_up_is_found_where_it_begins_and_ends() {
        assert_eq!(found(|x| if x >= 120.0 { 118.0 } else { 100.0 }), [(120..200, false)]);
        assert_eq!(
            found(|x| if (50.0..60.0).contains(&x) { 300.0 } else { 100.0 }),
            [(50..60, false)]
        );
        let twice = |x: f64| 100.0 + 50.0 * (x / 70.0).floor();
        assert_eq!(found(twice), [(70..200, false), (140..200, false)]);
    }

    #[test]
    fn a_drift_is_one_rise_from_its_foot() {
        let [(raised, true)] = &found(|x| 100.0 + (x - 80.0).max(0.0))[..] else { panic!() };
        assert!((75..=85).contains(&raised.start) && raised.end == 200, "{raised:?}");
    }

    #[test]
    fn noise_a_fall_an_outlier_and_the_end_of_a_fast_spell_are_none() {
        assert_eq!(found(|_| 100.0), []);
        assert_eq!(found(|x| if x < 40.0 { 200.0 } else { 100.0 }), []);
        assert_eq!(found(|x| if x == 90.0 { 900.0 } else { 100.0 }), []);
        assert_eq!(found(|x| if (90.0..96.0).contains(&x) { 60.0 } else { 100.0 }), []);
    }
}
