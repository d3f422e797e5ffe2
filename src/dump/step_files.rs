//! The files of one step on one rank, in msprobe's layout.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use dyn_prof_analysis::dump::{ENTRIES, FORMAT, JOURNAL, PARENTS, STACKS, TENSORS};
use dyn_prof_analysis::tensor::Tensor;
use dyn_prof_analysis::tensor::file::{self, Format};
use dyn_prof_monitor::control::to_json;
use dyn_prof_monitor::dir::{Dir, Draft};
use dyn_prof_monitor::request::{DumpOptions, Level};
use serde_json::{Map, Value, json};

use super::Entry;

/// How much of `dump.json` is kept in memory between writes.
const BUFFER: usize = 1 << 16;

pub struct StepFiles<'a> {
    dir: &'a Dir,
    tensors: Option<Dir>,
    draft: Draft<'a>,
    unwritten: Vec<u8>,
    journal: BufWriter<File>,
    /// The entries that have each stack.
    stacks: BTreeMap<usize, Vec<String>>,
    /// Unless there are no modules to be parents.
    parents: Option<Map<String, Value>>,
    done: Done,
}

#[derive(Default)]
pub struct Done {
    pub paths: Vec<PathBuf>,
    pub entries: u64,
    pub bytes: u64,
}

impl<'a> StepFiles<'a> {
    pub fn begin(dir: &'a Dir, options: &DumpOptions) -> io::Result<Self> {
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
            draft: dir.draft()?,
            unwritten: format!(r#"{},"data":{{"#, &header[..header.len() - 1]).into_bytes(),
            journal,
            stacks: BTreeMap::new(),
            parents: (options.level != Level::L1).then(Map::new),
            done: Done::default(),
        })
    }

    pub fn bytes(&self) -> u64 {
        self.done.bytes
    }

    pub fn add(&mut self, entry: Entry, stacks: &[Vec<String>]) -> io::Result<()> {
        let Entry { name, parent, stack, value } = entry;
        let (key, value) = (Value::from(name.as_str()), serde_json::to_string(&value)?);
        let comma = if self.done.entries > 0 { "," } else { "" };
        write!(self.unwritten, "{comma}\n{key}:{value}")?;
        self.done.entries += 1;
        if self.unwritten.len() >= BUFFER {
            self.write_entries()?;
        }

        if let Some(stack) = stack {
            if !self.stacks.contains_key(&stack) {
                writeln!(self.journal, "{}", json!({"stack": stack, "frames": stacks.get(stack)}))?;
            }
            self.stacks.entry(stack).or_default().push(name.clone());
        }
        let (parent, stack) = (Value::from(parent), Value::from(stack));
        writeln!(
            self.journal,
            r#"{{"name":{key},"parent":{parent},"stack":{stack},"entry":{value}}}"#
        )?;
        if let Some(parents) = &mut self.parents {
            parents.insert(name, parent);
        }
        Ok(())
    }

    pub fn save(&mut self, name: &str, format: Format, tensor: &Tensor) -> io::Result<()> {
        let Some(tensors) = &self.tensors else { return Ok(()) };
        let draft = tensors.draft()?;
        let mut output = BufWriter::new(&draft.file);
        file::write(format, tensor, &mut output)?;
        self.done.bytes += output.into_inner()?.metadata()?.len();
        draft.publish([name.to_owned()]).map(drop)
    }

    /// Puts what has been added where it outlives the process.
    pub fn flush(&mut self) -> io::Result<()> {
        self.journal.flush()
    }

    pub fn finish(mut self, is_complete: bool, stacks: &[Vec<String>]) -> io::Result<Done> {
        self.flush()?;
        write!(self.unwritten, "\n}},\"complete\":{is_complete}}}\n")?;
        self.write_entries()?;
        let Self { dir, mut done, .. } = self;
        let by_stack: BTreeMap<_, _> = (self.stacks.iter())
            .map(|(number, names)| (number, (names, stacks.get(*number))))
            .collect();
        let parents = self.parents.unwrap_or_default();
        for (name, content) in [(STACKS, to_json(&by_stack)?), (PARENTS, to_json(&parents)?)] {
            done.bytes += content.len() as u64;
            done.paths.push(dir.draft_of(&content)?.publish([name.to_owned()])?);
        }
        // Last, so that whoever finds it finds the others.
        done.paths.insert(0, self.draft.publish([ENTRIES.to_owned()])?);
        done.paths.extend(self.tensors.map(|dir| dir.path().to_owned()));
        dir.remove(JOURNAL).map(|()| done)
    }

    fn write_entries(&mut self) -> io::Result<()> {
        self.draft.file.write_all(&self.unwritten)?;
        self.done.bytes += self.unwritten.len() as u64;
        self.unwritten.clear();
        Ok(())
    }
}
