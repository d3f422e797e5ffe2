//! Which optimizer calls end a step, in a script that does not say. Pure.
//!
//! A step is over once every optimizer that takes part has updated all its groups. Which ones take
//! part is a guess at first: all that were made. Two things correct it. An optimizer that comes
//! round again after another forward pass shows that the step was over. A call with no forward pass
//! since the step ended shows that it was not, and never makes a step of its own.

use std::collections::HashMap;

/// Any number that tells one optimizer from the others.
type Optimizer = usize;

/// An optimizer that repeats its update this often with no forward pass gets its gradients in some
/// other way, as from a CUDA graph.
const MAX_REPEATS: u64 = 8;

/// A call of an optimizer's `step`.
#[derive(Debug, Clone, Copy)]
pub struct Call {
    /// Whose it is.
    pub optimizer: Optimizer,
    /// How many parameter groups it updates.
    pub groups: u64,
    /// Whether a forward pass has run since the last call, or will run within this one.
    pub is_new_pass: bool,
}

#[derive(Debug, Default)]
struct Part {
    /// The groups that it was made with.
    size: u64,
    /// The groups that make one update, over all its calls.
    quota: u64,
    /// The groups that it has updated in the latest step.
    done: u64,
    role: Role,
    /// Whether its latest update came after a forward pass of its own, as a GAN's generator's does.
    has_own_pass: Option<bool>,
    /// How many steps have waited for it in vain.
    misses: u32,
    /// In how many steps in a row it has updated, before the latest.
    streak: u64,
}

impl Part {
    fn is_pending(&self) -> bool {
        if self.done == 0 { self.role == Role::Expected } else { self.done < self.quota }
    }

    /// Each wait in vain doubles the steps in a row that it takes to be waited for again.
    fn is_regular(&self) -> bool {
        self.streak + 1 >= 2u64.saturating_pow(self.misses)
    }
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
enum Role {
    /// A step waits for it.
    Expected,
    /// It was made since the last update, and may be the beginning of another phase.
    New,
    /// It has no parameter of its own, so it may be for a later phase. If it updates next, it is not.
    Spare,
    #[default]
    Occasional,
}

/// Whether forward passes tell one update from the next.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
enum Passes {
    #[default]
    NoneSeen,
    Reliable,
    Unreliable,
}

/// Follows a process's optimizers.
#[derive(Debug, Default)]
pub struct Updates {
    parts: HashMap<Optimizer, Part>,
    /// Those that the step may still wait for.
    awaited: Vec<Optimizer>,
    /// Whether any was made since the last update.
    has_new: bool,
    has_updated: bool,
    /// Whether any was set aside in the latest step.
    has_set_aside: bool,
    /// Whether the latest step has yet to end.
    is_open: bool,
    is_past_first_pass: bool,
    /// Whether the step has seen an optimizer that had updated before.
    is_familiar: bool,
    /// Whether two optimizers have updated after the same forward pass, in this phase.
    shares_passes: bool,
    passes: Passes,
}

impl Updates {
    /// An optimizer was made, with that many parameter groups.
    pub fn add(&mut self, optimizer: Optimizer, groups: u64) {
        self.parts.insert(
            optimizer,
            Part { size: groups, quota: groups, role: Role::New, ..Part::default() },
        );
        self.has_new = true;
    }

    /// An optimizer is gone.
    pub fn remove(&mut self, optimizer: Optimizer) {
        self.parts.remove(&optimizer);
    }

    /// An update begins that is inside no other. Returns how many steps ended before it.
    pub fn begin(&mut self, call: Call) -> u64 {
        if call.is_new_pass && self.passes == Passes::NoneSeen {
            self.passes = Passes::Reliable;
        }
        let part = self.part(call);
        let (done, quota, size) = (part.done, part.quota, part.size);
        let is_spare = part.role == Role::Spare;
        let completes_step = is_spare && self.has_set_aside;
        if is_spare && !completes_step && call.is_new_pass {
            self.add(call.optimizer, size);
        }
        let mut ended = 0;
        if self.passes == Passes::Reliable && !call.is_new_pass && done >= size * MAX_REPEATS {
            self.passes = Passes::Unreliable;
            self.parts.values_mut().for_each(|part| part.quota = part.size);
            ended = MAX_REPEATS - 1;
        }
        let is_new_pass = match self.passes {
            Passes::Reliable => call.is_new_pass,
            _ => !self.is_open || done >= quota,
        };
        let is_first_ever = !std::mem::replace(&mut self.has_updated, true);
        self.meet(call.optimizer);
        if is_first_ever || is_new_pass && !completes_step && (!self.is_open || done > 0) {
            ended += u64::from(self.is_open);
            self.open_step();
        } else {
            self.is_past_first_pass |= is_new_pass;
            self.shares_passes |= self.passes == Passes::Reliable && !is_new_pass && done == 0;
        }
        self.note(call);
        ended
    }

