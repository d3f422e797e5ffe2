//! Keeps the names of a step's entries apart, since a file holds one entry for each name.
//!
//! Calls are numbered as they begin. On a server, one that began in the last step may end in this one.

use std::collections::HashSet;

#[derive(Default)]
pub struct Names(HashSet<String>);

impl Names {
    /// `name`, or if that is taken, the same with a number that is not.
    pub fn claim(&mut self, mut name: String) -> String {
        while !self.0.insert(name.clone()) {
            name = following(&name);
        }
        name
    }
}

fn following(name: &str) -> String {
    let mut parts: Vec<_> = name.split('.').map(str::to_owned).collect();
    match parts.iter_mut().rev().find_map(|part| Some((part.parse::<u32>().ok()?, part))) {
        Some((number, part)) => *part = (u64::from(number) + 1).to_string(),
        None => parts.push("1".to_owned()),
    }
    parts.join(".")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_is_taken_gets_the_next_free_number() {
        let mut names = Names::default();
        for (name, expected) in [
            ("Aten.tanh.0.forward", "Aten.tanh.0.forward"),
            ("Aten.tanh.1.forward", "Aten.tanh.1.forward"),
            ("Aten.tanh.0.forward", "Aten.tanh.2.forward"),
            ("Module.3.Tanh.forward.0", "Module.3.Tanh.forward.0"),
            ("Module.3.Tanh.forward.0", "Module.3.Tanh.forward.1"),
        ] {
            assert_eq!(names.claim(name.to_owned()), expected);
        }
    }
}
