//! A host's history, which one of its ranks gives to a host that does not share its directory.

use std::time::Duration;

use dyn_prof_monitor::history::Excerpt;
use dyn_prof_protocol::query::HostHistory;
use parking_lot::Mutex;

use crate::context::RankContext;

const CALL_TIMEOUT: Duration = Duration::from_secs(1);
/// For all hosts together, since the store and the asking rank may hold them all at once.
const TOTAL_BYTES: usize = 32 << 20;
/// For one host. As text, the most is well within what an entry of the store may have.
const HOST_BYTES: (usize, usize) = (32 << 10, 2 << 20);

pub fn answer(context: &RankContext, is_trusted: bool) -> Result<HostHistory, String> {
    /// Many askers take no more of the job's memory than one.
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock();
    let segment = context.segment();
    let world_size = context.placement().world_size.unwrap_or(1) as usize;
    let hosts = world_size.div_ceil(segment.ranks().len().max(1)).max(1);
    let max_bytes = (TOTAL_BYTES / hosts).clamp(HOST_BYTES.0, HOST_BYTES.1);

    segment.call_for_history(CALL_TIMEOUT);
    let mut excerpt = Excerpt::new(max_bytes, is_trusted);
    let faults = excerpt.read(&context.control, segment);
    let history = excerpt.finish().ok_or("it is too large for the job's store")?;
    Ok(HostHistory { history, faults })
}
