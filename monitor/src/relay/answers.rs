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
use super::moment::Moment;
use crate::control::ControlDir;
use crate::inbox::INBOX_LIFETIME;
use crate::replies::{Collector, ReplyStore};
use crate::settings::Settings;

/// How long an answer is looked for, since a query may wait for the end of a long step.
const PATIENCE: Duration = Duration::from_secs(3600);
/// How many of this host's own requests may still get answers.
const REMEMBERED: usize = 256;

/// A request from another host, and the ranks here that have yet to answer it.
#[derive(Serialize, Deserialize)]
struct Owed {
    id: Id,
    shelf: ReplyStore,
    seat: u32,
    #[serde(skip)]
    collector: Option<Collector>,
    awaited: Vec<Token>,
    since: Moment,
}

#[derive(Serialize, Deserialize)]
pub struct Answers {
    owed: Vec<Owed>,
    /// Answers to any other id are not written, whatever the store says.
    asked: Vec<(Id, ReplyStore, Moment)>,
    /// Keys that hold the job's data. Their reader removes them, unless it has died.
    sent: Vec<(String, Moment)>,
    feed: Feed,
    seat: u32,
}

impl Answers {
    pub fn new(seat: u32) -> Self {
        let feed = Feed::new(feed_of(seat), 0);
        Self { owed: Vec::new(), asked: Vec::new(), sent: Vec::new(), feed, seat }
    }

    /// Notes that the host in `seat` wants what the processes `awaited` put on `shelf` for `id`.
    pub fn owe(&mut self, id: Id, shelf: ReplyStore, seat: u32, awaited: Vec<Token>) {
        self.owed.push(Owed { id, shelf, seat, collector: None, awaited, since: Moment::now() });
    }

    /// Whether the answer of the process `token` has yet to be sent.
    pub fn awaits(&self, token: Token) -> bool {
        self.owed.iter().any(|owed| owed.awaited.contains(&token))
    }

    /// Notes that this host is about to pass on `id`.
    pub fn expect(&mut self, store: &mut dyn Store, id: Id, shelf: ReplyStore) -> io::Result<()> {
        if self.asked.is_empty() {
            self.feed.cursor = store.add(&feed_of(self.seat), 0)? as u32;
        }
        self.asked.insert(0, (id, shelf, Moment::now()));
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
        for Owed { id, shelf, seat, collector, awaited, since } in &mut self.owed {
            let collector = collector
                .get_or_insert_with(|| Collector::new(*shelf, id.clone()).among(awaited.clone()));
            for (label, answer) in collector.collect(control) {
                let key = feed::append(store, feed_of(*seat), &entry(label, &answer)?)?;
                self.sent.push((key, Moment::now()));
            }
            // One look can miss a rank, so a missing one is given as long as a message is.
            let may_answer =
                |token| since.elapsed() < INBOX_LIFETIME || live.iter().any(|it| it.token == token);
            awaited.retain(|&token| !collector.has(token) && may_answer(token));
        }
        self.owed.retain(|owed| !owed.awaited.is_empty() && owed.since.elapsed() < PATIENCE);
        let mut unread = self.sent.extract_if(.., |(_, at)| at.elapsed() > INBOX_LIFETIME);
        unread.try_for_each(|(key, _)| store.delete(&key))
    }

    /// Moves the answers that other hosts have sent from the store to their shelves.
    pub fn collect(&mut self, store: &mut dyn Store, settings: &Settings) -> io::Result<()> {
        self.asked.retain(|(.., at)| at.elapsed() < PATIENCE);
        if self.asked.is_empty() {
            return Ok(());
        }
        let head = store.add(&feed_of(self.seat), 0)? as u32;
        for (number, answer) in self.feed.read::<Value>(store, head)? {
            store.delete(&self.feed.key(number))?;
            if let Ok(Label { id, rank, .. }) = Label::deserialize(&answer)
                && let Some((_, shelf, _)) = self.asked.iter().find(|(asked, ..)| *asked == id)
                && let Err(error) = shelf.put(&settings.control, &id, rank, &answer)
            {
                let text = format!("cannot write the answer of rank {rank} to {id}: {error}");
                settings.logger.error(&text);
            }
        }
        Ok(())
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

fn feed_of(seat: u32) -> String {
    format!("answers/{seat}")
}
