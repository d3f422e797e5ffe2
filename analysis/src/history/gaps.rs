//! What a job's history lacks.

use super::Identity;
use crate::words;

/// A history may claim any size.
pub(super) const MAX_RANKS: usize = 1 << 17;
const NOT_FOUND: &str =
    "no history was found; if their hosts have directories of their own, give copies of those too";

/// The ranks that a job should have, by the size that its history gives.
pub fn ranks_of(world_size: usize) -> impl Iterator<Item = u32> {
    0..world_size.min(MAX_RANKS) as u32
}

/// The ranks that are `absent`, and what the `recorded` ones could not see, in a line for each reason.
pub fn unseen<'a>(
    absent: impl IntoIterator<Item = u32>,
    recorded: impl IntoIterator<Item = &'a Identity>,
) -> Vec<String> {
    let said = recorded.into_iter().flat_map(|it| it.unseen.iter().map(|text| (it.rank, &**text)));
    words::by_ranks(absent.into_iter().map(|rank| (rank, NOT_FOUND)).chain(said))
}
