//! One connection to the store, and what is sent and fetched over it.

mod requests;

use std::io;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use dyn_prof_protocol::status::{HostStatus, OtherHosts, RankStatus, other_hosts_file};

use self::requests::Passed;
use super::agreement::{self, Latency};
use super::feed::decode;
use super::signing::SignedStore;
use super::state::State;
use super::{Outgoing, Store};
use crate::control::{STATUS, to_json};
use crate::segment::{LinkState, Member};
use crate::settings::Settings;

/// In `counter`, a host that joins adds this, and a request adds 1.
const ONE_HOST: i64 = 1 << 32;
/// Hosts read only the requests made after they joined, so the first waits for all to have done so.
const ASSEMBLY: Duration = Duration::from_secs(1);
/// How long a relay waits, as it leaves, for the receipts that other hosts owe it.
const LAST_RECEIPTS: Duration = Duration::from_secs(3);
/// How often open ballots are looked for, which takes no call to the store.
const BUSY_TICK: Duration = Duration::from_millis(5);

pub struct Exchange<'a> {
    store: SignedStore,
    name: &'a str,
    member: &'a Member,
    settings: &'a Settings,
    state: State,
    host_count: u32,
    /// When the other hosts can be taken to have joined.
    assembled: Instant,
    round_trip: Duration,
    unsent: Vec<Passed>,
    has_seen_other_secret: bool,
}

impl<'a> Exchange<'a> {
    pub fn join(
        mut store: SignedStore,
        member: &'a Member,
        settings: &'a Settings,
        name: &'a str,
    ) -> io::Result<Self> {
        let segment = member.segment();
        // The store keeps the host's number, since one from an earlier store means nothing here.
        let key = format!("host_number/{name}");
        let earlier = store.get(std::slice::from_ref(&key))?.pop().flatten();
        let earlier: Option<u32> = earlier.as_deref().and_then(decode);
        let counter = store.add("counter", if earlier.is_some() { 0 } else { ONE_HOST })?;
        let host_number = earlier.unwrap_or((counter / ONE_HOST) as u32);
        store.set(&key, host_number.to_string().as_bytes())?;
        let inherited = State::load(segment).filter(|state| earlier == Some(state.host_number));
        let is_takeover = inherited.is_some() && segment.link().state() == LinkState::Up;
        let mut state =
            inherited.map_or_else(|| State::new(&mut store, host_number, counter as u32), Ok)?;
        // A monitor that takes over misses nothing. After an outage, what was asked is old.
        if !is_takeover {
            (state.requests.cursor, state.address) = (counter as u32, store.address());
        }
        state.save(segment);
        segment.link().renew();
        Ok(Self {
            state,
            has_seen_other_secret: false,
            unsent: Vec::new(),
            host_count: (counter / ONE_HOST) as u32,
            assembled: Instant::now() + if is_takeover { Duration::ZERO } else { ASSEMBLY },
            round_trip: Duration::ZERO,
            store,
            name,
            member,
            settings,
        })
    }

