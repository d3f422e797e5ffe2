//! A client's calls and a server's sessions, joined by two queues that lose what is in them.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::Dropped;
use crate::client::in_flight::{InFlight, Outcome};
use crate::frame::{Frame, Kind};
use crate::protocol::{Fault, MAX_VERDICT, WINDOW_CALLS};
use crate::server::sessions::{MAX_SESSIONS, Sessions, Ticket};

const MAX_PAYLOAD: u64 = 8;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Event {
    Send,
    SendTooLarge,
    Write,
    Receive,
    Start,
    /// Of the checks under way, the newest.
    Finish,
    Answer,
    Cut,
    Restart,
    GiveUp,
}

struct World {
    in_flight: InFlight,
    server: Sessions<Frame>,
    ticket: Ticket,
    to_server: VecDeque<Frame>,
    to_client: VecDeque<Frame>,
    running: Vec<(u64, Frame)>,
    sessions: u64,
    sent: u64,
    /// The steps of the calls that were checked, which are their tags too.
    checked: Vec<u64>,
}

fn greet(in_flight: &mut InFlight, server: &mut Sessions<Frame>, new: u64) -> Ticket {
    let hello = in_flight.hello();
    let ticket = server.join(&hello, "here", new).unwrap().unwrap();
    let received = server.holder(ticket).unwrap().session.received();
    let welcome = Frame::new(Kind::Welcome, 0, received);
    in_flight.resume(&hello, &welcome.with_numbers(&[ticket.session, MAX_PAYLOAD])).unwrap();
    ticket
}

impl World {
    fn new() -> Self {
        let (mut in_flight, mut server) = (InFlight::new(0, 1000), Sessions::new());
        let ticket = greet(&mut in_flight, &mut server, 1);
        let (to_server, to_client, running, checked) = Default::default();
        Self {
            in_flight,
            server,
            ticket,
            to_server,
            to_client,
            running,
            sessions: 1,
            sent: 0,
            checked,
        }
    }

    /// `None` where there was nothing to do.
    fn happen(&mut self, event: Event) -> Option<()> {
        match event {
            Event::Send => self.send(self.sent.to_le_bytes().into()),
            Event::SendTooLarge => self.send(vec![0; 9]),
            Event::Write => self.to_server.extend(self.in_flight.batch()),
            Event::Receive => match self.to_server.pop_front()? {
                Frame { kind: Kind::Ack, sequence, .. } => {
                    self.server.holder(self.ticket).unwrap().session.acknowledge(sequence).unwrap();
                }
                call => self.server.admit(self.ticket, &call, call.clone()).unwrap(),
            },
            Event::Start => {
                let (session, call) = self.server.next()?;
                self.checked.push(call.step);
                self.running.push((session, call));
            }
            Event::Finish => {
                let (session, call) = self.running.pop()?;
                self.server
                    .get(session)?
                    .session
                    .answer(call.sequence, Some(call.payload.to_vec()));
            }
            Event::Answer => {
                self.to_client.extend(self.server.holder(self.ticket).unwrap().session.batch());
                self.in_flight.answer(self.to_client.pop_front()?).unwrap();
            }
            Event::Cut => {
                self.to_server.clear();
                self.to_client.clear();
                self.sessions += 1;
                self.ticket = greet(&mut self.in_flight, &mut self.server, self.sessions);
            }
            Event::Restart => {
                self.server = Sessions::new();
                self.happen(Event::Cut);
            }
            Event::GiveUp => {
                self.in_flight.abandon(Dropped::Unreachable);
                self.happen(Event::Cut);
            }
        }
        Some(())
    }

    fn send(&mut self, payload: Vec<u8>) {
        self.in_flight.push(self.sent, self.sent, payload);
        self.sent += 1;
    }

    fn settle(&mut self) -> Vec<Outcome> {
        use Event::*;
        for _ in 0..3 * self.sent {
            for event in [Write, Receive, Start, Finish, Answer] {
                self.happen(event);
            }
        }
        self.in_flight.take_outcomes()
    }
}

