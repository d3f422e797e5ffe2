//! Which dump of one side is compared with which of the other.

use std::collections::BTreeSet;
use std::path::Path;

use super::Error;
use super::find::{Place, Side, extent};

/// A dump and its counterpart, either of which may be missing.
pub struct Pair<'a> {
    /// The place on side A, unless only B knows it.
    pub place: Place,
    pub files: [Option<&'a Path>; 2],
}

/// The pairs in order of step and rank. `warnings` hears of those whose numbers differ.
pub fn pairs<'a>(sides: [&'a Side; 2], warnings: &mut Vec<String>) -> Result<Vec<Pair<'a>>, Error> {
    let steps = axis(sides.map(|side| (numbers(side, |it| it.step), side.names_step)));
    let ranks = axis(sides.map(|side| (numbers(side, |it| it.rank), side.names_rank)));
    let [a, b] = sides
        .map(|side| format!("{} ({})", side.path.display(), extent(side.dumps.keys().copied())));
    let Some((steps, ranks)) = steps.zip(ranks) else { return Err(Error::Unpaired { a, b }) };
    if is_shifted(&steps) || is_shifted(&ranks) {
        warnings.push(format!("{a} is paired in order with {b}; the numbers shown are A's"));
    }
    let pair = |steps: &[Option<u64>; 2], ranks: &[Option<u32>; 2]| {
        let file = |at: usize| sides[at].dumps.get(&Place { step: steps[at], rank: ranks[at] });
        let place = Place { step: steps[0].or(steps[1]), rank: ranks[0].or(ranks[1]) };
        Pair { place, files: [0, 1].map(|at| file(at).map(AsRef::as_ref)) }
    };
    let pairs = steps.iter().flat_map(|steps| ranks.iter().map(|ranks| pair(steps, ranks)));
    Ok(pairs.filter(|pair| pair.files != [None, None]).collect())
}

fn numbers<T: Ord>(side: &Side, number: impl Fn(&Place) -> T) -> BTreeSet<T> {
    side.dumps.keys().map(number).collect()
}

/// Matches the steps, or the ranks, of two sides, given whether each one's path picks them.
fn axis<T: Ord + Copy>(sides: [(BTreeSet<T>, bool); 2]) -> Option<Vec<[T; 2]>> {
    let [(a, a_picks), (b, b_picks)] = sides;
    if a.is_disjoint(&b) {
        return (a.len() == b.len()).then(|| a.into_iter().zip(b).map(Into::into).collect());
    }
    let compared = if a_picks || b_picks { &a & &b } else { &a | &b };
    Some(compared.into_iter().map(|number| [number; 2]).collect())
}

fn is_shifted<T: Eq>(matches: &[[Option<T>; 2]]) -> bool {
    matches.iter().any(|numbers| matches!(numbers, [Some(a), Some(b)] if a != b))
}
