//! The files of one step on one rank, in msprobe's layout.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;

use dyn_prof_analysis::dump::{ENTRIES, FORMAT, JOURNAL, PARENTS, STACKS, TENSORS};
use dyn_prof_analysis::tensor::Tensor;
use dyn_prof_analysis::tensor::file::Format;
use dyn_prof_monitor::control::result_names;
use dyn_prof_os::dir::Dir;
use dyn_prof_protocol::request::Level;
use serde_json::{Value, json};

use super::Entry;
use super::names::Names;
use crate::Capture;
use crate::capture::Spool;
use crate::tensor_files::write_tensor;

/// More than the header of a tensor's file takes.
const TENSOR_HEADER: usize = 1024;

/// If their directory fails, they go on in the next that works.
pub struct StepFiles {
    capture: Capture,
    step: u64,
    step_dir: StepDir,
    names: Names,
    entries: Members,
    parents: Members,
    journal: Spool,
    /// The names of the entries that have each stack, as the inside of a JSON array.
    stacks: BTreeMap<usize, String>,
    /// What the files may still take, with the journal and with what is yet to be written.
    room: u64,
    tensor_count: usize,
    tensor_bytes: u64,
    has_lost_tensors: bool,
}

/// A rank's directory for a step, which no other process has.
struct StepDir {
    dir: Dir,
    tensors: Option<Dir>,
    /// How the journal and the entries begin: a JSON object that is still open.
    header: String,
}

/// A JSON object, written a member at a time.
struct Members {
    file: Spool,
    count: u64,
}

pub struct Done {
    pub paths: Vec<PathBuf>,
    pub entries: u64,
    pub bytes: u64,
    pub has_lost_tensors: bool,
}

impl StepDir {
    fn make(results: &Dir, capture: &Capture, step: u64) -> io::Result<Self> {
        let options = &capture.spec().request.dump;
        results.check_writable()?;
        let parent = results.make_child(format!("step{step}"))?;
        let dir = parent.make_new_child(result_names(capture.rank(), ""))?;
        let saves = options.tensors || !options.tensor_list.is_empty();
        let tensors = saves.then(|| dir.make_child(TENSORS)).transpose()?;
        let mut header = json!({
            "format": FORMAT,
            "task": if options.tensors { "tensor" } else { "statistics" },
            "level": options.level,
            "framework": "pytorch",
            "dump_data_dir": tensors.as_ref().map(|dir| dir.path().to_string_lossy()),
        })
        .to_string();
        header.pop();
        Ok(Self { dir, tensors, header })
    }

    /// Copies the tensors that are still in `other`, and counts them.
    fn copy_tensors(&self, other: &Self) -> io::Result<usize> {
        let Some((to, from)) = self.tensors.as_ref().zip(other.tensors.as_ref()) else {
            return Ok(0);
        };
        let mut count = 0;
        for name in from.names().unwrap_or_default() {
            let Ok(mut source) = from.open_file(&name) else { continue };
            let mut draft = to.draft()?;
            io::copy(&mut source, &mut draft.file)?;
            draft.publish([name])?;
            count += 1;
        }
        Ok(count)
    }
}

