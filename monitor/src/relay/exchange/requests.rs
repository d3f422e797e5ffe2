//! Passing this host's requests to the others, and theirs to its ranks.

use std::io;

use dyn_prof_protocol::id::Id;
use dyn_prof_protocol::message::{Command, Message};
use dyn_prof_protocol::status::{RankStatus, SECRET_REMEDY};
use serde::{Deserialize, Serialize};

use super::Exchange;
use crate::relay::Outgoing;
use crate::relay::copies::{COPY_SKEW, MOUNT_SKEW, Save};
use crate::relay::trust::{Ask, is_for_whole_job};
use crate::replies::ReplyStore;
use crate::snapshot::Snapshot;
use crate::store::Store;

/// How many requests stay in the store.
const KEPT: u32 = 64;

/// An entry of the feed of requests.
#[derive(Serialize, Deserialize)]
pub struct Passed {
    id: Id,
    /// Who passed it on.
    seat: u32,
    /// What other hosts would have in common with it, if it is a save or a firing.
    digest: Option<u64>,
    ask: Ask,
}

impl Exchange<'_> {
    pub(super) fn receive(
        &mut self,
        Passed { id, seat, digest, ask }: Passed,
        ranks: &[RankStatus],
    ) {
        if seat == self.state.seat {
            return;
        }
        if let Some(digest) = digest {
            let claims =
                if ask.is_firing() { &mut self.state.firings } else { &mut self.state.saves };
            claims.hear(Save { id: id.clone(), digest });
        }
        let is_near = ask.is_from_near(self.settings);
        let challenges = self.store.has_secret().then_some(&mut self.state.roster.challenges);
        let posted = ask.admit(id.clone(), challenges, self.settings).and_then(|message| {
            if let Some(shelf) = ReplyStore::of(&message.command).filter(|_| !is_near) {
                let bound = ranks.iter().map(|rank| rank.token).filter(|&it| message.binds(it));
                self.state.answers.owe(id.clone(), shelf, seat, bound.collect());
            }
            self.settings.post(self.member, message).map_err(|error| error.to_string())
        });
        match posted {
            Ok(ticket) => self.state.receipts.owe(id, seat, ticket, ranks),
            Err(error) => {
                self.settings.logger.error(&format!("ignored request {id} from the store: {error}"))
            }
        }
    }

    pub(super) fn meet_stranger(&mut self) {
        if !std::mem::replace(&mut self.has_met_stranger, true) {
            self.settings.logger.warning(&format!(
                "ignoring a writer to the job's store whose secret is not this host's; \
                 if that is one of the job's hosts, {SECRET_REMEDY}"
            ));
        }
    }

    /// Queues a message for the other hosts, unless one of them has got there first.
    pub(super) fn claim(&mut self, Outgoing { message, save }: Outgoing) -> io::Result<()> {
        let Message { id, command, .. } = &message;
        // It loses its audience on the way, so one that an earlier run left behind must stay here.
        let mut here = self.member.segment().ranks().into_iter().map(|rank| rank.token);
        let is_current = message.binds(self.member.token()) || here.any(|it| message.binds(it));
        if is_for_whole_job(command) && !is_current {
            return Ok(());
        }
        let sealed = self.store.has_secret().then(|| Ask::sealed(&message, self.name));
        let Some(ask) = sealed.or_else(|| Ask::of(command)) else {
            // Each host that has this save must act on its own copy.
            let Some((_, verdict)) = save else { return Ok(()) };
            let _ = verdict.send(true);
            return self.warn_of_far_hosts(id);
        };
        let is_first = match &save {
            Some((digest, verdict)) => {
                let is_news = self.claim_once(Save { id: id.clone(), digest: *digest }, command)?;
                let _ = verdict.send(is_news);
                is_news
            }
            None => self.store.add(&format!("sent/{id}"), 1)? == 1,
        };
        if is_first {
            match ReplyStore::of(command) {
                Some(shelf) => self.state.answers.expect(&mut self.store, id.clone(), shelf)?,
                None => self.state.receipts.expect(id.clone()),
            }
            let digest = save.map(|it| it.0);
            self.unsent.push(Passed { id: message.id, seat: self.state.seat, digest, ask });
        }
        Ok(())
    }

    /// Says that a save or a firing stays here, since it has no command to say so.
    fn warn_of_far_hosts(&mut self, id: &Id) -> io::Result<()> {
        let others = self.state.roster.gather(&mut self.store, self.seats)?.hosts;
        let near = Snapshot::take(&self.settings.control);
        if others.iter().flat_map(|(host, _)| &host.ranks).any(|rank| !near.is_near(rank.token)) {
            self.settings.logger.warning(&format!(
                "request {id} is not passed to the hosts that do not share this directory; \
                 for that, {SECRET_REMEDY}"
            ));
        }
        Ok(())
    }

    fn claim_once(&mut self, own: Save, command: &Command) -> io::Result<bool> {
        if matches!(command, Command::Capture(spec) if spec.trigger.is_some()) {
            return self.state.firings.claim(&mut self.store, own, COPY_SKEW);
        }
        let config = &self.settings.config;
        let is_mounted =
            config.parent() != Some(self.settings.control.path()) || config.is_symlink();
        let is_news = self.state.saves.claim(
            &mut self.store,
            own,
            if is_mounted { MOUNT_SKEW } else { COPY_SKEW },
        )?;
        if !is_news {
            self.settings
                .logger
                .note(&format!("{} is a copy of another host's save", config.display()));
        }
        Ok(is_news)
    }

    pub(super) fn send_requests(&mut self) -> io::Result<()> {
        for mut passed in std::mem::take(&mut self.unsent) {
            if let Ask::Sealed(vouched) = &mut passed.ask {
                vouched.challenges =
                    self.state.roster.others_challenges(&mut self.store, self.seats)?;
            }
            let number = self.store.add("news", 1)? as u32;
            self.store.set(&self.state.requests.key(number), &serde_json::to_vec(&passed)?)?;
            self.store.delete(&self.state.requests.key(number.wrapping_sub(KEPT)))?;
        }
        Ok(())
    }
}
