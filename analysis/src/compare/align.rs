//! Which entry of one dump is which of the other.
//!
//! A name holds a count of calls, which one call more shifts. So modules' calls are matched by their
//! place in the model, and operators by their order within those, with shapes and values as evidence.

use std::collections::{HashMap, HashSet};
use std::iter;

use super::described::digest;
use super::name::{Name, Phase};
use super::read::Dump;
use super::scaling::Scales;
use super::sequence;
use super::sketch::Sketch;

/// How far apart two calls may be that only changed places.
const REORDERING: usize = 64;

pub struct Alignment {
    /// For each entry of each side, the index of its counterpart.
    partners: [Vec<Option<usize>>; 2],
    /// For each entry of each side, why it may well have none.
    pub excuses: [Vec<Option<Excuse>>; 2],
    /// Whether the runs made the same calls in the same types and scale, and so should round alike.
    pub is_alike: bool,
    scales: Option<Scales>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Excuse {
    /// The other dump's level or tool makes no such entries.
    NotRecorded,
    /// It gives the values that it took.
    PassesOn,
    /// It is an operator or a module's call, and the other run may get to its result in another way.
    OtherWay,
}

pub enum Met {
    Both([usize; 2]),
    Only { side: usize, index: usize },
}

impl Met {
    /// In the dump of `side`.
    pub fn index(&self, side: usize) -> Option<usize> {
        match *self {
            Self::Both(indices) => Some(indices[side]),
            Self::Only { side: own, index } => (own == side).then_some(index),
        }
    }
}

impl Alignment {
    pub fn of(dumps: [&Dump<'_>; 2], scales: Option<Scales>) -> Self {
        let excuses = [0, 1].map(|side| {
            let names = dumps[side].records.iter().map(|it| &it.name);
            let (own, other) = (dumps[side], dumps[1 - side]);
            let theirs = || other.records.iter().map(|it| &it.name);
            let phases: HashSet<_> = theirs().map(Name::phase).collect();
            // A model has an entry only if it computes something itself, and older dumps no loss.
            let (has_root, has_loss) = (theirs().any(Name::is_root), theirs().any(Name::is_loss));
            let is_recorded = |name: &Name<'_>| match name {
                _ if name.is_loss_scale() => false,
                _ if name.is_loss() => has_loss,
                _ => would_record(other, own, name) && (has_root || !name.is_root()),
            };
            let excuse = |name: &Name<'_>| match name {
                _ if !is_recorded(name) => Some(Excuse::NotRecorded),
                _ if name.is_module() && !name.is_call() => None,
                _ => phases.contains(&name.phase()).then_some(Excuse::OtherWay),
            };
            names.map(excuse).collect()
        });
        let partners = dumps.map(|dump| vec![None; dump.records.len()]);
        let mut alignment = Self { partners, excuses, is_alike: scales.is_none(), scales };
        alignment.pair_calls(dumps);
        alignment.pair_gradients(dumps);
        alignment.pair_operators(dumps);
        alignment
    }

    pub fn partner(&self, side: usize, index: usize) -> Option<usize> {
        self.partners[side][index]
    }

    /// A's entries in their order, with those of B alone before whatever follows them in B.
    pub fn in_order(&self) -> impl Iterator<Item = Met> {
        let [of_a, of_b] = &self.partners;
        let mut of_a = of_a.iter().copied().enumerate().peekable();
        let mut extras = (0..of_b.len()).filter(|&at| of_b[at].is_none()).peekable();
        iter::from_fn(move || {
            let next_in_b = of_a.peek().map_or(usize::MAX, |(_, partner)| partner.unwrap_or(0));
            if let Some(index) = extras.next_if(|&at| at < next_in_b) {
                return Some(Met::Only { side: 1, index });
            }
            let (index, partner) = of_a.next()?;
            Some(partner.map_or(Met::Only { side: 0, index }, |it| Met::Both([index, it])))
        })
    }

