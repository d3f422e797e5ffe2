//! A job's history for people and for other programs.

mod call_tree;
mod chart;
mod explanation;
mod flamegraph;
mod rows;
mod speedscope;

use std::collections::BTreeSet;

use dyn_prof_analysis::excerpt::Track;
use dyn_prof_analysis::history::State;
use dyn_prof_analysis::words::{self, number};
use dyn_prof_protocol::text::{counted, shortened};

pub use self::call_tree::{CallBox, call_boxes};
pub use self::chart::charts;
pub use self::explanation::{explanation, finding, part_name};
pub use self::flamegraph::flamegraph;
pub use self::rows::{csv, json};
pub use self::speedscope::speedscope;
use super::Page;

/// How much of a list the text shows. JSON has all.
const MAX_LINES: usize = 8;
/// A list of thousands of ranks is cut to this.
const MAX_RANKS_BYTES: usize = 60;

/// Adds what the history does not hold.
pub fn unseen(page: &mut Page, unseen: &[String]) {
    for text in unseen.iter().take(MAX_LINES) {
        page.line(match text.split_once(": ").filter(|(who, _)| who.starts_with("ranks ")) {
            Some((who, what)) => format!("unseen: {}: {what}", shortened(who, MAX_RANKS_BYTES)),
            None => format!("unseen: {text}"),
        });
    }
    if unseen.len() > MAX_LINES {
        page.line(format!("unseen: {} more, which --json has", unseen.len() - MAX_LINES));
    }
}

/// "8 ranks, steps 0-52,118", or "rank 3, step 7".
pub fn scope(tracks: &[Track]) -> String {
    let ranks = BTreeSet::from_iter(tracks.iter().map(Track::rank));
    let who = if ranks.len() == 1 { words::ranks(ranks) } else { counted(ranks.len(), "rank") };
    format!("{who}, {}", steps(Track::steps_of_all(tracks).map(|it| (it.start, it.end - 1))))
}

/// "steps 0-52,118", from the first and the last.
fn steps(ends: Option<(u64, u64)>) -> String {
    match ends {
        None => "no whole step".to_owned(),
        Some((first, last)) if first == last => format!("step {}", number(first)),
        Some((first, last)) => format!("steps {}-{}", number(first), number(last)),
    }
}

/// What stands for a sample's state, below its innermost call.
fn state_label(state: State) -> &'static str {
    match state {
        State::Running => "[running]",
        State::Native => "[running: native code]",
        State::Collecting => "[running: garbage collector]",
        State::BusyWait => "[running: polls a collective]",
        State::SleepWait => "[blocked: polls a collective]",
        State::Handle => "[blocked: waits for a collective]",
        State::Callback => "[blocked: waits for its own callback]",
        State::HandleOrCallback => "[blocked: waits for a collective or its own callback]",
        State::Held => "[blocked: dyn_prof]",
        State::Gil => "[blocked: GIL]",
        State::Lock => "[blocked: lock]",
        State::Sleep => "[blocked: sleep]",
        State::File => "[blocked: file or pipe]",
        State::Network => "[blocked: network]",
        State::Poll => "[blocked: poll]",
        State::Child => "[blocked: child process]",
        State::Paging => "[blocked: paging]",
        State::Blocked => "[blocked]",
        State::Unknown => "[unknown]",
    }
}
