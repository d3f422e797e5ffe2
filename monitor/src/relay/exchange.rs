//! One connection to the store, and what is sent and fetched over it.

use std::io;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::agreement::{self, Latency};
use super::claims::Claims;
use super::copies::{COPY_SKEW, MOUNT_SKEW, Save};
use super::feed::{Feed, decode};
use super::receipts::Receipts;
use super::roster::{Roster, other_hosts_file};
use super::trust::Ask;
use super::{Outgoing, Store};
use crate::control::{STATUS, to_json};
use crate::id::Id;
use crate::message::{Command, Message};
use crate::segment::Member;
use crate::status::RankStatus;
use crate::watch::Settings;

/// In `news`, the seats count in these, and the requests below.
const SEAT: i64 = 1 << 32;
/// How many requests stay in the store.
const KEPT: u32 = 64;
/// Hosts read only the requests made after they joined, so the first waits for all to have done so.
const ASSEMBLY: Duration = Duration::from_secs(1);
/// How often open ballots are looked for, which takes no call to the store.
const BUSY_TICK: Duration = Duration::from_millis(5);

/// An entry of the feed of requests.
#[derive(Serialize, Deserialize)]
struct Passed {
    id: Id,
    /// Who passed it on.
    seat: u32,
    /// What other hosts would have in common with it, if it is a save or a firing.
    digest: Option<u64>,
    ask: Ask,
}

pub struct Exchange<'a> {
    store: Box<dyn Store>,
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
    roster: Roster,
}

impl<'a> Exchange<'a> {
    pub fn join(
        mut store: Box<dyn Store>,
        member: &'a Member,
        settings: &'a Settings,
        name: &str,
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
            saves: Claims::new(&mut *store, "last_save")?,
            firings: Claims::new(&mut *store, "last_firing")?,
            receipts: Receipts::new(&mut *store, seat)?,
            roster: Roster::new(seat),
            requests: Feed::new("request".to_owned(), cursor),
            unsent: Vec::new(),
            seats: (news / SEAT) as u32,
            joined: Instant::now(),
            round_trip: Duration::ZERO,
            store,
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
                agreement::settle(&mut *self.store, segment, &ranks, latency, is_polling)?;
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
        for (_, passed) in self.requests.read(&mut *self.store, news as u32)? {
            self.receive(passed, ranks);
        }
        // Receipts go first and are fetched first, so a rank that owes none has one there.
        self.receipts.send(&mut *self.store, &self.settings.control, ranks)?;
        let records: Vec<_> = ranks.iter().map(|rank| rank.record.clone()).collect();
        if self.roster.is_due(&records, self.seats) {
            self.roster.report(
                &mut *self.store,
                self.member.segment().host_status(),
                self.seats,
            )?;
        }
        for (id, receipts) in self.receipts.collect(&mut *self.store)? {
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

    fn receive(&mut self, Passed { id, seat, digest, ask }: Passed, ranks: &[RankStatus]) {
        if seat == self.seat {
            return;
        }
        if let Some(digest) = digest {
            let is_firing = matches!(ask, Ask::Profile { trigger: Some(_), .. });
            let claims = if is_firing { &mut self.firings } else { &mut self.saves };
            claims.hear(Save { id: id.clone(), digest });
        }
        let posted = ask.admit(id.clone(), self.settings).and_then(|message| {
            self.settings.post(self.member.segment(), message).map_err(|error| error.to_string())
        });
        match posted {
            Ok(ticket) => self.receipts.owe(id, seat, ticket, ranks.to_vec()),
            Err(error) => self
                .settings
                .complaints
                .error(&format!("ignored request {id} from the store: {error}")),
        }
    }

    /// Queues a message for the other hosts, unless one of them has got there first.
    fn claim(&mut self, Outgoing { message, save }: Outgoing) -> io::Result<()> {
        let Message { id, command, .. } = message;
        let is_first = match &save {
            Some((digest, verdict)) => {
                let is_news =
                    self.claim_once(Save { id: id.clone(), digest: *digest }, &command)?;
                let _ = verdict.send(is_news);
                is_news
            }
            None => self.store.add(&format!("sent/{id}"), 1)? == 1,
        };
        if let Some(ask) = Ask::of(&command).filter(|_| is_first) {
            self.receipts.expect(id.clone());
            self.unsent.push(Passed { id, seat: self.seat, digest: save.map(|it| it.0), ask });
        }
        Ok(())
    }

    fn claim_once(&mut self, own: Save, command: &Command) -> io::Result<bool> {
        if matches!(command, Command::Capture(order) if order.trigger.is_some()) {
            return self.firings.claim(&mut *self.store, own, COPY_SKEW);
        }
        let config = &self.settings.config;
        let is_mounted =
            config.parent() != Some(self.settings.control.path()) || config.is_symlink();
        let is_news = self.saves.claim(
            &mut *self.store,
            own,
            if is_mounted { MOUNT_SKEW } else { COPY_SKEW },
        )?;
        if !is_news {
            self.settings
                .complaints
                .note(&format!("{} is a copy of another host's save", config.display()));
        }
        Ok(is_news)
    }

    fn send_requests(&mut self) -> io::Result<()> {
        for passed in std::mem::take(&mut self.unsent) {
            let number = self.store.add("news", 1)? as u32;
            self.store.set(&self.requests.key(number), &serde_json::to_vec(&passed)?)?;
            self.store.delete(&self.requests.key(number.wrapping_sub(KEPT)))?;
        }
        Ok(())
    }

    /// Fetches the other hosts' status for whoever is looking at this one.
    fn gather(&mut self) -> io::Result<()> {
        let others = self.roster.gather(&mut *self.store, self.seats)?;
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
        self.receipts.send(&mut *self.store, &self.settings.control, &status.ranks)?;
        status.ranks.retain(|rank| rank.token != self.member.token());
        self.roster.report(&mut *self.store, status, self.seats)
    }
}
