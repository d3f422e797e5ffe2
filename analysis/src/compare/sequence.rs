//! Two sequences in which most things have a counterpart, in the same order.

/// How far ahead a counterpart is looked for. The work for each element grows with it.
const WINDOW: usize = 2048;

/// The pairs of indices with the greatest sum of `score`s, in order. A score of 0 is no pair.
///
/// `is_sure` spares the search for a pair that nothing could better.
pub fn pairs<T>(
    [a, b]: [&[T]; 2],
    score: impl Fn(&T, &T) -> u32,
    is_sure: impl Fn(&T, &T) -> bool,
) -> Vec<[usize; 2]> {
    let mut pairs = Vec::new();
    let (mut i, mut j) = (0, 0);
    while i < a.len() && j < b.len() {
        if is_sure(&a[i], &b[j]) {
            pairs.push([i, j]);
            (i, j) = (i + 1, j + 1);
            continue;
        }
        let [x, y] = [&a[i..], &b[j..]].map(|rest| &rest[..rest.len().min(WINDOW)]);
        let moves = best_moves(x, y, &score);
        let (mut down, mut across) = (0, 0);
        // The far half of a window is matched with too little of what follows it in view.
        while down < x.len().min(WINDOW / 2) && across < y.len().min(WINDOW / 2) {
            let next = moves[down * y.len() + across];
            if next == Move::Pair {
                pairs.push([i + down, j + across]);
            }
            down += usize::from(next != Move::SkipB);
            across += usize::from(next != Move::SkipA);
        }
        (i, j) = (i + down, j + across);
    }
    pairs
}

#[derive(Clone, Copy, PartialEq)]
enum Move {
    Pair,
    SkipA,
    SkipB,
}

/// For each place in `a` and each in `b`, how the best alignment of what follows them begins.
fn best_moves<T>(a: &[T], b: &[T], score: impl Fn(&T, &T) -> u32) -> Vec<Move> {
    let mut moves = vec![Move::Pair; a.len() * b.len()];
    let mut best = vec![0; b.len() + 1];
    for (x, row) in a.iter().zip(moves.chunks_mut(b.len())).rev() {
        let mut diagonal = 0;
        for (j, y) in b.iter().enumerate().rev() {
            let (gain, without_x, without_y) = (score(x, y), best[j], best[j + 1]);
            (best[j], row[j]) = match gain + diagonal {
                both if gain > 0 && both >= without_x.max(without_y) => (both, Move::Pair),
                _ if without_x >= without_y => (without_x, Move::SkipA),
                _ => (without_y, Move::SkipB),
            };
            diagonal = without_x;
        }
    }
    moves
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn insertions_are_found_in_sequences_of_many_windows() {
        let a: Vec<usize> = (0..3 * WINDOW).filter(|it| it % 7 != 0).collect();
        let b: Vec<usize> = (0..3 * WINDOW).filter(|it| !(2000..3500).contains(it)).collect();
        let found = pairs([&a, &b], |x, y| u32::from(x == y), |_, _| false);
        let common: Vec<_> = b.iter().filter(|it| *it % 7 != 0).map(|&it| [it; 2]).collect();
        assert_eq!(found.iter().map(|&[i, j]| [a[i], b[j]]).collect::<Vec<_>>(), common);
    }
}
