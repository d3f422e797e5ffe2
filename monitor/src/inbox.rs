//! The monitor's side of `inbox/`.

use std::collections::HashMap;
use std::io;
use std::time::{Duration, Instant};

use dyn_prof_os::dir::Dir;
use dyn_prof_protocol::message::Message;

use crate::control::read_json;

/// How long a message waits for the monitors: many times the longest interval between polls.
pub const INBOX_LIFETIME: Duration = Duration::from_secs(60);

/// The files that have been read, and when each expires by our own clock.
#[derive(Debug, Default)]
pub struct Inbox {
    expiries: HashMap<String, Instant>,
}

impl Inbox {
    /// Reads the files that are new, and removes those that have expired.
    pub fn collect(&mut self, dir: &Dir, now: Instant) -> Vec<io::Result<Message>> {
        let names = dir.names().unwrap_or_default();
        self.expiries.retain(|name, _| names.binary_search(name).is_ok());
        let mut messages = Vec::new();
        for name in names {
            let is_message = name.ends_with(".json");
            let expiry = *self.expiries.entry(name.clone()).or_insert_with(|| {
                let left = INBOX_LIFETIME.saturating_sub(if is_message {
                    dir.age(&name)
                } else {
                    Duration::ZERO
                });
                if is_message && !left.is_zero() {
                    messages.extend(read(dir, &name).transpose());
                }
                now + left
            });
            if now >= expiry {
                let _ = dir.remove(&name);
            }
        }
        messages
    }
}

/// The message in `name`, or `None` if its writer has taken it back.
fn read(dir: &Dir, name: &str) -> io::Result<Option<Message>> {
    let problem = match read_json::<Message>(dir, name) {
        Ok(message) if message.audience.is_none() => "it names no audience".to_owned(),
        Ok(message) => return Ok(Some(message)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        Err(error) => error.to_string(),
    };
    Err(io::Error::other(format!(
        "ignored {}: {problem}; use the dyn-prof command that came with the job's dyn_prof",
        dir.path().join(name).display()
    )))
}
