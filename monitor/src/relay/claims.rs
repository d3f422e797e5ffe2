//! Choosing the one host that passes on what several have seen: a save, or a trigger's firing.

use std::io;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Store;
use super::copies::{Copies, Save};
use super::feed::decode;
use super::host_instant::HostInstant;

/// A key of the store that holds the latest of one kind.
#[derive(Serialize, Deserialize)]
pub struct Claims {
    key: [String; 1],
    copies: Copies,
}

impl Claims {
    pub fn new(store: &mut dyn Store, key: &str) -> io::Result<Self> {
        let key = [key.to_owned()];
        let latest = store.get(&key)?.pop().flatten();
        Ok(Self { copies: Copies::after(latest.as_deref().and_then(decode)), key })
    }

    /// Notes one that another host passed on.
    pub fn hear(&mut self, save: Save) {
        self.copies.hear(save, HostInstant::now());
    }

    /// Makes `own` the latest, unless it is a copy of that. Says whether it did.
    pub fn claim(&mut self, store: &mut dyn Store, own: Save, skew: Duration) -> io::Result<bool> {
        let claim = serde_json::to_vec(&own)?;
        for _ in 0..8 {
            let latest = store.get(&self.key)?.pop().flatten().unwrap_or_default();
            decode(&latest).into_iter().for_each(|save| self.hear(save));
            if self.copies.is_copy(&own, skew, HostInstant::now()) {
                return Ok(false);
            }
            if store.compare_set(&self.key[0], &latest, &claim)? == claim {
                break;
            }
        }
        self.copies = Copies::after(Some(own));
        Ok(true)
    }
}
