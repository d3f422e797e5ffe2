//! Passing this host's requests to the others, and theirs to its ranks.

use std::io;
use std::time::Duration;

use dyn_prof_protocol::FORMAT;
use dyn_prof_protocol::id::Id;
use dyn_prof_protocol::message::{Command, Message};
use dyn_prof_protocol::query::{Label, Query, Reply};
use dyn_prof_protocol::status::{RankStatus, SECRET_REMEDY};
use serde::{Deserialize, Serialize};

use super::Exchange;
use crate::relay::Outgoing;
use crate::relay::copies::{COPY_SKEW, MOUNT_SKEW, Save};
use crate::relay::host_instant::HostInstant;
use crate::relay::trust::{RemoteCommand, is_for_whole_job};
use crate::replies::ReplyStore;
use crate::snapshot::Snapshot;
use crate::store::Store;

/// How many requests stay in the store.
const KEPT: u32 = 64;
/// Without a secret, a host gives its history this many times at once, and then once an interval.
const HISTORY_BURST: u32 = 6;
const HISTORY_INTERVAL: Duration = Duration::from_secs(10);

/// An entry of the feed of requests.
#[derive(Serialize, Deserialize)]
pub struct Passed {
    id: Id,
    /// Who passed it on.
    host_number: u32,
    /// What other hosts would have in common with it, if it is a save or a firing.
    digest: Option<u64>,
    ask: RemoteCommand,
}

impl Exchange<'_> {
    pub(super) fn receive(
        &mut self,
        Passed { id, host_number, digest, ask }: Passed,
        ranks: &[RankStatus],
    ) {
        if host_number == self.state.host_number {
            return;
        }
        if let Some(digest) = digest {
            let claims =
                if ask.is_firing() { &mut self.state.firings } else { &mut self.state.saves };
            claims.hear(Save { id: id.clone(), digest });
        }
        let is_near = ask.is_from_near(self.settings);
        let nonces = self.store.has_secret().then_some(&mut self.state.host_reports.nonces);
        let mut admitted = ask.admit(id.clone(), nonces, self.settings);
        if let Ok(message) = &mut admitted
            && matches!(message.command, Command::Query(Query::History { .. }))
        {
            if !ranks.iter().any(|rank| message.binds(rank.token)) {
                return;
            }
            if !self.may_give_history() {
                return self.refuse_history(id, host_number, ranks);
            }
            // One answers for the host, and this one is known not to be stopped.
            message.audience = Some(vec![self.member.token()]);
        }
        let posted = admitted.and_then(|message| {
            if let Some(reply_store) = ReplyStore::of(&message.command).filter(|_| !is_near) {
                let bound = ranks.iter().map(|rank| rank.token).filter(|&it| message.binds(it));
                self.state.answers.owe(id.clone(), reply_store, host_number, bound.collect());
            }
            self.settings.post(self.member, message).map_err(|error| error.to_string())
        });
        match posted {
            Ok(ticket) => self.state.receipts.owe(id, host_number, ticket, ranks),
            Err(error) => {
                self.settings.logger.error(&format!("ignored request {id} from the store: {error}"))
            }
        }
    }

    fn may_give_history(&mut self) -> bool {
        self.store.has_secret()
            || self.state.histories.take(HISTORY_BURST, HISTORY_INTERVAL, HostInstant::now())
    }

    /// Tells the asker why, unless it is one of a flood.
    fn refuse_history(&mut self, id: Id, host_number: u32, ranks: &[RankStatus]) {
        let token = self.member.token();
        let Some(own) = ranks.iter().find(|rank| rank.token == token) else { return };
        if !self.state.refusals.take(HISTORY_BURST, HISTORY_INTERVAL / 20, HostInstant::now()) {
            return;
        }
        let why = format!(
            "without a secret it answers about once in {} s, and was asked more often",
            HISTORY_INTERVAL.as_secs()
        );
        let (rank, replies) = (own.record.rank, ReplyStore::Replies);
        let label = Label { format: FORMAT, id: id.clone(), rank, token };
        let reply = Reply { label, result: Err(why) };
        if replies.put(&self.settings.control, &id, rank, &reply).is_ok() {
            self.state.answers.owe(id, replies, host_number, vec![token]);
        }
    }

    pub(super) fn note_other_secret(&mut self) {
        if !std::mem::replace(&mut self.has_seen_other_secret, true) {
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
        let signed = self.store.has_secret().then(|| RemoteCommand::signed(&message, self.name));
        let Some(ask) = signed.or_else(|| RemoteCommand::of(&message)) else {
            // Each host that has this save must act on its own copy.
            let Some((_, verdict)) = save else { return Ok(()) };
            let _ = verdict.send(true);
            return self.warn_of_far_hosts(id);
        };
        let is_first = match &save {
            Some((digest, verdict)) => {
                let is_new = self.claim_once(Save { id: id.clone(), digest: *digest }, command)?;
                let _ = verdict.send(is_new);
                is_new
            }
            None => self.store.add(&format!("sent/{id}"), 1)? == 1,
        };
        if is_first {
            match ReplyStore::of(command) {
                Some(reply_store) => {
                    self.state.answers.expect(&mut self.store, id.clone(), reply_store)?
                }
                None => self.state.receipts.expect(id.clone()),
            }
            let digest = save.map(|it| it.0);
            self.unsent.push(Passed {
                id: message.id,
                host_number: self.state.host_number,
                digest,
                ask,
            });
        }
        Ok(())
    }

    /// Says that a save or a firing stays here, since it has no command to say so.
    fn warn_of_far_hosts(&mut self, id: &Id) -> io::Result<()> {
        let others = self.state.host_reports.gather(&mut self.store, self.host_count)?.hosts;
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
        let is_new = self.state.saves.claim(
            &mut self.store,
            own,
            if is_mounted { MOUNT_SKEW } else { COPY_SKEW },
        )?;
        if !is_new {
            self.settings
                .logger
                .note(&format!("{} is a copy of another host's save", config.display()));
        }
        Ok(is_new)
    }

    pub(super) fn send_requests(&mut self) -> io::Result<()> {
        for mut passed in std::mem::take(&mut self.unsent) {
            if let RemoteCommand::Signed(vouched) = &mut passed.ask {
                vouched.nonces =
                    self.state.host_reports.others_nonces(&mut self.store, self.host_count)?;
            }
            let number = self.store.add("counter", 1)? as u32;
            self.store.set(&self.state.requests.key(number), &serde_json::to_vec(&passed)?)?;
            self.store.delete(&self.state.requests.key(number.wrapping_sub(KEPT)))?;
        }
        Ok(())
    }
}
