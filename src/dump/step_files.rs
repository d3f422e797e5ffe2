//! The files of one step on one rank, in msprobe's layout.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use dyn_prof_analysis::dump::{ENTRIES, FORMAT, JOURNAL, PARENTS, STACKS, TENSORS};
use dyn_prof_analysis::tensor::Tensor;
use dyn_prof_analysis::tensor::file::{self, Format};
use dyn_prof_monitor::dir::{Dir, Draft};
use dyn_prof_monitor::request::{DumpOptions, Level};
use serde_json::{Value, json};

use super::Entry;

/// How much of each file is kept in memory between writes.
const BUFFER: usize = 1 << 16;
/// More than the header of a tensor's file takes.
const TENSOR_HEADER: usize = 1024;

pub struct StepFiles<'a> {
    dir: &'a Dir,
    tensors: Option<Dir>,
    entries: Members<'a>,
    parents: Members<'a>,
    /// Whether there are modules to be parents.
    has_parents: bool,
    journal: BufWriter<File>,
    /// The names of the entries that have each stack, as the inside of a JSON array.
    stacks: BTreeMap<usize, String>,
    /// What the files may still take, with the journal and with what is yet to be written.
    room: u64,
    tensor_bytes: u64,
}

/// A JSON object, written a member at a time.
struct Members<'a> {
    draft: Draft<'a>,
    unwritten: Vec<u8>,
    count: u64,
}

pub struct Done {
    pub paths: Vec<PathBuf>,
    pub entries: u64,
    pub bytes: u64,
}

impl<'a> StepFiles<'a> {
    pub fn begin(dir: &'a Dir, options: &DumpOptions, room: u64) -> io::Result<Self> {
        let saves = options.tensors || !options.tensor_list.is_empty();
        let tensors = saves.then(|| dir.make_child(TENSORS)).transpose()?;
        let header = json!({
            "format": FORMAT,
            "task": if options.tensors { "tensor" } else { "statistics" },
            "level": options.level,
            "framework": "pytorch",
            "dump_data_dir": tensors.as_ref().map(|dir| dir.path().to_string_lossy()),
        })
        .to_string();
        let mut journal = BufWriter::with_capacity(BUFFER, dir.create(JOURNAL)?);
        writeln!(journal, "{header}")?;
        Ok(Self {
            dir,
            tensors,
            entries: Members::begin(dir, &format!(r#"{},"data":{{"#, &header[..header.len() - 1]))?,
            parents: Members::begin(dir, "{")?,
            has_parents: options.level != Level::L1,
            journal,
            stacks: BTreeMap::new(),
            room: room.saturating_sub(3 * header.len() as u64),
            tensor_bytes: 0,
        })
    }

    /// Returns whether there was room for it.
    pub fn add(&mut self, entry: Entry, stacks: &[Vec<String>]) -> io::Result<bool> {
        let Entry { name, parent, stack, value } = entry;
        let (key, parent) = (Value::from(name).to_string(), Value::from(parent).to_string());
        let (value, number) = (serde_json::to_string(&value)?, Value::from(stack));
        let new_stack = stack.filter(|it| !self.stacks.contains_key(it));
        let mut lines = new_stack.map_or_else(String::new, |stack| {
            format!("{}\n", json!({"stack": stack, "frames": stacks.get(stack)}))
        });
        lines += &format!(r#"{{"name":{key},"parent":{parent},"stack":{number},"entry":{value}}}"#);
        // The three files hold what the journal does, and the name twice more.
        let Some(room) = self.room.checked_sub(2 * (lines.len() + key.len()) as u64) else {
            return Ok(false);
        };
        self.room = room;

        writeln!(self.journal, "{lines}")?;
        self.entries.add(&key, &value)?;
        if self.has_parents {
            self.parents.add(&key, &parent)?;
        }
        if let Some(stack) = stack {
            let names = self.stacks.entry(stack).or_default();
            names.extend([if names.is_empty() { "" } else { "," }, &key]);
        }
        Ok(true)
    }

    /// Returns whether there was room for it.
    pub fn save(&mut self, name: &str, format: Format, tensor: &Tensor) -> io::Result<bool> {
        let fits = (tensor.bytes.len() + TENSOR_HEADER) as u64 <= self.room;
        let Some(tensors) = self.tensors.as_ref().filter(|_| fits) else { return Ok(false) };
        let draft = tensors.draft()?;
        let mut output = BufWriter::new(&draft.file);
        file::write(format, tensor, &mut output)?;
        let bytes = output.into_inner()?.metadata()?.len();
        self.tensor_bytes += bytes;
        self.room = self.room.saturating_sub(bytes);
        draft.publish([name.to_owned()]).map(|_| true)
    }

    /// Puts what has been added where it outlives the process.
    pub fn flush(&mut self) -> io::Result<()> {
        self.journal.flush()
    }

    pub fn finish(mut self, is_complete: bool, stacks: &[Vec<String>]) -> io::Result<Done> {
        self.flush()?;
        let mut by_stack = Members::begin(self.dir, "{")?;
        for (number, names) in self.stacks {
            let frames = json!(stacks.get(number));
            by_stack.add(&format!("\"{number}\""), &format!("[[{names}],{frames}]"))?;
        }
        let mut done =
            Done { paths: Vec::new(), entries: self.entries.count, bytes: self.tensor_bytes };
        by_stack.publish(STACKS, "", &mut done)?;
        self.parents.publish(PARENTS, "", &mut done)?;
        // Last, so that whoever finds it finds the others.
        self.entries.publish(ENTRIES, &format!(",\"complete\":{is_complete}}}"), &mut done)?;
        done.paths.rotate_right(1);
        done.paths.extend(self.tensors.map(|dir| dir.path().to_owned()));
        self.dir.remove(JOURNAL).map(|()| done)
    }
}

impl<'a> Members<'a> {
    /// `head` is the file's text up to the object's first member.
    fn begin(dir: &'a Dir, head: &str) -> io::Result<Self> {
        Ok(Self { draft: dir.draft()?, unwritten: head.into(), count: 0 })
    }

    /// Both are JSON.
    fn add(&mut self, key: &str, value: &str) -> io::Result<()> {
        let comma = if self.count > 0 { "," } else { "" };
        write!(self.unwritten, "{comma}\n{key}:{value}")?;
        self.count += 1;
        if self.unwritten.len() >= BUFFER {
            self.draft.file.write_all(&self.unwritten)?;
            self.unwritten.clear();
        }
        Ok(())
    }

    /// `tail` is the file's text after the object.
    fn publish(mut self, name: &str, tail: &str, done: &mut Done) -> io::Result<()> {
        writeln!(self.unwritten, "\n}}{tail}")?;
        self.draft.file.write_all(&self.unwritten)?;
        done.bytes += self.draft.file.metadata()?.len();
        done.paths.push(self.draft.publish([name.to_owned()])?);
        Ok(())
    }
}
