//! The other ranks of this host, as the controller needs to know them.

use dyn_prof_monitor::segment::{LinkState, Member, Question, Tally};
use dyn_prof_protocol::id::Id;
use dyn_prof_protocol::request::Start;
use dyn_prof_protocol::status::{RankStatus, millis};

use crate::controller::{Ask, Busy, LAG, Peers, Voters};

pub struct Neighbours<'a>(pub &'a Member);

impl Neighbours<'_> {
    fn others(&self) -> impl Iterator<Item = RankStatus> {
        self.0.segment().ranks().into_iter().filter(|it| it.token != self.0.token())
    }

    fn selected(&self, ask: &Ask) -> impl Iterator<Item = RankStatus> {
        self.others().filter(|other| ask.spec.request.selects(other.record.rank))
    }
}

/// Whether the steps of `ask` were agreed on by only some of the ranks that it selects.
pub fn was_cut_off(member: &Member, ask: &Ask) -> bool {
    let request = &ask.spec.request;
    let needs_agreement = request.start_step == Start::Soon || request.duration_ms.is_some();
    needs_agreement && (member.segment().is_apart(&ask.id) || member.segment().is_private())
}

impl Voters for Neighbours<'_> {
    fn vote_on(&self, id: &Id, step: u64) -> Tally {
        let ballot = self.0.segment().ballot(id, Question::Start);
        if self.0.segment().link().state() == LinkState::Up {
            ballot.open();
            return ballot.tally();
        }
        Tally::Decided(ballot.vote(step, || self.others().map(|other| other.step).max()))
    }
}

impl Peers for Neighbours<'_> {
    fn busy(&self, ask: &Ask) -> Busy {
        // One that is stopped or stuck would hold the rest up for good.
        let is_left_behind = |other: &RankStatus| {
            other.in_step_ms > millis(LAG.1)
                && self
                    .0
                    .step_time()
                    .is_some_and(|time| other.in_step_ms > millis(time) * LAG.0 as f64)
        };
        let busy = |other: RankStatus| match other.record.capture {
            Some(id) if id != ask.id => Busy::Capturing,
            _ if other.record.exporting => Busy::Exporting,
            _ => Busy::No,
        };
        self.selected(ask)
            .filter(|other| !is_left_behind(other))
            .map(busy)
            .max()
            .unwrap_or(Busy::No)
    }

    fn tally(&self, ask: &Ask, question: Question) -> Tally {
        self.0.segment().ballot(&ask.id, question).tally()
    }

    fn vote(&self, ask: &Ask, question: Question, step: u64) -> Tally {
        let ballot = self.0.segment().ballot(&ask.id, question);
        match self.0.segment().link().state() {
            LinkState::Up if !ask.local => {
                // The relay proposes for the whole host.
                ballot.open();
                return ballot.tally();
            }
            LinkState::Lost if !ask.local => self.0.segment().set_apart(&ask.id),
            _ => {}
        }
        let has_a_say = |other: &RankStatus| {
            question == Question::Start || other.record.capture.as_ref() == Some(&ask.id)
        };
        let fastest = || self.selected(ask).filter(has_a_say).map(|other| other.step).max();
        Tally::Decided(ballot.vote(step, fastest))
    }
}
