//! Receipts on their way back to the host that passed the request on.

use std::collections::BTreeMap;
use std::io;

use dyn_prof_protocol::id::{Id, Ticket, Token};
use dyn_prof_protocol::receipt::Receipt;
use dyn_prof_protocol::status::RankStatus;
use serde::{Deserialize, Serialize};

use super::Store;
use super::feed::{self, Feed};
use crate::control::ControlDir;

/// How many of this host's own requests may still get receipts.
const REMEMBERED: usize = 256;

/// A request from another host, and the ranks here that have yet to answer it.
#[derive(Serialize, Deserialize)]
struct Owed {
    id: Id,
    host_number: u32,
    ticket: Ticket,
    ranks: Vec<Writer>,
}

/// A process, as its receipt names it.
#[derive(Serialize, Deserialize)]
struct Writer {
    token: Token,
    rank: u32,
    pid: u32,
}

#[derive(Serialize, Deserialize)]
pub struct Receipts {
    owed: Vec<Owed>,
    /// Receipts for any other id are not written, whatever the store says.
    asked: Vec<Id>,
    feed: Feed,
}

impl Receipts {
    pub fn new(store: &mut dyn Store, host_number: u32) -> io::Result<Self> {
        let mut feed = Feed::new(feed_of(host_number), 0);
        feed.skip_to_end(store)?;
        Ok(Self { owed: Vec::new(), asked: Vec::new(), feed })
    }

    /// Notes that the host `host_number` wants the receipts of `ranks` for the message with `ticket`.
    pub fn owe(&mut self, id: Id, host_number: u32, ticket: Ticket, ranks: &[RankStatus]) {
        let writer =
            |it: &RankStatus| Writer { token: it.token, rank: it.record.rank, pid: it.record.pid };
        self.owed.push(Owed { id, host_number, ticket, ranks: ranks.iter().map(writer).collect() });
    }

    /// Whether a receipt of the process `token` has yet to be sent.
    pub fn awaits(&self, token: Token) -> bool {
        self.owed.iter().flat_map(|owed| &owed.ranks).any(|it| it.token == token)
    }

    /// Notes that this host passed on `id`.
    pub fn expect(&mut self, id: Id) {
        self.asked.insert(0, id);
        self.asked.truncate(REMEMBERED);
    }

    pub fn has_asked(&self) -> bool {
        !self.asked.is_empty()
    }

    pub fn expects(&self, id: &Id) -> bool {
        self.asked.contains(id)
    }

    /// Sends the receipts that have been written since last time. `live` are the ranks now.
    pub fn send(
        &mut self,
        store: &mut dyn Store,
        control: &ControlDir,
        live: &[RankStatus],
    ) -> io::Result<()> {
        let find = |token: Token| live.iter().find(|rank| rank.token == token);
        for Owed { id, host_number, ticket, ranks } in &mut self.owed {
            let is_through = |writer: &mut Writer| {
                find(writer.token).is_none_or(|now| {
                    writer.rank = now.record.rank;
                    now.record.has_read(*ticket) && !now.record.pending.contains(id)
                })
            };
            let receipts: Vec<_> = ranks
                .extract_if(.., is_through)
                .filter_map(|writer| control.receipt_of(id, writer.rank, writer.pid))
                .collect();
            if !receipts.is_empty() {
                feed::append(store, feed_of(*host_number), &serde_json::to_vec(&receipts)?)?;
            }
        }
        self.owed.retain(|owed| !owed.ranks.is_empty());
        Ok(())
    }

    /// Has `keep` take the receipts that other hosts have sent since last time, by request.
    pub fn collect(
        &mut self,
        store: &mut dyn Store,
        keep: impl Fn(Id, Vec<Receipt>),
    ) -> io::Result<()> {
        if !self.has_asked() {
            return Ok(());
        }
        self.feed.drain(store, |sent: Vec<Vec<Receipt>>| {
            let mut collected: BTreeMap<_, Vec<_>> = BTreeMap::new();
            for receipt in sent.into_iter().flatten().filter(|it| self.asked.contains(&it.id)) {
                collected.entry(receipt.id.clone()).or_default().push(receipt);
            }
            collected.into_iter().for_each(|(id, receipts)| keep(id, receipts));
        })
    }
}

fn feed_of(host_number: u32) -> String {
    format!("receipts/{host_number}")
}
