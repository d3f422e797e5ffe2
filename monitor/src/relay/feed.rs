//! Numbered entries in the store. A writer takes a number and then sets its key.

use std::io;
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Store;

/// How many entries a reader takes at once, and how far back it ever looks.
const BACKLOG: u32 = 4096;
/// A writer that has not set its entry by now died first.
const ABANDONED: Duration = Duration::from_secs(5);
/// More than any entry of ours.
pub const ENTRY_BYTES: usize = 4 << 20;

/// A reader's place.
#[derive(Serialize, Deserialize)]
pub struct Feed {
    name: String,
    /// The number of the last entry that was read.
    pub cursor: u32,
    #[serde(skip)]
    awaited_since: Option<Instant>,
}

impl Feed {
    pub fn new(name: String, cursor: u32) -> Self {
        Self { name, cursor, awaited_since: None }
    }

    /// Passes over all that has been [appended](append) so far.
    pub fn skip_to_end(&mut self, store: &mut dyn Store) -> io::Result<()> {
        self.head(store).map(|head| self.cursor = head)
    }

    /// Has `keep` take what has been [appended](append) since last time. Only then does it leave the
    /// store, which may fail at any call.
    pub fn drain<T: DeserializeOwned>(
        &mut self,
        store: &mut dyn Store,
        keep: impl FnOnce(Vec<T>),
    ) -> io::Result<()> {
        let head = self.head(store)?;
        let (numbers, entries): (Vec<_>, _) = self.read::<T>(store, head)?.into_iter().unzip();
        keep(entries);
        numbers.into_iter().try_for_each(|number| store.delete(&self.key(number)))
    }

    fn head(&self, store: &mut dyn Store) -> io::Result<u32> {
        Ok(store.add(&self.name, 0)? as u32)
    }

    pub fn key(&self, number: u32) -> String {
        format!("{}/{number}", self.name)
    }

    /// The entries up to `head` that are there, with their numbers. Malformed ones are passed over.
    pub fn read<T: DeserializeOwned>(
        &mut self,
        store: &mut dyn Store,
        head: u32,
    ) -> io::Result<Vec<(u32, T)>> {
        // A head behind us is a new store.
        self.cursor = self.cursor.clamp(head.saturating_sub(BACKLOG), head);
        let keys: Vec<_> = (self.cursor..head).map(|before| self.key(before + 1)).collect();
        let values = if keys.is_empty() { Vec::new() } else { store.get(&keys)? };
        let gave_up = self.awaited_since.is_some_and(|since| since.elapsed() > ABANDONED);
        let mut entries = Vec::new();
        for value in values.into_iter().take(keys.len()) {
            if value.is_none() && !gave_up {
                self.awaited_since.get_or_insert_with(Instant::now);
                break;
            }
            (self.cursor, self.awaited_since) = (self.cursor + 1, None);
            entries.extend(value.as_deref().and_then(decode).map(|entry| (self.cursor, entry)));
        }
        Ok(entries)
    }
}

/// Adds `entry` to the feed `name`, whose head is the counter of that name, and returns its key.
pub fn append(store: &mut dyn Store, name: String, entry: &[u8]) -> io::Result<String> {
    let number = store.add(&name, 1)? as u32;
    let feed = Feed::new(name, 0);
    store.set(&feed.key(number), entry)?;
    // A set has no reply, and the caller is about to forget the entry.
    feed.head(store).map(|_| feed.key(number))
}

/// A value from the store, which anyone may have written.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    serde_json::from_slice(bytes.get(..ENTRY_BYTES).unwrap_or(bytes)).ok()
}
