//! Figures of a list of numbers.

/// The middle value, or the mean of the two there.
pub(crate) fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    Some(values.get(values.len() / 2)?.midpoint(values[(values.len() - 1) / 2]))
}

/// The middle value, or the lower of the two there.
pub(crate) fn lower_median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut values = Vec::from_iter(values);
    let last = values.len().checked_sub(1)?;
    Some(*values.select_nth_unstable_by(last / 2, f64::total_cmp).1)
}