    /// Runs until the monitor ends or is replaced, or the store fails.
    pub fn run(mut self, outgoing: &Receiver<Outgoing>) -> io::Result<()> {
        let segment = self.member.segment();
        let mut next_poll = Instant::now();
        while self.member.leads() {
            let ranks = segment.ranks();
            let is_polling = Instant::now() >= next_poll;
            if is_polling {
                self.poll(&ranks)?;
                self.save();
                next_poll = Instant::now() + self.latency().poll;
            }
            if Instant::now() >= self.assembled {
                self.send_requests()?;
                let latency = self.latency();
                agreement::settle(&mut self.store, segment, &ranks, latency, is_polling)?;
            }
            segment.link().renew();

            let is_idle = ranks.iter().all(|rank| rank.record.open_ids().next().is_none());
            let rest = if is_idle {
                next_poll.saturating_duration_since(Instant::now())
            } else {
                BUSY_TICK
            };
            match outgoing.recv_timeout(rest) {
                Ok(message) => {
                    self.claim(message)?;
                    self.save();
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => {
                    // The store may well have gone first, and that is expected by now.
                    let _ = self.take_leave();
                    break;
                }
            }
        }
        Ok(())
    }

    /// One that was stopped, and replaced meanwhile, knows less than its successor.
    fn save(&self) {
        if self.member.leads() {
            self.state.save(self.member.segment());
        }
    }

    fn latency(&self) -> Latency {
        // About a thousand polls a second in all, up to 500 hosts.
        let poll = Duration::from_millis(self.host_count.clamp(100, 500).into());
        Latency { round_trip: self.round_trip, poll }
    }

    fn poll(&mut self, ranks: &[RankStatus]) -> io::Result<()> {
        let started = Instant::now();
        let counter = self.store.add("counter", 0)?;
        // Quick to rise and slow to fall, since a lead that is too short breaks the lockstep.
        self.round_trip = started.elapsed().max(self.round_trip.mul_f64(0.9));
        self.host_count = (counter / ONE_HOST) as u32;
        self.store.refused = 0;
        for (_, passed) in self.state.requests.read(&mut self.store, counter as u32)? {
            self.receive(passed, ranks);
        }
        if self.store.refused > 0 {
            self.note_other_secret();
        }
        self.state.answers.send(&mut self.store, &self.settings.control, ranks)?;
        self.state.answers.collect(&mut self.store, self.settings)?;
        // Receipts are sent before status and fetched after it, so a rank that owes none has one here.
        // That needs both to go by the same look at the ranks.
        let ranks = self.member.segment().ranks();
        self.state.receipts.send(&mut self.store, &self.settings.control, &ranks)?;
        let records: Vec<_> = ranks.iter().map(|rank| rank.record.clone()).collect();
        if self.state.host_reports.is_due(&records, self.host_count) {
            let status = HostStatus { ranks, ..self.member.segment().host_status() };
            self.state.host_reports.report(&mut self.store, status, self.host_count)?;
        }
        let is_watched =
            self.member.segment().link().is_watched() && Instant::now() >= self.assembled;
        let others =
            is_watched.then(|| self.state.host_reports.gather(&mut self.store, self.host_count));
        let others = others.transpose()?;
        self.collect_receipts()?;
        others.map_or(Ok(()), |others| self.show(&others))
    }

    fn collect_receipts(&mut self) -> io::Result<()> {
        let Settings { control, logger, .. } = self.settings;
        self.state.receipts.collect(&mut self.store, |id, receipts| {
            if let Err(error) = control.add_remote_receipts(&id, receipts) {
                logger.error(&format!("cannot write other hosts' receipts of {id}: {error}"));
            }
        })
    }

    /// Writes the other hosts' status for whoever is looking at this one.
    fn show(&mut self, others: &OtherHosts) -> io::Result<()> {
        if !others.with_other_secret.is_empty() {
            self.note_other_secret();
        }
        let segment = self.member.segment();
        if let (Ok(dir), Some(job)) = (self.settings.control.part(STATUS), segment.job()) {
            // The monitor says so if `status/` cannot be written.
            let _ = dir
                .draft_of(&to_json(others)?)
                .and_then(|it| it.replace(&other_hosts_file(&job.status_file)));
        }
        segment.link().note_gathered();
        Ok(())
    }

    /// Sends what is still to be sent, and tells the other hosts that this process is gone.
    fn take_leave(&mut self) -> io::Result<()> {
        self.send_requests()?;
        if !self.member.leads() {
            return Ok(());
        }
        let mut status = self.member.segment().host_status();
        self.state.receipts.send(&mut self.store, &self.settings.control, &status.ranks)?;
        self.state.answers.send(&mut self.store, &self.settings.control, &status.ranks)?;
        status.ranks.retain(|rank| rank.token != self.member.token());
        self.state.host_reports.report(&mut self.store, status, self.host_count)?;
        self.save();
        self.wait_for_receipts()
    }

    /// In a job that is ending they are about to come, and the ranks that are left here go too.
    fn wait_for_receipts(&mut self) -> io::Result<()> {
        let end = Instant::now() + LAST_RECEIPTS;
        while self.state.receipts.has_asked() && self.member.leads() {
            let others = self.state.host_reports.gather(&mut self.store, self.host_count)?.hosts;
            self.collect_receipts()?;
            self.save();
            self.member.segment().link().renew();
            let mut owed =
                others.iter().flat_map(|(host, _)| &host.ranks).flat_map(|it| &it.record.pending);
            if !owed.any(|id| self.state.receipts.expects(id)) || Instant::now() >= end {
                break;
            }
            std::thread::sleep(self.latency().poll);
        }
        Ok(())
    }
}
