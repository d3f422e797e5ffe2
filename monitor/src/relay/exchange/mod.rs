//! One connection to the store, and what is sent and fetched over it.

mod requests;

use std::io;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use self::requests::Passed;
use super::agreement::{self, Latency};
use super::answers::Answers;
use super::claims::Claims;
use super::feed::{Feed, decode};
use super::receipts::Receipts;
use super::roster::{Roster, other_hosts_file};
use super::seal::Sealed;
use super::{Outgoing, Store};
use crate::control::{STATUS, to_json};
use crate::segment::Member;
use crate::status::RankStatus;
use crate::watch::Settings;

/// In `news`, the seats count in these, and the requests below.
const SEAT: i64 = 1 << 32;
/// Hosts read only the requests made after they joined, so the first waits for all to have done so.
const ASSEMBLY: Duration = Duration::from_secs(1);
/// How often open ballots are looked for, which takes no call to the store.
const BUSY_TICK: Duration = Duration::from_millis(5);

pub struct Exchange<'a> {
    store: Sealed,
    name: &'a str,
    member: &'a Member,
    settings: &'a Settings,
    seat: u32,
    seats: u32,
    joined: Instant,
    round_trip: Duration,
    requests: Feed,
    unsent: Vec<Passed>,
    saves: Claims,
    firings: Claims,
    receipts: Receipts,
    answers: Answers,
    roster: Roster,
    has_met_stranger: bool,
}

impl<'a> Exchange<'a> {
    pub fn join(
        mut store: Sealed,
        member: &'a Member,
        settings: &'a Settings,
        name: &'a str,
    ) -> io::Result<Self> {
        let link = member.segment().link();
        // The store remembers the seat, since one in an earlier store means nothing in this one.
        let key = format!("seat/{name}");
        let earlier = store.get(std::slice::from_ref(&key))?.pop().flatten();
        let earlier: Option<u32> = earlier.as_deref().and_then(decode);
        let news = store.add("news", if earlier.is_some() { 0 } else { SEAT })?;
        let seat = earlier.unwrap_or((news / SEAT) as u32);
        store.set(&key, seat.to_string().as_bytes())?;
        // A monitor that takes over misses nothing. After an outage, what was asked is old.
        let cursor = earlier.and_then(|seat| link.cursor(seat)).unwrap_or(news as u32);
        link.renew(seat, cursor);
        Ok(Self {
            saves: Claims::new(&mut store, "last_save")?,
            firings: Claims::new(&mut store, "last_firing")?,
            receipts: Receipts::new(&mut store, seat)?,
            answers: Answers::new(seat),
            roster: Roster::new(seat),
            has_met_stranger: false,
            requests: Feed::new("request".to_owned(), cursor),
            unsent: Vec::new(),
            seats: (news / SEAT) as u32,
            joined: Instant::now(),
            round_trip: Duration::ZERO,
            store,
            name,
            member,
            settings,
            seat,
        })
    }

    /// Runs until the monitor ends, or the store fails.
    pub fn run(mut self, outgoing: &Receiver<Outgoing>) -> io::Result<()> {
        let segment = self.member.segment();
        let mut next_poll = Instant::now();
        loop {
            let ranks = segment.ranks();
            let is_polling = Instant::now() >= next_poll;
            if is_polling {
                self.poll(&ranks)?;
                next_poll = Instant::now() + self.latency().poll;
            }
            if self.joined.elapsed() >= ASSEMBLY {
                self.send_requests()?;
                let latency = self.latency();
                agreement::settle(&mut self.store, segment, &ranks, latency, is_polling)?;
            }
            segment.link().renew(self.seat, self.requests.cursor);

            let is_idle = ranks.iter().all(|rank| rank.record.open_ids().next().is_none());
            let rest = if is_idle {
                next_poll.saturating_duration_since(Instant::now())
            } else {
                BUSY_TICK
            };
            match outgoing.recv_timeout(rest) {
                Ok(message) => self.claim(message)?,
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => {
                    // The store may well have gone first, and that is no news by now.
                    let _ = self.take_leave();
                    return Ok(());
                }
            }
        }
    }

    fn latency(&self) -> Latency {
        // About a thousand polls a second in all, up to 500 hosts.
        let poll = Duration::from_millis(self.seats.clamp(100, 500).into());
        Latency { round_trip: self.round_trip, poll }
    }

    fn poll(&mut self, ranks: &[RankStatus]) -> io::Result<()> {
        let started = Instant::now();
        let news = self.store.add("news", 0)?;
        // Quick to rise and slow to fall, since a lead that is too short breaks the lockstep.
        self.round_trip = started.elapsed().max(self.round_trip.mul_f64(0.9));
        self.seats = (news / SEAT) as u32;
        self.store.refused = 0;
        for (_, passed) in self.requests.read(&mut self.store, news as u32)? {
            self.receive(passed, ranks);
        }
        if self.store.refused > 0 {
            self.meet_stranger();
        }
        self.answers.send(&mut self.store, &self.settings.control, ranks)?;
        self.answers.collect(&mut self.store, self.settings)?;
        // Receipts go first and are fetched first, so a rank that owes none has one there.
        self.receipts.send(&mut self.store, &self.settings.control, ranks)?;
        let records: Vec<_> = ranks.iter().map(|rank| rank.record.clone()).collect();
        if self.roster.is_due(&records, self.seats) {
            self.roster.report(&mut self.store, self.member.segment().host_status(), self.seats)?;
        }
        for (id, receipts) in self.receipts.collect(&mut self.store)? {
            if let Err(error) = self.settings.control.add_remote_receipts(&id, receipts) {
                self.settings
                    .complaints
                    .error(&format!("cannot write other hosts' receipts of {id}: {error}"));
            }
        }
        if self.member.segment().link().is_watched() && self.joined.elapsed() >= ASSEMBLY {
            self.gather()?;
        }
        Ok(())
    }

    /// Fetches the other hosts' status for whoever is looking at this one.
    fn gather(&mut self) -> io::Result<()> {
        let others = self.roster.gather(&mut self.store, self.seats)?;
        if !others.strangers.is_empty() {
            self.meet_stranger();
        }
        let segment = self.member.segment();
        if let (Ok(dir), Some(job)) = (self.settings.control.part(STATUS), segment.job()) {
            // The monitor says so if `status/` cannot be written.
            let _ = dir
                .draft_of(&to_json(&others)?)
                .and_then(|it| it.replace(&other_hosts_file(&job.status_file)));
        }
        segment.link().note_gathered();
        Ok(())
    }

    /// Sends the last receipts, and tells the other hosts that this process is gone.
    fn take_leave(&mut self) -> io::Result<()> {
        let mut status = self.member.segment().host_status();
        self.receipts.send(&mut self.store, &self.settings.control, &status.ranks)?;
        self.answers.send(&mut self.store, &self.settings.control, &status.ranks)?;
        status.ranks.retain(|rank| rank.token != self.member.token());
        self.roster.report(&mut self.store, status, self.seats)
    }
}
