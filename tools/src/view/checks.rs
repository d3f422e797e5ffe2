//! What an operator check found, as text.

use dyn_prof_protocol::receipt::Receipt;

use super::Column::Right;
use super::Page;
use super::stacks::jobs_own_frames;

/// Adds each rank's counts, and the first mismatch of each operator.
pub fn describe(page: &mut Page, receipts: &[Receipt]) {
    let checks = || receipts.iter().filter_map(|it| Some((it.rank, it.checks.as_ref()?)));
    let rows = checks().map(|(rank, it)| {
        [rank.into(), it.checked, it.mismatch_count, it.skipped, it.dropped]
            .map(|it: u64| it.to_string())
    });
    page.paragraph();
    page.table(
        ["RANK", "CHECKED", "MISMATCHES", "SKIPPED", "DROPPED"].map(Right),
        &rows.collect::<Vec<_>>(),
    );

    let mut shown = Vec::new();
    for (rank, mismatch) in
        checks().flat_map(|(rank, it)| it.mismatches.iter().map(move |it| (rank, it)))
    {
        if shown.contains(&&mismatch.op) {
            continue;
        }
        shown.push(&mismatch.op);
        let module = mismatch.module.iter().filter(|it| !it.is_empty());
        let module: String = module.map(|path| format!(" of {path}")).collect();
        page.paragraph();
        page.line(format!(
            "{} in the {} pass{module}, step {}, rank {rank}: {}",
            mismatch.op, mismatch.direction, mismatch.step, mismatch.error
        ));
        jobs_own_frames(page, &mismatch.stack);
        if let Some(file) = &mismatch.file {
            page.line(format!("    dyn-prof replay {}", file.display()));
        }
    }
}
