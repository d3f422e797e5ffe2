//! The files of one rank's step, ours or msprobe's.
//!
//! Their text is kept as it is, with an index. An entry is parsed each time that it is asked for.

use std::borrow::Cow;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::{fs, hint, io, iter};

use serde::Deserialize;
use serde_json::value::RawValue;

use super::Error;
use super::entry::{Entry, Role};
use super::json::{Members, Text, parse, strict};
use super::name::{Name, Phase};
use crate::dump::{FORMAT, PARENTS, STACKS, TENSORS};

/// The most that the JSON files of one rank's step may hold.
const MAX_BYTES: u64 = 4 << 30;
/// The memory that is needed for each byte of them.
const MEMORY_PER_BYTE: u64 = 3;
/// Only a damaged file has calls nested deeper, as a circle.
const MAX_NESTING: usize = 1000;

pub struct Files {
    path: PathBuf,
    entries: Vec<u8>,
    parents: Option<io::Result<Vec<u8>>>,
    stacks: Option<io::Result<Vec<u8>>>,
}

#[derive(Default)]
pub struct Dump<'a> {
    /// In order of completion.
    pub records: Vec<Record<'a>>,
    pub level: Option<String>,
    pub is_msprobes: bool,
    pub is_cut_short: bool,
    pub warnings: Vec<String>,
    dir: PathBuf,
    /// The indices of the records, by name.
    sorted: Vec<usize>,
    /// Those of which values were recorded, which `data_mode` decides.
    roles: Vec<Role>,
}

/// An entry, unparsed.
pub struct Record<'a> {
    pub name: Name<'a>,
    /// The entry that it ran in, which may not have been dumped.
    pub parent: Option<Cow<'a, str>>,
    /// Whether it is a collective, or ran one.
    pub communicates: bool,
    sections: &'a RawValue,
    frames: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Head<'a> {
    format: Option<u64>,
    level: Option<String>,
    complete: Option<bool>,
    #[serde(borrow)]
    data: Option<Members<'a>>,
}

/// A line after the first in `dump.partial.jsonl`.
#[derive(Deserialize)]
struct Line<'a> {
    stack: Option<u64>,
    #[serde(borrow)]
    frames: Option<&'a RawValue>,
    name: Option<Text<'a>>,
    parent: Option<Text<'a>>,
    entry: Option<&'a RawValue>,
}

impl Files {
    /// Reads the dumps at `paths`, if there is the memory to work on them all at once.
    pub fn read<const N: usize>(paths: [&Path; N]) -> Result<[Self; N], Error> {
        let mut needed = 0;
        for path in paths {
            let files =
                [path.to_owned(), path.with_file_name(PARENTS), path.with_file_name(STACKS)];
            let bytes = files.iter().flat_map(fs::metadata).map(|it| it.len()).sum::<u64>();
            if bytes > MAX_BYTES {
                let (mib, limit) = (bytes >> 20, MAX_BYTES >> 20);
                return Err(Error::TooLarge { path: path.to_owned(), mib, limit });
            }
            needed += bytes * MEMORY_PER_BYTE;
            // Any later allocation that failed would abort the process.
            let mut room = Vec::<u8>::new();
            if room.try_reserve_exact(needed.try_into().unwrap_or(usize::MAX)).is_err() {
                return Err(Error::NoMemory { path: path.to_owned(), mib: needed >> 20 });
            }
            hint::black_box(room);
        }
        let mut all = paths.map(|path| {
            let beside = |name| Some(path.with_file_name(name)).filter(|it| it.is_file());
            let [parents, stacks] = [PARENTS, STACKS].map(|name| beside(name).map(fs::read));
            Self { path: path.to_owned(), entries: Vec::new(), parents, stacks }
        });
        for Self { path, entries, .. } in &mut all {
            *entries = strict(fs::read(&path).map_err(|error| Error::unreadable(path, &error))?);
        }
        Ok(all)
    }
}

impl<'a> Dump<'a> {
    pub fn new(files: &'a Files) -> Result<Self, Error> {
        let path = files.path.as_path();
        let is_partial = path.extension().is_some_and(|it| it == "jsonl");
        let mut lines = files.entries.split(|&byte| is_partial && byte == b'\n');
        let no_dump = |why: String| Error::NoDump { path: path.to_owned(), why };
        let head: Head<'_> = serde_json::from_slice(lines.next().unwrap_or_default())
            .map_err(|it| no_dump(it.to_string()))?;
        if let Some(format) = head.format.filter(|&format| format > FORMAT.into()) {
            return Err(Error::Newer { path: path.to_owned(), format });
        }
        let records = if is_partial {
            journalled(lines).map_err(no_dump)?
        } else {
            let data = head.data.ok_or_else(|| no_dump("it has no `data`".into()))?;
            data.0.into_iter().map(|(name, sections)| Record::new(name, sections)).collect()
        };
        if let Some(odd) = records.iter().find(|it| !it.sections.get().starts_with('{')) {
            return Err(no_dump(format!("its entry {} is not an object", odd.name)));
        }
        let mut sorted: Vec<_> = (0..records.len()).collect();
        sorted.sort_by_key(|&at| records[at].name.as_str());
        let mut dump = Self {
            roles: roles_in(&records),
            records,
            sorted,
            level: head.level,
            is_msprobes: head.format.is_none(),
            is_cut_short: is_partial || head.complete == Some(false),
            dir: path.parent().unwrap_or(path).to_owned(),
            warnings: Vec::new(),
        };
        if !is_partial {
            dump.add_parents(files.parents.as_ref());
            dump.add_stacks(files.stacks.as_ref());
        }
        dump.mark_communication();
        if dump.is_cut_short {
            dump.warnings.push(format!("{} holds only a part of its step", path.display()));
        } else if dump.records.is_empty() {
            dump.warnings.push(format!("{} has no entries", path.display()));
        }
        Ok(dump)
    }