    /// The first update of a phase, which has begun, covers all the parameters of `optimizer`.
    pub fn set_aside(&mut self, optimizer: Optimizer) {
        if let Some(part) = self.parts.get_mut(&optimizer) {
            (part.role, self.has_set_aside) = (Role::Spare, true);
        }
    }

    /// An update begins inside another, as that of an optimizer which a second one wraps.
    pub fn begin_nested(&mut self, call: Call) {
        let part = self.part(call);
        if part.done == 0 {
            part.role = Role::Occasional;
        }
    }

    /// The optimizer that the step waits for only if it has gradients. One with none, as an expert
    /// that got no token, may never be called. The caller looks, since this must run no job's code.
    pub fn in_doubt(&mut self) -> Option<Optimizer> {
        let (shares_passes, is_familiar) = (self.shares_passes, self.is_familiar);
        let (optimizer, part) = self.next_awaited()?;
        let may_be_left_out = part.has_own_pass.map_or(shares_passes, |own| !own && is_familiar);
        (part.done == 0 && may_be_left_out).then_some(optimizer)
    }

    /// Stops waiting for the optimizer that is [in doubt](Self::in_doubt).
    pub fn excuse(&mut self) {
        self.awaited.pop();
    }

    /// The outermost update is over. Says whether a step ends with it.
    pub fn end(&mut self) -> bool {
        self.next_awaited().is_none() && std::mem::take(&mut self.is_open)
    }

    fn next_awaited(&mut self) -> Option<(Optimizer, &Part)> {
        while let Some(&optimizer) = self.awaited.last() {
            match self.parts.get(&optimizer) {
                Some(part) if part.is_pending() => return Some((optimizer, part)),
                _ => self.awaited.pop(),
            };
        }
        None
    }

    /// A copy, or one that was unpickled, is first heard of as it updates.
    fn part(&mut self, call: Call) -> &mut Part {
        let size = call.groups;
        self.parts.entry(call.optimizer).or_insert(Part { size, quota: size, ..Part::default() })
    }

    /// If `optimizer` is new, those that were made with it take over. If not, they were only made.
    fn meet(&mut self, optimizer: Optimizer) {
        if !std::mem::take(&mut self.has_new) {
            return;
        }
        let takes_over = self.parts.get(&optimizer).is_some_and(|part| part.role == Role::New);
        self.shares_passes &= !takes_over;
        for part in self.parts.values_mut() {
            part.role = match (part.role, takes_over) {
                (Role::New, true) => Role::Expected,
                (Role::Spare, _) => Role::Spare,
                (Role::New, false) | (_, true) => Role::Occasional,
                (role, false) => role,
            };
        }
    }

    fn open_step(&mut self) {
        let was_open = std::mem::replace(&mut self.is_open, true);
        for part in self.parts.values_mut() {
            let done = std::mem::take(&mut part.done);
            if was_open && done > 0 {
                part.quota = done;
            }
            if done > 0 && was_open && part.is_regular() {
                part.role = Role::Expected;
            } else if was_open && done == 0 && part.role != Role::Spare {
                part.misses += u32::from(part.role == Role::Expected);
                part.role = Role::Occasional;
            }
            part.streak = if done > 0 { part.streak + 1 } else { 0 };
        }
        let expected = self.parts.iter().filter(|(_, part)| part.role == Role::Expected);
        self.awaited = expected.map(|(optimizer, _)| *optimizer).collect();
        (self.is_past_first_pass, self.is_familiar, self.has_set_aside) = (false, false, false);
    }

