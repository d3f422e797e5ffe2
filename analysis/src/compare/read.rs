//! The files of one rank's step, ours or msprobe's.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value as Json};

use super::Error;
use super::entry::{Entry, Role};

/// The newest layout that this reader knows.
const FORMAT: u64 = 1;

type Frames = Rc<[String]>;

#[derive(Debug, Default)]
pub struct Dump {
    /// In order of completion.
    pub entries: Vec<Entry>,
    pub level: Option<String>,
    pub is_msprobes: bool,
    pub is_cut_short: bool,
    pub warnings: Vec<String>,
    dir: PathBuf,
    stacks: HashMap<String, Frames>,
    parents: HashMap<String, Option<String>>,
}

#[derive(Deserialize)]
struct Head {
    format: Option<u64>,
    level: Option<String>,
    complete: Option<bool>,
    data: Option<Map<String, Json>>,
}

/// A line after the first in `dump.partial.jsonl`.
#[derive(Deserialize)]
struct Line {
    stack: Option<Json>,
    frames: Option<Vec<String>>,
    name: Option<String>,
    parent: Option<String>,
    entry: Option<Map<String, Json>>,
}

/// A value in `stack.json`: under an id, or in older files under an entry's name.
#[derive(Deserialize)]
#[serde(untagged)]
enum Stack {
    Shared(Vec<String>, Vec<String>),
    Own(Option<Vec<String>>),
}

impl Dump {
    pub fn read(path: &Path) -> Result<Self, Error> {
        let text = fs::read(path).map_err(|error| Error::unreadable(path, &error))?;
        let is_partial = path.extension().is_some_and(|it| it == "jsonl");
        let mut lines = text.split(|&byte| is_partial && byte == b'\n');
        let head = lines.next().unwrap_or_default();
        let no_dump = |why: String| Error::NoDump { path: path.to_owned(), why };
        let head: Head =
            serde_json::from_slice(&strict(head)).map_err(|it| no_dump(it.to_string()))?;
        if let Some(format) = head.format.filter(|&format| format > FORMAT) {
            return Err(Error::Newer { path: path.to_owned(), format });
        }
        let mut dump = Self {
            level: head.level,
            is_msprobes: head.format.is_none(),
            is_cut_short: is_partial || head.complete == Some(false),
            dir: path.parent().unwrap_or(path).to_owned(),
            ..Self::default()
        };
        if is_partial {
            dump.add_lines(lines).map_err(no_dump)?;
        } else {
            let data = head.data.ok_or_else(|| no_dump("it has no `data`".into()))?;
            dump.add_data(data).map_err(no_dump)?;
            dump.add_stacks_and_parents();
        }
        if dump.is_cut_short {
            dump.warnings.push(format!("{} holds only a part of its step", path.display()));
        } else if dump.entries.is_empty() {
            dump.warnings.push(format!("{} has no entries", path.display()));
        }
        Ok(dump)
    }

    /// Whether values of this role were recorded, which `data_mode` decides.
    pub fn has(&self, role: Role) -> bool {
        self.entries.iter().any(|entry| entry.roles.contains(&role))
    }

    /// The frames from which `entry` was called, innermost first.
    pub fn stack(&self, entry: &str) -> Option<&[String]> {
        self.stacks.get(entry).map(Rc::as_ref)
    }

    pub fn parent(&self, entry: &str) -> Option<&str> {
        self.parents.get(entry)?.as_deref()
    }

    /// Whether `inner` ran as a part of `outer`.
    pub fn encloses(&self, outer: &str, inner: &str) -> bool {
        let ancestors = std::iter::successors(self.parent(inner), |it| self.parent(it));
        // A damaged file can make a circle.
        ancestors.take(self.parents.len()).any(|ancestor| ancestor == outer)
    }

    /// Where the values called `file` are. No name leads out of the dump.
    pub fn tensor_path(&self, file: &str) -> Option<PathBuf> {
        Some(self.dir.join("dump_tensor_data").join(Path::new(file).file_name()?))
    }

    fn add_data(&mut self, data: Map<String, Json>) -> Result<(), String> {
        for (name, entry) in data {
            let Json::Object(sections) = entry else {
                return Err(format!("its entry {name} is not an object"));
            };
            self.entries.push(Entry::new(name, sections));
        }
        Ok(())
    }

    fn add_lines<'a>(&mut self, lines: impl Iterator<Item = &'a [u8]>) -> Result<(), String> {
        let mut stacks: HashMap<Json, Frames> = HashMap::new();
        let mut lines = lines.zip(2..).filter(|(line, _)| !line.is_empty()).peekable();
        while let Some((line, number)) = lines.next() {
            match serde_json::from_slice(line) {
                Ok(Line { stack: Some(id), frames: Some(frames), .. }) => {
                    stacks.insert(id, frames.into());
                }
                Ok(Line { name: Some(name), entry: Some(sections), stack, parent, .. }) => {
                    let frames = stack.and_then(|id| stacks.get(&id));
                    self.stacks.extend(frames.map(|frames| (name.clone(), frames.clone())));
                    self.parents.insert(name.clone(), parent);
                    self.entries.push(Entry::new(name, sections));
                }
                Err(_) if lines.peek().is_some() => {
                    return Err(format!("line {number} is damaged"));
                }
                // The process died while it wrote the last line, or a later writer knows more kinds.
                _ => {}
            }
        }
        Ok(())
    }

    fn add_stacks_and_parents(&mut self) {
        self.parents = self.beside("construct.json");
        for (key, stack) in self.beside::<HashMap<String, Stack>>("stack.json") {
            let (names, frames) = match stack {
                Stack::Shared(names, frames) => (names, Frames::from(frames)),
                Stack::Own(frames) => (vec![key], frames.unwrap_or_default().into()),
            };
            self.stacks.extend(names.into_iter().map(|name| (name, frames.clone())));
        }
    }

    /// A file that a comparison can do without.
    fn beside<T: DeserializeOwned + Default>(&mut self, name: &str) -> T {
        let path = self.dir.join(name);
        if !path.is_file() {
            return T::default();
        }
        let read = fs::read(&path).and_then(|text| Ok(serde_json::from_slice(&text)?));
        read.unwrap_or_else(|error| {
            self.warnings.push(format!("{} is left out: {error}", path.display()));
            T::default()
        })
    }
}

/// `text` with quotes around the bare `NaN`, `Infinity` and `-Infinity` that Python writes.
fn strict(text: &[u8]) -> Cow<'_, [u8]> {
    const WORDS: [&[u8]; 3] = [b"NaN", b"Infinity", b"-Infinity"];
    let mut quoted = Vec::new();
    let (mut copied, mut at, mut in_string) = (0, 0, false);
    while let Some(byte) = text.get(at) {
        match byte {
            b'"' => in_string = !in_string,
            b'\\' => at += 1,
            b'N' | b'I' | b'-' if !in_string => {
                if let Some(word) = WORDS.iter().find(|word| text[at..].starts_with(word)) {
                    quoted.extend([&text[copied..at], b"\"", word, b"\""].concat());
                    copied = at + word.len();
                    at = copied;
                    continue;
                }
            }
            _ => {}
        }
        at += 1;
    }
    if quoted.is_empty() { text.into() } else { [&quoted, &text[copied..]].concat().into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_bare_words_are_quoted() {
        let text = br#"[NaN,-Infinity, -1, "NaN \" Infinity \\", Infinity]"#;
        let expected = br#"["NaN","-Infinity", -1, "NaN \" Infinity \\", "Infinity"]"#;
        assert_eq!(*strict(text), *expected);
    }
}
