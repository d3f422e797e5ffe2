//! Whether a name that is unknown may be a slip for one that is known.

/// Whether `typed` is `known` with a few letters wrong, or with words added or left out.
pub fn is_near(typed: &str, known: &str) -> bool {
    /// Fewer letters are found in other words by chance.
    const SHORTEST_PART: usize = 4;
    let (short, long) = if typed.len() < known.len() { (typed, known) } else { (known, typed) };
    let is_part = short.len() >= SHORTEST_PART
        && short.len() * 3 >= long.len()
        && long.contains(short.strip_suffix('s').unwrap_or(short));
    is_part || strsim::osa_distance(typed, known) * 3 <= long.chars().count()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slip_is_near_and_another_word_is_not() {
        for (typed, known) in
            [("acitve", "active"), ("ranks", "ranklist"), ("warmupsteps", "warmup")]
        {
            assert!(is_near(typed, known), "{typed}");
        }
        for (typed, known) in
            [("author", "active"), ("lr", "limits"), ("", "task"), ("seed", "steps")]
        {
            assert!(!is_near(typed, known), "{typed}");
        }
    }
}
