//! All that a host's relay must remember. It is kept in the segment as it changes, so whichever
//! rank relays next goes on from there, whether the last one left, was killed or lost the store.

use std::io;
use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use super::Store;
use super::allowance::Allowance;
use super::answers::Answers;
use super::claims::Claims;
use super::feed::Feed;
use super::host_reports::HostReports;
use super::receipts::Receipts;
use crate::segment::Segment;

#[derive(Serialize, Deserialize)]
pub struct State {
    /// The host's number in the store.
    pub host_number: u32,
    /// The store's. The job cannot tell it once it has destroyed its process group.
    pub address: Option<SocketAddr>,
    pub requests: Feed,
    pub saves: Claims,
    pub firings: Claims,
    pub receipts: Receipts,
    pub answers: Answers,
    pub host_reports: HostReports,
    /// For giving the host's history to whoever asks, and for saying that it is not given.
    pub histories: Allowance,
    pub refusals: Allowance,
}

impl State {
    /// That of a host which takes `host_number` when the job has made `requests`.
    pub fn new(store: &mut dyn Store, host_number: u32, requests: u32) -> io::Result<Self> {
        Ok(Self {
            host_number,
            address: store.address(),
            requests: Feed::new("request".to_owned(), requests),
            saves: Claims::new(store, "last_save")?,
            firings: Claims::new(store, "last_firing")?,
            receipts: Receipts::new(store, host_number)?,
            answers: Answers::new(host_number),
            host_reports: HostReports::new(host_number),
            histories: Allowance::default(),
            refusals: Allowance::default(),
        })
    }

    pub fn load(segment: &Segment) -> Option<Self> {
        serde_json::from_slice(&segment.link().state_of_relay()?).ok()
    }

    pub fn save(&self, segment: &Segment) {
        segment.link().keep_state_of_relay(&serde_json::to_vec(self).unwrap_or_default());
    }
}
