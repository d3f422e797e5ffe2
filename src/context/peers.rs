//! The other ranks of this host, as the controller needs to know them.

use dyn_prof_monitor::segment::{LinkState, Member, Question, Tally};
use dyn_prof_protocol::id::Id;
use dyn_prof_protocol::request::Start;
use dyn_prof_protocol::status::{RankStatus, millis};

use crate::controller::{Busy, LAG, Peers, QueuedRequest, Voters};

fn others(member: &Member) -> impl Iterator<Item = RankStatus> {
    member.segment().ranks().into_iter().filter(|it| it.token != member.token())
}

fn selected(member: &Member, queued: &QueuedRequest) -> impl Iterator<Item = RankStatus> {
    others(member).filter(|other| queued.spec.request.selects(other.record.rank))
}

/// Whether the steps of `queued` were agreed on by only some of the ranks that it selects.
pub fn was_cut_off(member: &Member, queued: &QueuedRequest) -> bool {
    let request = &queued.spec.request;
    let needs_agreement = request.start_step == Start::Soon || request.duration_ms.is_some();
    needs_agreement && (member.segment().is_apart(&queued.id) || member.segment().is_private())
}

impl Voters for Member {
    fn vote_on(&self, id: &Id, step: u64) -> Tally {
        let ballot = self.segment().ballot(id, Question::Start);
        if self.segment().link().state() == LinkState::Up {
            ballot.open();
            return ballot.tally();
        }
        Tally::Decided(ballot.vote(step, || others(self).map(|other| other.step).max()))
    }
}

impl Peers for Member {
    fn busy(&self, queued: &QueuedRequest) -> Busy {
        // One that is stopped or stuck would hold the rest up for good.
        let is_left_behind = |other: &RankStatus| {
            other.in_step_ms > millis(LAG.1)
                && self.step_time().is_some_and(|it| other.in_step_ms > millis(it) * LAG.0 as f64)
        };
        let busy = |other: RankStatus| match other.record.capture {
            Some(id) if id != queued.id => Busy::Capturing,
            _ if other.record.exporting => Busy::Exporting,
            _ => Busy::No,
        };
        selected(self, queued)
            .filter(|other| !is_left_behind(other))
            .map(busy)
            .max()
            .unwrap_or(Busy::No)
    }

    fn tally(&self, queued: &QueuedRequest, question: Question) -> Tally {
        self.segment().ballot(&queued.id, question).tally()
    }

    fn vote(&self, queued: &QueuedRequest, question: Question, step: u64) -> Tally {
        let ballot = self.segment().ballot(&queued.id, question);
        match self.segment().link().state() {
            LinkState::Up if !queued.local => {
                // The relay proposes for the whole host.
                ballot.open();
                return ballot.tally();
            }
            LinkState::Lost if !queued.local => self.segment().set_apart(&queued.id),
            _ => {}
        }
        let may_vote = |other: &RankStatus| {
            question == Question::Start || other.record.capture.as_ref() == Some(&queued.id)
        };
        let fastest = || selected(self, queued).filter(may_vote).map(|other| other.step).max();
        Tally::Decided(ballot.vote(step, fastest))
    }
}