    fn note(&mut self, call: Call) {
        let (is_open, has_own_pass) = (self.is_open, self.is_past_first_pass);
        let part = self.part(call);
        part.done += call.groups;
        let is_familiar = part.has_own_pass.replace(has_own_pass).is_some();
        part.quota = part.quota.max(part.done);
        if part.role == Role::Spare || !is_open && part.is_regular() {
            part.role = Role::Expected;
        }
        self.is_familiar |= is_familiar;
        if is_open {
            self.awaited.push(call.optimizer);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Plays `script`, and returns it with a `|` wherever a step ended. `A` makes an optimizer, `G`
    /// one with two groups, `a` updates one group, and `(ab)` has `a` update `b`. A `.` is a forward
    /// pass, which gives gradients to `z`, and to those that update before the next. The first
    /// update covers the parameters of `S`.
    fn play(script: &str) -> String {
        let (mut updates, mut played) = (Updates::default(), String::new());
        let (mut depth, mut is_new_pass) = (None, false);
        for (at, c) in script.char_indices() {
            let optimizer = c.to_ascii_lowercase() as usize;
            let call = Call { optimizer, groups: 1, is_new_pass };
            match c {
                'A'..='Z' => updates.add(optimizer, if c == 'G' { 2 } else { 1 }),
                '.' => is_new_pass = true,
                '(' => depth = Some(0),
                ')' => depth = None,
                _ if depth.is_some_and(|it| it > 0) => updates.begin_nested(call),
                _ => played += &"|".repeat(updates.begin(call) as usize),
            }
            if c.is_ascii_lowercase() && !script[..at].contains(char::is_lowercase) {
                updates.set_aside('s' as usize);
            }
            played.push(c);
            is_new_pass &= !c.is_ascii_lowercase();
            depth = depth.map(|it| it + usize::from(c != '('));
            let rest_of_pass = script[at..].bytes().take_while(|it| *it != b'.');
            let has_returned = depth.is_none() && (c.is_ascii_lowercase() || c == ')');
            let is_idle = |it| it != 'z' as usize && rest_of_pass.clone().all(|c| c as usize != it);
            while has_returned && updates.in_doubt().is_some_and(is_idle) {
                updates.excuse();
            }
            if has_returned && updates.end() {
                played.push('|');
            }
        }
        played
    }

    #[test]
    fn a_step_is_one_update_of_the_model() {
        for (case, expected) in [
            ("one optimizer", "A.a|.a|.a|"),
            ("two in one loop", "AB.ab|.ab|"),
            ("in another order than they were made", "AB.ba|.ba|"),
            ("one inside another", "AB.(ab)|.(ab)|"),
            ("a subclass that calls its parent", "A.(aa)|.(aa)|"),
            ("one that is never used", "AB.a.|a|.a|"),
            ("a GAN", "AB.a.b|.a.b|.a.b|"),
            ("a GAN with two critics", "ABC.ab|.c.ab|.c.ab|"),
            ("a generator that updates now and then", "AB.a.|a|.a|.b.a|.a|"),
            ("one that accumulates for longer", "AZ.a.|a|z.a|.a|z.a|.a|z"),
            ("one that updates in bursts", "AZ.a.|a|z.a|z.a.|a|z.a|z.a|.a|z.a|z.a|"),
            ("one that rests at first", "AZ.a.|a|z.a|z.az|.az|"),
            ("a spare for the same parameters", "AS.a|.a|.s|.s|"),
            ("a second for the same parameters", "AS.a|s.as|.as|"),
            ("the same, with a pass of its own", "AS.a|.s.a.s|.a.s|"),
            ("the same, with no forward pass", "ASa|sas|as|"),
            ("a second phase", "A.a|.a|B.b|.b|"),
            ("a second phase that was made early", "AB.a.|a|.b.|b|.b|"),
            ("a new one each time", "A.a|B.b|A.a|"),
            ("one that is made and left", "A.a|B.a|C.a|"),
            ("one that joins later", "A.a|B.a|b.ab|.ab|"),
            ("one that joins later, and goes first", "A.a|B.b|a.ba|.ba|"),
            ("a group at a time", "G.gg|.gg|"),
            ("a group in parts", "A.a|aa.aaa|.aaa|"),
            ("experts that take turns", "ABCD.ab|.ac|.dba|.a|.cd|"),
            ("no forward pass at all", "ABab|ab|Ggg|gg|"),
            ("forward passes that stop, as with a CUDA graph", "A.a|.a|aaaaaaa|||||||a|a|"),
        ] {
            assert_eq!(play(&expected.replace('|', "")), expected, "{case}");
        }
    }
}
