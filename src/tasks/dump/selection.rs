//! Which entries of a step are recorded, and how much of each. Pure.

use dyn_prof_protocol::pattern::Pattern;
use dyn_prof_protocol::request::{DataMode, DumpOptions};

/// What is kept of one entry.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Choice {
    /// Whether what goes in is recorded.
    pub inputs: bool,
    /// Whether what comes out is recorded.
    pub outputs: bool,
    /// Whether its tensors are saved.
    pub values: bool,
    ends_scope: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
enum Scope {
    #[default]
    Ahead,
    /// With the number of open entries that match its end, of which the outermost ends it.
    Within(usize),
    Behind,
}

#[derive(Default)]
pub struct Selection {
    options: DumpOptions,
    scope: Scope,
    /// The patterns that nothing has matched, with their keys.
    unmatched: Vec<(&'static str, Pattern)>,
}

impl Selection {
    pub fn new(options: &DumpOptions) -> Self {
        let keys = [
            ("scope", &options.scope),
            ("list", &options.list),
            ("tensor_list", &options.tensor_list),
        ];
        let unmatched = keys
            .into_iter()
            .flat_map(|(key, patterns)| patterns.iter().map(move |it| (key, it.clone())));
        Self { options: options.clone(), scope: Scope::Ahead, unmatched: unmatched.collect() }
    }

    pub fn begin_step(&mut self) {
        self.scope = Scope::Ahead;
    }

    /// Takes an entry whose call begins.
    pub fn open(&mut self, name: &str, is_backward: bool) -> Choice {
        self.unmatched.retain(|(_, pattern)| !pattern.matches(name));
        let is_allowed = self.allows([DataMode::Forward, DataMode::Backward], is_backward.into());
        let ends_scope = is_allowed && self.follow_scope(name);
        let DumpOptions { scope, list, tensors, tensor_list, .. } = &self.options;
        let is_in = |patterns: &[Pattern]| patterns.iter().any(|pattern| pattern.matches(name));
        let is_chosen = (scope.is_empty() || matches!(self.scope, Scope::Within(_)))
            && (list.is_empty() || is_in(list))
            && is_allowed;
        let side = |side| is_chosen && self.allows([DataMode::Input, DataMode::Output], side);
        Choice {
            inputs: side(0),
            outputs: side(1),
            values: *tensors || is_in(tensor_list),
            ends_scope,
        }
    }

    /// Takes the end of the call that got `choice`.
    pub fn close(&mut self, choice: Choice) {
        if let (true, Scope::Within(open)) = (choice.ends_scope, self.scope) {
            self.scope = if open > 1 { Scope::Within(open - 1) } else { Scope::Behind };
        }
    }

    /// A warning for each pattern that was of no use.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        self.unmatched.iter().map(|(key, pattern)| {
            format!(
                "dump.{key}: {:?} matched no entry; dump one step without it to see the names",
                pattern.as_str()
            )
        })
    }

    /// Says whether `name` is an end of the scope that is still to be reached.
    fn follow_scope(&mut self, name: &str) -> bool {
        let scope = &self.options.scope;
        let Some((first, last)) = scope.first().zip(scope.last()) else { return false };
        if self.scope == Scope::Ahead && first.matches(name) {
            self.scope = Scope::Within(0);
        }
        match &mut self.scope {
            Scope::Within(open) if last.matches(name) => *open += 1,
            _ => return false,
        }
        true
    }

    /// Whether `data_mode` has `pair[index]`. To name neither of a pair is to ask for both.
    fn allows(&self, pair: [DataMode; 2], index: usize) -> bool {
        let has = |mode| self.options.data_mode.contains(&mode);
        has(DataMode::All) || has(pair[index]) || !has(pair[1 - index])
    }
}

#[cfg(test)]
mod tests {
    use dyn_prof_protocol::request;

    use super::*;

    /// The chosen ones among `calls`, in which `)` ends the latest.
    fn chosen(section: &str, calls: &str) -> (Vec<String>, usize) {
        let request =
            request::parse(format!(r#"{{"dump": {section}}}"#).as_bytes()).unwrap().request;
        let mut selection = Selection::new(&request.dump);
        let (mut open, mut chosen) = (Vec::new(), Vec::new());
        for name in calls.split(' ') {
            if name == ")" {
                selection.close(open.pop().unwrap());
                continue;
            }
            let choice = selection.open(name, name.ends_with("backward"));
            let sides = [(choice.inputs, ">"), (choice.outputs, "<")];
            let sides: String = sides.iter().filter(|it| it.0).map(|it| it.1).collect();
            chosen.extend((!sides.is_empty()).then(|| name.to_owned() + &sides.replace("><", "")));
            open.push(choice);
        }
        (chosen, selection.warnings().count())
    }

    #[test]
    fn a_scope_runs_from_the_start_of_one_entry_to_the_end_of_another_and_once() {
        let calls = "a ) b b.x ) ) c c.x ) c.y ) ) d ) b.backward )";
        assert_eq!(chosen(r#"{"scope": ["b.x", "c"]}"#, calls).0, ["b.x", "c", "c.x", "c.y"]);
        assert_eq!(chosen(r#"{"scope": ["b"]}"#, calls).0, ["b", "b.x"]);
    }

    #[test]
    fn filters_narrow_one_another() {
        let calls = "a ) b ) b.backward ) a.backward )";
        let section = r#"{"list": ["b", "z"], "data_mode": ["backward", "output"]}"#;
        assert_eq!(chosen(section, calls), (vec!["b.backward<".to_owned()], 1));
        assert_eq!(
            chosen(r#"{"data_mode": ["input"], "list": "a"}"#, calls).0,
            ["a>", "a.backward>"]
        );
    }
}