impl StepFiles {
    pub fn begin(capture: &Capture, step: u64, room: u64) -> io::Result<Self> {
        capture.write_results(|results| {
            let step_dir = StepDir::make(results, capture, step)?;
            let StepDir { dir, header, .. } = &step_dir;
            let mut journal = Spool::new(dir)?;
            journal.push(format!("{header}}}\n"));
            journal.publish([JOURNAL.to_owned()])?;
            Ok(Self {
                capture: capture.clone(),
                step,
                names: Names::default(),
                entries: Members::begin(dir, &format!(r#"{header},"data":{{"#))?,
                parents: Members::begin(dir, "{")?,
                journal,
                stacks: BTreeMap::new(),
                room: room.saturating_sub(3 * header.len() as u64),
                tensor_count: 0,
                tensor_bytes: 0,
                has_lost_tensors: false,
                step_dir,
            })
        })
    }

    /// Runs `write`, and if that fails, again once all is in a directory that works.
    fn write_or_move<T>(&mut self, write: impl Fn(&mut Self) -> io::Result<T>) -> io::Result<T> {
        write(self).or_else(|error| {
            let mut fault = Some(error).filter(|_| self.step_dir.dir.is_in_place());
            self.capture.clone().write_results(|results| {
                // One that was removed can be made again, where one that is full cannot.
                fault.take().map_or(Ok(()), Err)?;
                self.move_to(results)?;
                write(self)
            })
        })
    }

    fn move_to(&mut self, results: &Dir) -> io::Result<()> {
        let (old, new) = (&self.step_dir, StepDir::make(results, &self.capture, self.step)?);
        let mut journal = self.journal.copy_to(&new.dir, old.header.len(), &new.header)?;
        let entries = self.entries.file.copy_to(&new.dir, old.header.len(), &new.header)?;
        let parents = self.parents.file.copy_to(&new.dir, 0, "")?;
        self.has_lost_tensors |= new.copy_tensors(old)? < self.tensor_count;
        journal.publish([JOURNAL.to_owned()])?;
        // What is left there would pass for a step that was cut short.
        let _ = (old.dir.remove(JOURNAL), old.dir.remove_child(TENSORS));
        (self.step_dir, self.journal) = (new, journal);
        (self.entries.file, self.parents.file) = (entries, parents);
        Ok(())
    }

    /// Returns whether there was room for it.
    pub fn add(&mut self, entry: Entry, stacks: &[Vec<String>]) -> io::Result<bool> {
        let Entry { name, parent, stack, value } = entry;
        let name = self.names.claim(name);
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

        self.journal.push(lines + "\n");
        self.entries.add(&key, &value);
        // Only modules are parents.
        if self.capture.spec().request.dump.level != Level::L1 {
            self.parents.add(&key, &parent);
        }
        if let Some(stack) = stack {
            let names = self.stacks.entry(stack).or_default();
            names.extend([if names.is_empty() { "" } else { "," }, &key]);
        }
        self.write_or_move(|files| {
            [&mut files.journal, &mut files.entries.file, &mut files.parents.file]
                .into_iter()
                .try_for_each(Spool::flush_if_full)
        })?;
        Ok(true)
    }

    /// Returns whether there was room for it.
    pub fn save(&mut self, name: &str, format: Format, tensor: &Tensor) -> io::Result<bool> {
        let fits = (tensor.bytes.len() + TENSOR_HEADER) as u64 <= self.room;
        self.write_or_move(|files| {
            let Some(tensors) = files.step_dir.tensors.as_ref().filter(|_| fits) else {
                return Ok(false);
            };
            let bytes = write_tensor(tensors, name, format, tensor)?;
            files.tensor_count += 1;
            files.tensor_bytes += bytes;
            files.room = files.room.saturating_sub(bytes);
            Ok(true)
        })
    }

    /// Puts what has been added where it outlives the process.
    pub fn flush(&mut self) -> io::Result<()> {
        self.write_or_move(|files| files.journal.flush())
    }

    pub fn finish(mut self, is_complete: bool, stacks: &[Vec<String>]) -> io::Result<Done> {
        // First, since a move may find that the step is no longer complete.
        self.write_or_move(|files| match files.step_dir.dir.is_in_place() {
            true => files.journal.flush(),
            false => Err(io::ErrorKind::NotFound.into()),
        })?;
        let is_complete = is_complete && !self.has_lost_tensors;
        self.parents.end("");
        self.entries.end(&format!(",\"complete\":{is_complete}}}"));
        self.write_or_move(|files| files.publish(stacks))
    }

    fn publish(&mut self, stacks: &[Vec<String>]) -> io::Result<Done> {
        let mut by_stack = Members::begin(&self.step_dir.dir, "{")?;
        for (number, names) in &self.stacks {
            let frames = json!(stacks.get(*number));
            by_stack.add(&format!("\"{number}\""), &format!("[[{names}],{frames}]"));
            by_stack.file.flush_if_full()?;
        }
        by_stack.end("");
        let (entries, has_lost_tensors) = (self.entries.count, self.has_lost_tensors);
        let mut done =
            Done { paths: Vec::new(), entries, bytes: self.tensor_bytes, has_lost_tensors };
        // The entries are last, so that whoever finds them finds the others.
        let all =
            [(&mut by_stack, STACKS), (&mut self.parents, PARENTS), (&mut self.entries, ENTRIES)];
        for (members, name) in all {
            done.bytes += members.file.bytes();
            done.paths.push(members.file.publish([name.to_owned()])?);
        }
        done.paths.rotate_right(1);
        done.paths.extend(self.step_dir.tensors.as_ref().map(|dir| dir.path().to_owned()));
        self.step_dir.dir.remove(JOURNAL).map(|()| done)
    }
}

impl Members {
    /// `head` is the file's text up to the object's first member.
    fn begin(dir: &Dir, head: &str) -> io::Result<Self> {
        let mut file = Spool::new(dir)?;
        file.push(head);
        Ok(Self { file, count: 0 })
    }

    /// Both are JSON.
    fn add(&mut self, key: &str, value: &str) {
        let separator = if self.count > 0 { ",\n" } else { "\n" };
        [separator, key, ":", value].into_iter().for_each(|part| self.file.push(part));
        self.count += 1;
    }

    /// `tail` is the file's text after the object.
    fn end(&mut self, tail: &str) {
        self.file.push(format!("\n}}{tail}\n"));
    }
}
