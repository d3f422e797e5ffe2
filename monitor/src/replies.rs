//! Where ranks leave the answers that are not receipts, one file each.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use dyn_prof_os::dir::Dir;
use dyn_prof_protocol::FORMAT;
use dyn_prof_protocol::id::{Id, Token};
use dyn_prof_protocol::message::Command;
use dyn_prof_protocol::query::{Label, Reply};
use dyn_prof_protocol::stacks::RankStacks;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::control::{ControlDir, REPLIES, STACKS, read_json, result_names, to_json};

/// How long a reply waits for an asker, which reads each as it comes.
const REPLY_LIFETIME: Duration = Duration::from_secs(300);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum ReplyStore {
    /// `stacks/<id>/`, of which the latest are kept.
    Stacks,
    /// `replies/`, whose files last until they are read.
    Replies,
}

/// A kind of answer. Its JSON has the keys of a [`Label`].
pub trait StoredReply: Serialize + DeserializeOwned {
    const STORE: ReplyStore;
}

impl StoredReply for Reply {
    const STORE: ReplyStore = ReplyStore::Replies;
}

impl StoredReply for RankStacks {
    const STORE: ReplyStore = ReplyStore::Stacks;
}

impl ReplyStore {
    /// Where the answers to `command` go, if it has any but receipts.
    pub fn of(command: &Command) -> Option<Self> {
        match command {
            Command::Stacks { .. } => Some(Self::Stacks),
            Command::Query(_) => Some(Self::Replies),
            _ => None,
        }
    }

    /// Saves the answer of `rank` to `id`, and returns its path.
    pub fn put(
        self,
        control: &ControlDir,
        id: &Id,
        rank: u32,
        answer: &impl Serialize,
    ) -> io::Result<PathBuf> {
        let dir = match self {
            Self::Stacks => control.reopen()?.make_child(STACKS)?.make_child(id.as_str())?,
            Self::Replies => control.reopen()?.make_child(REPLIES)?,
        };
        let (prefix, suffix) = self.affixes(id);
        let names = result_names(rank, suffix).map(|name| format!("{prefix}{name}"));
        dir.draft_of(&to_json(answer)?)?.publish(names)
    }

    fn open(self, control: &ControlDir, id: &Id) -> io::Result<Dir> {
        match self {
            Self::Stacks => control.part(STACKS)?.child(id.as_str()),
            Self::Replies => control.part(REPLIES),
        }
    }

    fn affixes(self, id: &Id) -> (String, &'static str) {
        match self {
            Self::Stacks => (String::new(), ".stacks.json"),
            Self::Replies => (format!("{id}."), ".json"),
        }
    }
}

/// Takes the answers to one request as they come, each once.
#[derive(Debug)]
pub struct Collector {
    store: ReplyStore,
    id: Id,
    among: Option<Vec<Token>>,
    read: BTreeSet<String>,
    answered: BTreeSet<Token>,
    faults: BTreeMap<String, String>,
}

impl Collector {
    pub fn new(store: ReplyStore, id: Id) -> Self {
        let (read, answered, faults) = Default::default();
        Self { store, id, among: None, read, answered, faults }
    }

    /// Leaves alone the answers of all processes but `tokens`.
    pub fn among(self, tokens: Vec<Token>) -> Self {
        Self { among: Some(tokens), ..self }
    }

    /// The answers of the processes that had given none before. A reply's file is removed.
    pub fn collect<T: DeserializeOwned>(&mut self, control: &ControlDir) -> Vec<(Label, T)> {
        let Ok(dir) = self.store.open(control, &self.id) else { return Vec::new() };
        let (prefix, suffix) = self.store.affixes(&self.id);
        let mut names = dir.names().unwrap_or_default();
        names.retain(|it| {
            it.starts_with(&prefix) && it.ends_with(suffix) && !self.read.contains(it)
        });
        let mut answers = Vec::new();
        for name in names {
            match read_answer(&dir, &name) {
                Ok((label, _))
                    if self.among.as_ref().is_some_and(|it| !it.contains(&label.token)) =>
                {
                    self.read.insert(name);
                }
                Ok((label, answer)) => {
                    self.faults.remove(&name);
                    if self.answered.insert(label.token) {
                        answers.push((label, answer));
                    }
                    // The name of a removed file may be taken again, by a repeated rank.
                    if self.store == ReplyStore::Stacks || dir.remove(&name).is_err() {
                        self.read.insert(name);
                    }
                }
                Err(error) => {
                    let fault =
                        format!("cannot read {}: {error}", dir.path().join(&name).display());
                    self.faults.insert(name, fault);
                }
            }
        }
        answers
    }

    /// Whether the answer of the process `token` has been taken.
    pub fn has(&self, token: Token) -> bool {
        self.answered.contains(&token)
    }

    /// What is wrong with the files that could not be read.
    pub fn faults(&self) -> Vec<String> {
        self.faults.values().cloned().collect()
    }
}

fn read_answer<T: DeserializeOwned>(dir: &Dir, name: &str) -> io::Result<(Label, T)> {
    let answer: Value = read_json(dir, name)?;
    let label = Label::deserialize(&answer)?;
    if label.format > FORMAT {
        let newer = "it is from a newer dyn_prof; use the command that came with that";
        return Err(io::Error::other(newer));
    }
    Ok((label, serde_json::from_value(answer)?))
}

/// The requests that have saved stacks, oldest first.
pub fn saved_ids(control: &ControlDir) -> Vec<Id> {
    let names = control.part(STACKS).and_then(|dir| dir.names()).unwrap_or_default();
    names.into_iter().filter_map(|name| name.try_into().ok()).collect()
}

/// Removes the replies that nobody came for.
pub fn sweep_replies(control: &ControlDir) {
    let Ok(dir) = control.part(REPLIES) else { return };
    for name in dir.names().unwrap_or_default() {
        if dir.age(&name) > REPLY_LIFETIME {
            let _ = dir.remove(&name);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;
    use dyn_prof_protocol::query::Reply;

    #[test]
    fn a_reply_lasts_until_it_is_read_or_is_old() {
        let root = tempfile::tempdir().unwrap();
        let control = ControlDir::make(&root.path().join("prof")).unwrap();
        let put = |id: &Id, token| {
            let label = Label { format: FORMAT, id: id.clone(), rank: 0, token };
            let reply = Reply { label, result: Ok(token.into()) };
            ReplyStore::Replies.put(&control, id, 0, &reply).unwrap()
        };
        let (asked, other) = (Id::fresh(), Id::fresh());
        let unread = put(&other, 1);
        let mut collector = Collector::new(ReplyStore::Replies, asked.clone());
        for (token, news) in [(1, 1), (2, 1), (2, 0)] {
            let path = put(&asked, token);
            assert_eq!(collector.collect::<Reply>(&control).len(), news);
            assert!(collector.has(token) && !path.exists());
        }

        sweep_replies(&control);
        let file = std::fs::File::options().write(true).open(&unread).unwrap();
        file.set_modified(SystemTime::now() - REPLY_LIFETIME * 2).unwrap();
        sweep_replies(&control);
        assert!(!unread.exists());
    }
}