    fn pair_calls(&mut self, dumps: [&Dump<'_>; 2]) {
        let calls = [0, 1].map(|side| self.select(dumps, side, |name| name.is_call()));
        let name = |side: usize, at: usize| &dumps[side].records[at].name;
        let [in_a, in_b] = [0, 1]
            .map(|side| calls[side].iter().map(|&at| stem(name(side, at))).collect::<HashSet<_>>());
        // A module that was renamed is known by its class.
        let sketches = self.sketch(dumps, &calls, |side, at| match stem(name(side, at)) {
            stem if in_a.contains(&stem) && in_b.contains(&stem) => stem,
            _ => digest(name(side, at).class()),
        });
        let namesake = |at: usize| dumps[1].find(name(0, at).as_str());
        if calls[0].len() != calls[1].len() || calls[0].iter().any(|&at| namesake(at).is_none()) {
            self.pair_in_order(&calls, &sketches);
        }
        for &at in &calls[0] {
            self.pair_if_free(at, namesake(at));
        }
        self.note_likeness(&calls, &sketches);
    }

    /// A module's backward pass and gradients go with its call.
    fn pair_gradients(&mut self, dumps: [&Dump<'_>; 2]) {
        let name = |side: usize, at: usize| &dumps[side].records[at].name;
        let call_of = |side: usize, it: &Name<'_>| {
            let call = |number| dumps[side].find(&format!("{}.forward.{number}", it.label()));
            call(it.number()).filter(|_| it.phase() == Phase::Backward).or_else(|| call("0"))
        };
        let select = |side| self.select(dumps, side, |it| it.is_module() && !it.is_call());
        let chosen = [select(0), select(1)];
        for &at in &chosen[0] {
            let own = name(0, at);
            let counterpart = match call_of(0, own).map(|call| (call, self.partner(0, call))) {
                None => own.to_string(),
                Some((_, None)) => continue,
                Some((call, Some(theirs))) => {
                    let (is_own, theirs) =
                        (name(0, call).number() == own.number(), name(1, theirs));
                    let (word, number) = match own.phase() {
                        Phase::Gradients => ("parameters_grad", own.number()),
                        _ => ("backward", if is_own { theirs.number() } else { own.number() }),
                    };
                    format!("{}.{word}.{number}", theirs.label())
                }
            };
            self.pair_if_free(at, dumps[1].find(&counterpart));
        }
        for (side, indices) in chosen.into_iter().enumerate() {
            for at in indices {
                if call_of(side, name(side, at)).is_some_and(|it| self.partner(side, it).is_none())
                {
                    self.excuses[side][at] = Some(Excuse::OtherWay);
                }
            }
        }
    }

    fn pair_operators(&mut self, dumps: [&Dump<'_>; 2]) {
        let operators = [0, 1].map(|side| self.select(dumps, side, |name| !name.is_module()));
        let have_parents = dumps.iter().all(|it| it.records.iter().any(|it| it.parent.is_some()));
        // The innermost module that both runs have, by its index in A.
        let site = |side: usize, at| {
            let mut shared = dumps[side].ancestors(at).filter_map(|it| {
                self.partner(side, it).map(|partner| if side == 0 { it } else { partner })
            });
            shared.next().filter(|_| have_parents)
        };
        let keys: [HashMap<_, _>; 2] = [0, 1].map(|side| {
            let key = |&at: &usize| {
                let name = &dumps[side].records[at].name;
                // `add_` is `add`, and `_safe_softmax` is `_softmax`.
                let label = name.label().trim_end_matches('_').replace("_safe_", "_");
                (at, digest((label, name.phase(), site(side, at))))
            };
            operators[side].iter().map(key).collect()
        });
        let sketches = self.sketch(dumps, &operators, |side, at| keys[side][&at]);
        drop(keys);
        self.pair_in_order(&operators, &sketches);
        self.note_likeness(&operators, &sketches);
    }

    fn select(&self, dumps: [&Dump<'_>; 2], side: usize, is: fn(&Name<'_>) -> bool) -> Vec<usize> {
        let is_recorded = |at: &usize| self.excuses[side][*at] != Some(Excuse::NotRecorded);
        let all = (0..dumps[side].records.len()).filter(is_recorded);
        all.filter(|&at| is(&dumps[side].records[at].name)).collect()
    }

    fn sketch(
        &mut self,
        dumps: [&Dump<'_>; 2],
        chosen: &[Vec<usize>; 2],
        key: impl Fn(usize, usize) -> u64,
    ) -> [Vec<Sketch>; 2] {
        [0, 1].map(|side| {
            let sketch = |&at: &usize| {
                let sketch =
                    Sketch::of(&dumps[side].records[at].entry(), key(side, at), self.scales);
                if sketch.passes_on && self.excuses[side][at].is_some() {
                    self.excuses[side][at] = Some(Excuse::PassesOn);
                }
                sketch
            };
            chosen[side].iter().map(sketch).collect()
        })
    }

    fn pair_in_order(&mut self, chosen: &[Vec<usize>; 2], [a, b]: &[Vec<Sketch>; 2]) {
        let mut pairs = if a.len() == b.len() && a.iter().zip(b).all(|(x, y)| x.has_form_of(y)) {
            (0..a.len()).map(|at| [at; 2]).collect()
        } else {
            sequence::pairs([a, b], Sketch::likeness, Sketch::is_twin_of)
        };
        // Twins come first, also those that changed places with their neighbours.
        let twins = pairs.extract_if(.., |[i, j]| a[*i].is_twin_of(&b[*j])).collect::<Vec<_>>();
        let mut pair = |[i, j]: [usize; 2]| self.pair_if_free(chosen[0][i], Some(chosen[1][j]));
        for &twins in &twins {
            pair(twins);
        }
        for (i, sketch) in a.iter().enumerate().filter(|(_, it)| !it.passes_on) {
            let last = twins[..twins.partition_point(|it| it[0] <= i)].last();
            let expected = last.map_or(i, |[x, y]| y + i - x);
            let near = expected.saturating_sub(REORDERING)..b.len().min(expected + REORDERING);
            near.filter(|&j| sketch.is_twin_of(&b[j])).for_each(|j| pair([i, j]));
        }
        pairs.into_iter().for_each(pair);
    }

    fn pair_if_free(&mut self, a: usize, b: Option<usize>) {
        let [of_a, of_b] = &mut self.partners;
        if let Some(b) = b.filter(|&b| of_a[a].is_none() && of_b[b].is_none()) {
            (of_a[a], of_b[b]) = (Some(b), Some(a));
        }
    }

    fn note_likeness(&mut self, chosen: &[Vec<usize>; 2], sketches: &[Vec<Sketch>; 2]) {
        let types = |side: usize| sketches[side].iter().map(|it| u64::from(it.types)).sum::<u64>();
        let are_paired =
            |side: usize| chosen[side].iter().all(|&at| self.partner(side, at).is_some());
        self.is_alike &= types(0) == types(1) && are_paired(0) && are_paired(1);
    }
}

/// Whether `dump` would hold the entry called `name`, which `other` has, if its run made it.
///
/// msprobe names operators otherwise, loses backward entries, and has none for the whole model.
fn would_record(dump: &Dump<'_>, other: &Dump<'_>, name: &Name<'_>) -> bool {
    let blind_level = if name.is_module() { "L1" } else { "L0" };
    dump.find(name.as_str()).is_some()
        || dump.level.as_deref() != Some(blind_level)
            && (dump.is_msprobes == other.is_msprobes || name.is_call() && !name.is_root())
}

/// A module's path without its indices, and without the wrappers of checkpointing and FSDP.
fn stem(name: &Name<'_>) -> u64 {
    let is_kept = |it: &&str| it.parse::<u64>().is_err() && !it.ends_with("_wrapped_module");
    digest(name.path().split('.').filter(is_kept).collect::<Vec<_>>())
}
