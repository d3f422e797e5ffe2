//! Which calls are checked. Pure.

use std::collections::HashMap;

use dyn_prof_protocol::pattern::Pattern;
use dyn_prof_protocol::request::CrosscheckOptions;

#[derive(Default)]
pub struct Selection {
    /// For each operator, why it is left out or else how many calls it has had.
    operators: HashMap<String, Result<u64, &'static str>>,
}

impl Selection {
    /// Takes a call of `op`, and says why it is not checked, if it is not.
    pub fn refusal(&mut self, options: &CrosscheckOptions, op: &str) -> Option<&'static str> {
        let calls = self.operators.entry(op.to_owned()).or_insert_with(|| {
            match (options.allow.is_empty() || is_in(&options.allow, op), is_in(&options.deny, op))
            {
                (true, false) => Ok(0),
                (_, true) => Err("it is in deny"),
                (false, _) => Err("it is not in allow"),
            }
        });
        let calls = match calls {
            Ok(calls) => calls,
            Err(why) => return Some(why),
        };
        // Steps of the golden ratio spread evenly, and keep in step with no model's layers.
        let phase = (*calls as f64 * 0.618_033_988_749_895).fract();
        *calls += 1;
        (phase >= options.sample).then_some("it was not sampled")
    }

    /// A warning for each pattern that was of no use.
    pub fn warnings(&self, options: &CrosscheckOptions) -> Vec<String> {
        let patterns = options.allow.iter().chain(&options.dump_list);
        let unmatched = patterns.filter(|it| !self.operators.keys().any(|op| it.matches(op)));
        unmatched
            .map(|it| {
                format!("{:?} matched no operator; the summary file has the names", it.as_str())
            })
            .collect()
    }
}

pub fn is_in(patterns: &[Pattern], op: &str) -> bool {
    patterns.iter().any(|pattern| pattern.matches(op))
}

#[cfg(test)]
mod tests {
    use dyn_prof_protocol::request;

    use super::*;

    #[test]
    fn lists_choose_operators_and_a_sample_takes_the_first_call_and_its_share() {
        let text =
            br#"{"crosscheck": {"allow": ["aten::*mm", "typo"], "deny": "bmm", "sample": 0.1}}"#;
        let (options, mut selection) =
            (request::parse(text).unwrap().request.crosscheck, Selection::default());
        let mut checked =
            |op, calls| (0..calls).filter(|_| selection.refusal(&options, op).is_none()).count();
        assert_eq!(
            [
                checked("aten.addmm.default", 1),
                checked("aten.bmm.default", 9),
                checked("aten.add.Tensor", 9)
            ],
            [1, 0, 0]
        );
        assert!((98..=102).contains(&checked("aten.mm.default", 1000)));
        assert_eq!(selection.warnings(&options).len(), 1);
    }
}
