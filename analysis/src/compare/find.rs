//! From a path to the dumps under it, each with its step and rank.

use std::collections::BTreeMap;
use std::fmt;
use std::fs;
use std::path::{Path, PathBuf};

use super::{Error, Options};

/// A finished dump, then what a killed process leaves.
const FILES: [&str; 2] = ["dump.json", "dump.partial.jsonl"];
/// A control directory has `captures/<id>/step<N>/rank<R>`, and may itself be one level down.
const MAX_DEPTH: usize = 5;

/// Which step of which rank a dump is of, as far as the names of its directories say.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub step: Option<u64>,
    pub rank: Option<u32>,
}

/// The dumps that one path stands for.
#[derive(Debug)]
pub struct Side {
    pub path: PathBuf,
    pub dumps: BTreeMap<Place, PathBuf>,
    /// Whether the path itself picks a step.
    pub names_step: bool,
    /// Whether the path itself picks a rank.
    pub names_rank: bool,
}

impl Side {
    /// Finds the dumps of the steps and ranks that `options` ask for.
    pub fn find(path: &Path, options: &Options) -> Result<Self, Error> {
        let root = path.canonicalize().map_err(|error| Error::unreadable(path, &error))?;
        let mut files = Vec::new();
        if root.is_file() {
            files.push(root.clone());
        } else {
            collect(&root, MAX_DEPTH, &mut files)?;
        }
        let Some(first) = files.first() else { return Err(Error::NoneFound(path.to_owned())) };
        let depth = first.strip_prefix(&root).map_or(0, |rest| rest.iter().count());
        let mut side = Self {
            path: path.to_owned(),
            dumps: BTreeMap::new(),
            names_step: depth <= 2,
            names_rank: depth <= 1,
        };
        let all: Vec<_> = files.into_iter().map(|file| (Place::of(&file), file)).collect();
        for (place, file) in all.iter().filter(|(place, _)| options.selects(*place)) {
            if side.dumps.insert(*place, file.clone()).is_some() {
                let rivals = all.iter().filter(|(other, _)| other == place);
                let choices = choices(&rivals.map(|(_, file)| file.as_path()).collect::<Vec<_>>());
                return Err(Error::Ambiguous {
                    path: side.path,
                    place: place.to_string(),
                    choices,
                });
            }
        }
        if side.dumps.is_empty() {
            let has = extent(all.iter().map(|(place, _)| *place));
            return Err(Error::NoneSelected { path: side.path, has });
        }
        Ok(side)
    }
}

impl Place {
    fn of(file: &Path) -> Self {
        let mut names = file.iter().rev().skip(1).map(|name| name.to_str().unwrap_or_default());
        let (own, above) = (names.next().unwrap_or_default(), names.next().unwrap_or_default());
        // Without a process group, msprobe writes `proc<pid>`, and once wrote `rank`.
        let is_alone = own == "rank" || numbered::<u32>(own, "proc").is_some();
        let rank = numbered(own, "rank").or(is_alone.then_some(0));
        Self { step: numbered(own, "step").or_else(|| numbered(above, "step")), rank }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&extent([*self].into_iter()))
    }
}

/// Such as "steps 3 to 5, rank 0".
pub fn extent(places: impl Iterator<Item = Place> + Clone) -> String {
    let span = |noun: &str, numbers: Vec<u64>| match (numbers.iter().min(), numbers.iter().max()) {
        (Some(first), Some(last)) if first < last => format!("{noun}s {first} to {last}"),
        (Some(only), _) => format!("{noun} {only}"),
        _ => format!("an unnamed {noun}"),
    };
    let steps = places.clone().filter_map(|place| place.step).collect();
    let ranks = places.filter_map(|place| place.rank.map(u64::from)).collect();
    format!("{}, {}", span("step", steps), span("rank", ranks))
}

/// The number in a name such as `step3`, `rank0` or `rank0-host-123`.
fn numbered<T: std::str::FromStr>(name: &str, prefix: &str) -> Option<T> {
    name.strip_prefix(prefix)?.split('-').next()?.parse().ok()
}

fn collect(dir: &Path, depth: usize, found: &mut Vec<PathBuf>) -> Result<(), Error> {
    if let Some(file) = FILES.iter().map(|name| dir.join(name)).find(|file| file.is_file()) {
        found.push(file);
    } else if depth > 0 {
        let children = fs::read_dir(dir).map_err(|error| Error::unreadable(dir, &error))?;
        let mut children: Vec<_> = children.flatten().map(|child| child.path()).collect();
        children.sort();
        for child in children.iter().filter(|child| child.is_dir()) {
            collect(child, depth - 1, found)?;
        }
    }
    Ok(())
}

/// For each of `files`, the highest directory that holds none of the others.
fn choices(files: &[&Path]) -> String {
    let holds_one = |dir: &&Path| files.iter().filter(|file| file.starts_with(dir)).count() == 1;
    let dirs = files.iter().filter_map(|file| file.ancestors().take_while(holds_one).last());
    dirs.map(|dir| dir.display().to_string()).collect::<Vec<_>>().join(", ")
}