fn events() -> impl Strategy<Value = Vec<Event>> {
    use Event::*;
    let usual = prop::sample::select(&[Send, Write, Receive, Start, Finish, Answer][..]);
    let rare = prop::sample::select(&[Cut, Cut, Cut, Cut, SendTooLarge, Restart, GiveUp][..]);
    prop::collection::vec(prop_oneof![12 => usual, 1 => rare], 0..200)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(9), ..ProptestConfig::default() })]

    #[test]
    fn each_call_has_one_outcome_and_none_is_checked_twice(events in events()) {
        let mut world = World::new();
        events.iter().for_each(|event| _ = world.happen(*event));
        let mut outcomes = world.settle();

        outcomes.sort_by_key(|(tag, _)| *tag);
        prop_assert!(outcomes.iter().map(|(tag, _)| *tag).eq(0..world.sent));
        for (tag, outcome) in outcomes {
            prop_assert!(world.checked.iter().filter(|it| **it == tag).count() <= 1);
            match outcome {
                Ok(verdict) => prop_assert_eq!(verdict, tag.to_le_bytes()),
                Err(Dropped::TooLarge) => prop_assert!(events.contains(&Event::SendTooLarge)),
                Err(Dropped::Restarted) => prop_assert!(events.contains(&Event::Restart)),
                Err(_) => prop_assert!(events.contains(&Event::GiveUp)),
            }
        }
    }
}

#[test]
fn the_client_keeps_to_the_window_and_the_server_holds_it_to_that() {
    let mut world = World::new();
    (0..=WINDOW_CALLS).for_each(|_| world.send(Vec::new()));
    assert!(!world.in_flight.has_room_for(0), "empty calls take room too");
    world.happen(Event::Write);
    assert_eq!(world.to_server.len(), WINDOW_CALLS);
    while world.happen(Event::Receive).is_some() {}

    let session = &mut world.server.holder(world.ticket).unwrap().session;
    let call = |sequence| Frame::new(Kind::Call, 0, sequence);
    assert_eq!(session.admit(&call(WINDOW_CALLS as u64)), Err(Fault::Overrun));
    assert_eq!(session.admit(&call(0)), Err(Fault::OutOfTurn));
    assert_eq!(session.acknowledge(u64::MAX), Err(Fault::OutOfTurn));
}

#[test]
fn verdicts_are_kept_within_bounds() {
    let mut world = World::new();
    let session = &mut world.server.holder(world.ticket).unwrap().session;
    let mut answer = |sequence, bytes| {
        session.admit(&Frame::new(Kind::Call, 0, sequence)).unwrap();
        session.answer(sequence, Some(vec![0; bytes]))
    };
    assert!(!answer(0, MAX_VERDICT + 1));
    assert!((1..5).all(|sequence| answer(sequence, MAX_VERDICT)));
    assert!(!answer(5, 1));
}

#[test]
fn clients_take_turns_and_a_link_that_was_replaced_has_no_say() {
    let mut server = Sessions::new();
    let [mut greedy, mut modest] = [0, 1].map(|rank| InFlight::new(rank, 1000));
    let tickets = [greet(&mut greedy, &mut server, 1), greet(&mut modest, &mut server, 2)];
    let call = |sequence| Frame::new(Kind::Call, 0, sequence);
    for (client, sequence) in [(0, 0), (0, 1), (0, 2), (1, 0)] {
        server.admit(tickets[client], &call(sequence), call(sequence)).unwrap();
    }
    assert_eq!([(); 4].map(|()| server.next().unwrap().0), [1, 2, 1, 1]);

    server.join(&modest.hello(), "here", 3).unwrap();
    assert_eq!(server.admit(tickets[1], &call(1), call(1)), Err(Fault::OutOfTurn));
}

#[test]
fn sessions_are_limited_and_one_without_a_link_expires() {
    let (mut server, hello) = (Sessions::<()>::new(), InFlight::new(7, 0).hello());
    let tickets: Vec<_> =
        (0..=MAX_SESSIONS as u64).map(|id| server.join(&hello, "here", id + 1).unwrap()).collect();
    assert!(tickets[MAX_SESSIONS].is_none());

    let now = Instant::now();
    server.disconnect(tickets[0].unwrap(), now);
    assert!(server.expire(now + Duration::from_secs(59)).is_empty());
    assert_eq!(
        server.expire(now + Duration::from_secs(60)),
        ["rank 7 at here was lost: 0 checked, 0 failed, 0 unchecked, 0 reconnects"]
    );
}
