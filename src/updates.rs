//! Which optimizer calls end a step, in a script that does not say. Pure.
//!
//! A step is over once every optimizer that takes part has updated. Which ones do is a guess at
//! first: all that were made. An optimizer that comes round again corrects it.

use std::collections::HashSet;

/// Any number that tells one optimizer from the others.
type Optimizer = usize;

/// Follows a process's optimizers.
#[derive(Debug, Default)]
pub struct Updates {
    expected: HashSet<Optimizer>,
    /// Those that have updated in this step, by themselves or inside another.
    updated: HashSet<Optimizer>,
    /// Whether any has updated since the last one was made.
    is_training: bool,
}

impl Updates {
    /// An optimizer was made. If training has begun, a new phase of it is beginning.
    pub fn add(&mut self, optimizer: Optimizer) {
        if std::mem::take(&mut self.is_training) {
            self.expected.clear();
        }
        self.updated.remove(&optimizer);
        self.expected.insert(optimizer);
    }

    /// An update begins, inside another if `is_nested`. Says whether a step ended before it.
    pub fn begin(&mut self, optimizer: Optimizer, is_nested: bool) -> bool {
        self.is_training = true;
        let came_round = !is_nested && self.updated.contains(&optimizer);
        if came_round {
            self.expected = std::mem::take(&mut self.updated);
        }
        self.updated.insert(optimizer);
        came_round
    }

    /// The outermost update is over. Says whether a step ends with it.
    pub fn end(&mut self) -> bool {
        let is_complete = self.expected.is_subset(&self.updated);
        if is_complete {
            self.updated.clear();
        }
        is_complete
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Plays `script`, where `A` makes an optimizer, `a` updates it, and `(ab)` has `a` update `b`.
    /// Returns the script with a `|` wherever a step ended.
    fn play(script: &str) -> String {
        let (mut updates, mut played) = (Updates::default(), String::new());
        let mut depth = None;
        for c in script.chars() {
            let optimizer = c.to_ascii_lowercase() as usize;
            match c {
                'A'..='Z' => updates.add(optimizer),
                '(' => depth = Some(0),
                ')' => depth = None,
                _ if updates.begin(optimizer, depth.is_some_and(|it| it > 0)) => played.push('|'),
                _ => {}
            }
            played.push(c);
            depth = depth.map(|it| it + usize::from(c != '('));
            if depth.is_none() && !c.is_ascii_uppercase() && updates.end() {
                played.push('|');
            }
        }
        played
    }

    #[test]
    fn a_step_is_one_update_of_the_model() {
        for (case, expected) in [
            ("one optimizer", "Aa|a|a|"),
            ("two in one loop", "ABab|ab|"),
            ("in another order than they were made", "ABba|ba|"),
            ("one inside another", "AB(ab)|(ab)|"),
            ("a subclass that calls its parent", "A(aa)|(aa)|"),
            ("one that is never used", "ABa|a|a|"),
            ("one that updates now and then", "ABa|a|a|ba|a|"),
            ("a second phase", "Aa|a|Bb|b|"),
            ("a second phase that was made early", "ABa|a|b|b|b|"),
            ("a new one each time", "Aa|Bb|Aa|"),
        ] {
            assert_eq!(play(&expected.replace('|', "")), expected, "{case}");
        }
    }
}
