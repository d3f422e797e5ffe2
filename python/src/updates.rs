//! Which optimizer calls end a step, in a script that does not say. Pure.
//!
//! A step is over once every optimizer that takes part has updated all its groups. Which ones take
//! part is a guess at first: all that were made. Two things correct it. An optimizer that comes
//! round again after another forward pass shows that the step was over. A call with no forward pass
//! since the step ended shows that it was not, and makes no step of its own.
//!
//! Steps end only as updates do. Those that are found to be over end with the next, so none is empty.

use std::collections::HashMap;

use pyo3::prelude::*;

/// Any number that tells one optimizer from the others.
type Optimizer = usize;

/// An optimizer that repeats its update this often with no forward pass gets its gradients in some
/// other way, as from a CUDA graph.
const MAX_REPEATS: u64 = 8;

const ENDS_LATE: &str = "waited for an optimizer that did not update, so it also holds the next";
const BEGAN_EARLY: &str =
    "holds an update that belongs to the step before, as no forward pass came between them";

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
    fn new(groups: u64, role: Role) -> Self {
        Self { size: groups, quota: groups, role, ..Self::default() }
    }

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
#[pyclass(module = "dyn_prof._native")]
#[derive(Debug, Default)]
pub struct Updates {
    parts: HashMap<Optimizer, Part>,
    /// Those that the step may still wait for.
    awaited: Vec<Optimizer>,
    /// Whether any was made since the last update.
    has_new: bool,
    /// Whether any was set aside in the latest step.
    has_set_aside: bool,
    /// Whether the latest step has yet to end.
    is_open: bool,
    /// How many steps are over, and have not been ended.
    overdue: u64,
    is_past_first_pass: bool,
    /// Whether the step has seen an optimizer that had updated before.
    is_familiar: bool,
    /// Whether two optimizers have updated after the same forward pass, in this phase.
    shares_passes: bool,
    passes: Passes,
}

#[pymethods]
impl Updates {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    /// An optimizer was made, with that many parameter groups.
    fn add(&mut self, optimizer: Optimizer, groups: u64) {
        self.parts.insert(optimizer, Part::new(groups, Role::New));
        self.has_new = true;
    }

    fn remove(&mut self, optimizer: Optimizer) {
        self.parts.remove(&optimizer);
    }

    /// An update of that many groups begins, inside no other. A forward pass has run since the last
    /// one, or will run within it, if `is_new_pass`. Returns what this shows to be wrong with the step.
    fn begin(
        &mut self,
        optimizer: Optimizer,
        groups: u64,
        is_new_pass: bool,
        has_new_gradients: bool,
    ) -> Option<&'static str> {
        if is_new_pass && self.passes == Passes::NoneSeen {
            self.passes = Passes::Reliable;
        }
        // A copy, or one that was unpickled, is first heard of as it updates.
        let &mut Part { done, quota, size, role, streak, .. } =
            self.parts.entry(optimizer).or_insert(Part::new(groups, Role::Occasional));
        let completes_step = role == Role::Spare && self.has_set_aside;
        if role == Role::Spare && !completes_step && is_new_pass {
            self.add(optimizer, size);
        }
        // Gradients that are set by hand stand for a pass. But until a step has shown how many calls
        // an update takes, they may only have been clipped for its second.
        let is_new_pass = is_new_pass || has_new_gradients && streak > 0 && done >= quota;
        if self.passes == Passes::Reliable && !is_new_pass && done >= size * MAX_REPEATS {
            self.passes = Passes::Unreliable;
            self.parts.values_mut().for_each(|part| part.quota = part.size);
            self.overdue += MAX_REPEATS - 1;
        }
        let was_open = self.is_open;
        let is_new_pass = match self.passes {
            Passes::Reliable => is_new_pass,
            _ => !was_open || done >= quota,
        };
        self.meet(optimizer);
        let opens_step = is_new_pass && !completes_step && (!was_open || done > 0);
        if opens_step {
            self.open_step();
        } else {
            self.is_past_first_pass |= is_new_pass;
            self.shares_passes |= self.passes == Passes::Reliable && !is_new_pass && done == 0;
        }
        self.note(optimizer, groups);
        (opens_step == was_open).then_some(if was_open { ENDS_LATE } else { BEGAN_EARLY })
    }

    /// The first update of a phase, which has begun, covers all the parameters of `optimizer`.
    fn set_aside(&mut self, optimizer: Optimizer) {
        if let Some(part) = self.parts.get_mut(&optimizer) {
            (part.role, self.has_set_aside) = (Role::Spare, true);
        }
    }

    /// An update begins inside another, as that of an optimizer which a second one wraps.
    fn begin_nested(&mut self, optimizer: Optimizer) {
        if let Some(part) = self.parts.get_mut(&optimizer).filter(|part| part.done == 0) {
            part.role = Role::Occasional;
        }
    }

    /// The optimizer that the step waits for only if it has gradients. One with none, as an expert
    /// that got no token, may never be called. The caller looks, since this must run no job's code.
    fn in_doubt(&mut self) -> Option<Optimizer> {
        let (shares_passes, is_familiar) = (self.shares_passes, self.is_familiar);
        let (optimizer, part) = self.next_awaited()?;
        let may_be_left_out = part.has_own_pass.map_or(shares_passes, |own| !own && is_familiar);
        (part.done == 0 && may_be_left_out).then_some(optimizer)
    }

    /// Stops waiting for the optimizer that is [in doubt](Self::in_doubt).
    fn excuse(&mut self) {
        self.awaited.pop();
    }

    /// The outermost update is over. Returns how many steps end with it.
    fn end(&mut self) -> u64 {
        let is_complete = self.next_awaited().is_none() && std::mem::take(&mut self.is_open);
        if is_complete { std::mem::take(&mut self.overdue) + 1 } else { 0 }
    }
}

impl Updates {
    fn next_awaited(&mut self) -> Option<(Optimizer, &Part)> {
        while let Some(&optimizer) = self.awaited.last() {
            match self.parts.get(&optimizer) {
                Some(part) if part.is_pending() => return Some((optimizer, part)),
                _ => self.awaited.pop(),
            };
        }
        None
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
        self.overdue += u64::from(was_open);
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

    fn note(&mut self, optimizer: Optimizer, groups: u64) {
        let Some(part) = self.parts.get_mut(&optimizer) else { return };
        part.done += groups;
        part.quota = part.quota.max(part.done);
        self.is_familiar |= part.has_own_pass.replace(self.is_past_first_pass).is_some();
        if part.role == Role::Spare || !self.is_open && part.is_regular() {
            part.role = Role::Expected;
        }
        if self.is_open {
            self.awaited.push(optimizer);
        }
    }
}