    pub fn entries(&self) -> impl DoubleEndedIterator<Item = Entry<'_>> + ExactSizeIterator {
        self.records.iter().map(Record::entry)
    }

    pub fn has(&self, role: Role) -> bool {
        self.roles.contains(&role)
    }

    /// Whether the record at `index` lists what it was computed from.
    pub fn shows_inputs_of(&self, index: usize) -> bool {
        let name = &self.records[index].name;
        self.has(Role::Input) && name.phase() != Phase::Gradients && !name.is_loss()
    }

    /// The index of the record called `name`.
    pub fn find(&self, name: &str) -> Option<usize> {
        let found = self.sorted.binary_search_by_key(&name, |&at| self.records[at].name.as_str());
        found.ok().map(|at| self.sorted[at])
    }

    /// The indices of the records within which the one at `index` ran, innermost first.
    pub fn ancestors(&self, index: usize) -> impl Iterator<Item = usize> {
        let parent = |&at: &usize| self.find(self.records[at].parent.as_deref()?);
        iter::successors(parent(&index), parent).take(MAX_NESTING)
    }

    /// Where the values called `file` are. No name leads out of the dump.
    pub fn tensor_path(&self, file: &str) -> Option<PathBuf> {
        Some(self.dir.join(TENSORS).join(Path::new(file).file_name()?))
    }

    fn add_parents(&mut self, file: Option<&'a io::Result<Vec<u8>>>) {
        for (name, parent) in self.optional(PARENTS, file).0 {
            if let Some(at) = self.find(&name) {
                self.records[at].parent = parse(parent).map(|Text(parent)| parent);
            }
        }
    }

    /// A stack is under an id, with its entries' names, or in older files under an entry's name.
    fn add_stacks(&mut self, file: Option<&'a io::Result<Vec<u8>>>) {
        for (key, stack) in self.optional(STACKS, file).0 {
            let (names, frames) = parse(stack).unwrap_or_else(|| (vec![Text(key)], stack));
            for Text(name) in names {
                if let Some(at) = self.find(&name) {
                    self.records[at].frames = Some(frames);
                }
            }
        }
    }

    /// The members of a file that a comparison can do without.
    fn optional(&mut self, name: &str, file: Option<&'a io::Result<Vec<u8>>>) -> Members<'a> {
        let members = match file {
            None => Ok(Members::default()),
            Some(Ok(text)) => serde_json::from_slice(text).map_err(|it| it.to_string()),
            Some(Err(error)) => Err(error.to_string()),
        };
        members.unwrap_or_else(|why| {
            self.warnings.push(format!("{} is left out: {why}", self.dir.join(name).display()));
            Members::default()
        })
    }

    fn mark_communication(&mut self) {
        let collectives =
            (0..self.records.len()).filter(|&at| self.records[at].name.is_collective());
        let all: Vec<_> = collectives.flat_map(|at| self.ancestors(at).chain([at])).collect();
        for at in all {
            self.records[at].communicates = true;
        }
    }
}

impl<'a> Record<'a> {
    fn new(name: Cow<'a, str>, sections: &'a RawValue) -> Self {
        Self { name: Name(name), parent: None, communicates: false, sections, frames: None }
    }

    pub fn entry(&self) -> Entry<'_> {
        Entry::new(&self.name, parse(self.sections).unwrap_or_default())
    }

    /// The frames from which it was called, innermost first.
    pub fn stack(&self) -> Option<Vec<String>> {
        parse(self.frames?)
    }
}

fn journalled<'a>(lines: impl Iterator<Item = &'a [u8]>) -> Result<Vec<Record<'a>>, String> {
    let (mut records, mut stacks) = (Vec::new(), HashMap::new());
    let mut lines = lines.zip(2..).filter(|(line, _)| !line.is_empty()).peekable();
    while let Some((line, number)) = lines.next() {
        match serde_json::from_slice(line) {
            Ok(Line { stack: Some(id), frames: Some(frames), .. }) => {
                stacks.insert(id, frames);
            }
            Ok(Line { name: Some(Text(name)), entry: Some(sections), stack, parent, .. }) => {
                let frames = stack.and_then(|id| stacks.get(&id).copied());
                let parent = parent.map(|Text(parent)| parent);
                records.push(Record { frames, parent, ..Record::new(name, sections) });
            }
            Err(_) if lines.peek().is_some() => return Err(format!("line {number} is damaged")),
            // The process died while it wrote the last line, or a later writer knows more kinds.
            _ => {}
        }
    }
    Ok(records)
}

/// Those that some entry has a section for, even an empty one.
fn roles_in(records: &[Record<'_>]) -> Vec<Role> {
    let has = |record: &Record<'_>, role| {
        let (sections, phase) = (parse::<Members<'_>>(record.sections), record.name.phase());
        let mut keys = sections.iter().flat_map(|it| &it.0);
        keys.any(|(key, _)| Role::of_section(key, phase).is_some_and(|it| it.0 == role))
    };
    let roles = [Role::Input, Role::Parameter, Role::Output].into_iter();
    roles.filter(|&role| records.iter().any(|record| has(record, role))).collect()
}
