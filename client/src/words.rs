//! Phrases for ranks, sizes and requests, as errors and the command's text use them.

pub use dyn_prof_analysis::words::{by_ranks, bytes, millis, ranks, si, some_ranks, span, steps};
use dyn_prof_protocol::request::{MAX_STEP, Request, Start};
use dyn_prof_protocol::text::counted;

use crate::delivery::Absent;

/// Who is waited for, and what the first of them is doing.
pub fn waiting(pending: &[Absent]) -> String {
    let all = ranks(pending.iter().map(|absent| absent.rank));
    match pending {
        [] => "waiting for no rank".into(),
        [only] => format!("waiting for {all} ({})", only.reason),
        [first, ..] => format!("waiting for {all} (rank {}: {})", first.rank, first.reason),
    }
}

/// What `request` asks for, in a clause.
pub fn request(request: &Request) -> String {
    let start = match request.start_step {
        Start::Off => return "it asks for nothing, as start_step is 0".into(),
        Start::Soon => "as soon as possible".into(),
        Start::First => "from the job's first step".into(),
        Start::At(step) => format!("from step {step}"),
    };
    let length = match request.duration_ms {
        Some(ms) => millis(ms as f64),
        None if request.active == MAX_STEP => match request.last_step() {
            Some(last) => format!("the named steps up to {last}"),
            None => "all steps until `dyn-prof cancel` or a limit".into(),
        },
        None => counted(request.active as usize, "step"),
    };
    let warmup = match request.warmup {
        0 => String::new(),
        steps => format!("{}, then ", counted(steps as usize, "warm-up step")),
    };
    let who = request.ranks().map_or("all ranks".into(), |listed| ranks(listed.iter().copied()));
    format!("{warmup}{length} on {who}, {start}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_are_listed_in_runs() {
        assert_eq!(ranks([3, 3]), "rank 3");
        assert_eq!(ranks([8, 2, 0, 1, u32::MAX]), "ranks 0-2,8,4294967295");
    }

    #[test]
    fn ranks_that_say_the_same_share_a_line() {
        let lines = by_ranks([(0, "slow"), (1, "full"), (2, "slow")]);
        assert_eq!(lines, ["ranks 0,2: slow", "rank 1: full"]);
    }

    #[test]
    fn a_request_reads_as_a_clause() {
        let word = |text: &str| {
            request(&dyn_prof_protocol::request::parse(text.as_bytes()).unwrap().request)
        };
        assert_eq!(
            word(r#"{"start_step": 20, "warmup": 1, "active": 3}"#),
            "1 warm-up step, then 3 steps on all ranks, from step 20"
        );
        assert_eq!(
            word(r#"{"start_step": -1, "duration_ms": 2500, "is_rank": true, "rank_list": [1]}"#),
            "2.5 s on rank 1, as soon as possible"
        );
    }
}
