//! The tree of modules over all ranks, with repeated blocks folded into one.

use std::collections::HashMap;

use indexmap::IndexMap;

use super::model::{Module, Rank};
use crate::statistics::median;

/// A block that takes this many times as long as the median one keeps a row of its own.
const OUTLIER: f64 = 1.5;

/// One module or several alike, summed.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Block {
    /// With `*` for the numbers of folded blocks.
    pub name: String,
    pub class: String,
    pub depth: usize,
    /// How many modules it stands for on a rank.
    pub count: usize,
    pub forward_us: f64,
    pub backward_us: f64,
    pub self_us: f64,
    pub flops: f64,
}

impl Block {
    pub fn total_us(&self) -> f64 {
        self.forward_us + self.backward_us
    }
}

/// Each block comes before those in it.
pub fn fold(ranks: &[Rank]) -> Vec<Block> {
    let mut modules = IndexMap::<&str, Module>::new();
    for module in ranks.iter().flat_map(|rank| &rank.modules) {
        let add = |sum: &mut Module| {
            sum.forward_us += module.forward_us;
            sum.backward_us += module.backward_us;
            sum.self_us += module.self_us;
            sum.flops += module.flops;
        };
        modules.entry(&module.name).and_modify(add).or_insert_with(|| module.clone());
    }
    let mut children = HashMap::<_, Vec<_>>::new();
    for module in modules.values() {
        children.entry(module.parent.as_deref()).or_default().push(module);
    }
    let mut blocks = Vec::new();
    add(&mut blocks, &children, &[None], "", 0);
    blocks
}

type Children<'a> = HashMap<Option<&'a str>, Vec<&'a Module>>;

/// Adds the children of `parents`, which are folded into the block named `prefix`.
fn add(
    blocks: &mut Vec<Block>,
    all: &Children,
    parents: &[Option<&str>],
    prefix: &str,
    depth: usize,
) {
    let time = |it: &Module| it.forward_us + it.backward_us;
    let key = |it: &Module| it.name.rsplit('.').next().unwrap_or_default().to_owned();
    let children = Vec::from_iter(parents.iter().filter_map(|it| all.get(it)).flatten().copied());

    let mut alike = IndexMap::<_, Vec<&Module>>::new();
    for child in children {
        let name = Some(key(child)).filter(|it| it.parse::<u64>().is_err());
        alike.entry((name, &child.class)).or_default().push(child);
    }
    for ((name, class), group) in alike {
        let usual = median(group.iter().map(|it| time(it))).unwrap_or(0.0);
        let mut rows = IndexMap::<_, Vec<&Module>>::new();
        for module in group {
            let is_apart = name.is_none() && parents.len() == 1 && time(module) > OUTLIER * usual;
            rows.entry(is_apart.then_some(&module.name)).or_default().push(module);
        }
        for row in rows.into_values() {
            let is_one = row.iter().all(|it| key(it) == key(row[0]));
            let last = if is_one { key(row[0]) } else { "*".to_owned() };
            let name = if prefix.is_empty() { last } else { format!("{prefix}.{last}") };
            let sum = |figure: fn(&Module) -> f64| row.iter().map(|it| figure(it)).sum();
            blocks.push(Block {
                name: name.clone(),
                class: class.clone(),
                depth,
                count: row.len(),
                forward_us: sum(|it| it.forward_us),
                backward_us: sum(|it| it.backward_us),
                self_us: sum(|it| it.self_us),
                flops: sum(|it| it.flops),
            });
            add(
                blocks,
                all,
                &Vec::from_iter(row.iter().map(|it| Some(&*it.name))),
                &name,
                depth + 1,
            );
        }
    }
}
