//! Stacks and replies on their way back to the host that passed the request on.

use std::io;
use std::time::Duration;

use dyn_prof_protocol::id::{Id, Token};
use dyn_prof_protocol::query::{Label, Reply};
use dyn_prof_protocol::status::RankStatus;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Store;
use super::feed::{self, ENTRY_BYTES, Feed};
use super::host_instant::HostInstant;
use crate::control::ControlDir;
use crate::inbox::INBOX_LIFETIME;
use crate::replies::{Collector, ReplyStore};
use crate::settings::Settings;

/// How long an answer is looked for, since a query may wait for the end of a long step.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(3600);
/// How many of this host's own requests may still get answers.
const REMEMBERED: usize = 256;

/// A request from another host, and the ranks here that have yet to answer it.
#[derive(Serialize, Deserialize)]
struct Owed {
    id: Id,
    reply_store: ReplyStore,
    host_number: u32,
    #[serde(skip)]
    collector: Option<Collector>,
    awaited: Vec<Token>,
    since: HostInstant,
}

#[derive(Serialize, Deserialize)]
pub struct Answers {
    owed: Vec<Owed>,
    /// Answers to any other id are not written, whatever the store says.
    asked: Vec<(Id, ReplyStore, HostInstant)>,
    /// Keys that hold the job's data. Their reader removes them, unless it has died.
    sent: Vec<(String, HostInstant)>,
    feed: Feed,
}

impl Answers {
    pub fn new(host_number: u32) -> Self {
        let feed = Feed::new(feed_of(host_number), 0);
        Self { owed: Vec::new(), asked: Vec::new(), sent: Vec::new(), feed }
    }

    /// Notes that the host `host_number` wants the answers of the processes `awaited` to `id`.
    pub fn owe(&mut self, id: Id, reply_store: ReplyStore, host_number: u32, awaited: Vec<Token>) {
        self.owed.push(Owed {
            id,
            reply_store,
            host_number,
            collector: None,
            awaited,
            since: HostInstant::now(),
        });
    }

    /// Whether the answer of the process `token` has yet to be sent.
    pub fn awaits(&self, token: Token) -> bool {
        self.owed.iter().any(|owed| owed.awaited.contains(&token))
    }

    /// Notes that this host is about to pass on `id`.
    pub fn expect(
        &mut self,
        store: &mut dyn Store,
        id: Id,
        reply_store: ReplyStore,
    ) -> io::Result<()> {
        if self.asked.is_empty() {
            self.feed.skip_to_end(store)?;
        }
        self.asked.insert(0, (id, reply_store, HostInstant::now()));
        self.asked.truncate(REMEMBERED);
        Ok(())
    }

    /// Sends the answers that have been written since last time. `live` are the ranks now.
    pub fn send(
        &mut self,
        store: &mut dyn Store,
        control: &ControlDir,
        live: &[RankStatus],
    ) -> io::Result<()> {
        for Owed { id, reply_store, host_number, collector, awaited, since } in &mut self.owed {
            let collector = collector.get_or_insert_with(|| {
                Collector::new(*reply_store, id.clone()).among(awaited.clone())
            });
            for (label, answer) in collector.collect(control) {
                let key = feed::append(store, feed_of(*host_number), &entry(label, &answer)?)?;
                self.sent.push((key, HostInstant::now()));
            }
            // One look can miss a rank, so a missing one is given as long as a message is.
            let may_answer =
                |token| since.elapsed() < INBOX_LIFETIME || live.iter().any(|it| it.token == token);
            awaited.retain(|&token| !collector.has(token) && may_answer(token));
        }
        self.owed.retain(|owed| !owed.awaited.is_empty() && owed.since.elapsed() < ANSWER_TIMEOUT);
        let mut unread = self.sent.extract_if(.., |(_, at)| at.elapsed() > INBOX_LIFETIME);
        unread.try_for_each(|(key, _)| store.delete(&key))
    }

    /// Moves the answers that other hosts have sent from the store to the control directory.
    pub fn collect(&mut self, store: &mut dyn Store, settings: &Settings) -> io::Result<()> {
        self.asked.retain(|(.., at)| at.elapsed() < ANSWER_TIMEOUT);
        if self.asked.is_empty() {
            return Ok(());
        }
        self.feed.drain(store, |answers: Vec<Value>| {
            for answer in answers {
                if let Ok(Label { id, rank, .. }) = Label::deserialize(&answer)
                    && let Some((_, replies, _)) = self.asked.iter().find(|it| it.0 == id)
                    && let Err(error) = replies.put(&settings.control, &id, rank, &answer)
                {
                    let text = format!("cannot write the answer of rank {rank} to {id}: {error}");
                    settings.logger.error(&text);
                }
            }
        })
    }
}

/// `answer` as the store carries it. A reply that is too large gives way to one that says so.
fn entry(label: Label, answer: &Value) -> serde_json::Result<Vec<u8>> {
    let entry = serde_json::to_vec(answer)?;
    if entry.len() <= ENTRY_BYTES {
        return Ok(entry);
    }
    let why = "its answer is too large for the job's store; ask for less, or ask on its host";
    serde_json::to_vec(&Reply { label, result: Err(why.to_owned()) })
}

fn feed_of(host_number: u32) -> String {
    format!("answers/{host_number}")
}
