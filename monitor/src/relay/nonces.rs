//! Telling a command that is being given now from a recording of one. Pure.
//!
//! A signature shows who wrote a command, but not when. So each host puts a random number in its
//! reports, and a command quotes every host's. No clock, counter or name that outlives the
//! connection is involved, so a recording means nothing to a later run.

use std::collections::{HashSet, VecDeque};
use std::time::Duration;

use dyn_prof_protocol::id::Id;
use serde::{Deserialize, Serialize};

use super::host_instant::HostInstant;
use crate::inbox::INBOX_LIFETIME;

/// How long one number is published for.
const TURN: Duration = Duration::from_secs(20);

#[derive(Serialize, Deserialize)]
struct Nonce {
    number: u64,
    made: HostInstant,
    published: HostInstant,
    /// The commands that have quoted it.
    spent_by: HashSet<Id>,
}

/// This host's recent numbers, oldest first.
#[derive(Default, Serialize, Deserialize)]
pub struct Nonces(VecDeque<Nonce>);

impl Nonces {
    /// The number to publish `now`, which is `random` if a new one is due.
    pub fn publish(&mut self, random: u64, now: HostInstant) -> u64 {
        self.0.retain(|it| now < it.published + INBOX_LIFETIME);
        if let Some(latest) = self.0.back_mut().filter(|it| now < it.made + TURN) {
            latest.published = now;
            return latest.number;
        }
        let spent_by = HashSet::new();
        self.0.push_back(Nonce { number: random, made: now, published: now, spent_by });
        random
    }

    /// Accepts the command `id` once, if it quotes a number that was published lately.
    pub fn accept(
        &mut self,
        id: &Id,
        quoted: &[u64],
        now: HostInstant,
    ) -> Result<(), &'static str> {
        if self.0.iter().any(|it| it.spent_by.contains(id)) {
            return Err("it is a replay of one that was carried out");
        }
        // The newest, which is the last to be forgotten.
        let met = self.0.iter_mut().rev().find(|it| quoted.contains(&it.number));
        let met = met.filter(|it| now < it.published + INBOX_LIFETIME);
        met.ok_or("it is old, or was not made for this run of the job")?
            .spent_by
            .insert(id.clone());
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_counts_once_while_it_is_fresh_and_in_its_own_run() {
        let (start, mut host) = (HostInstant::now(), Nonces::default());
        let [first, delayed, withheld] = [1, 2, 3].map(|digest| Id::of_save(0, digest));
        assert_eq!([host.publish(7, start), host.publish(8, start)], [7, 7]);
        assert!(host.accept(&first, &[5, 6], start).is_err());
        assert_eq!(host.accept(&first, &[5, 7], start), Ok(()));
        for turn in 1..10 {
            let now = start + TURN * turn;
            assert_eq!(host.publish(100 + u64::from(turn), now), 100 + u64::from(turn));
            assert!(host.accept(&first, &[5, 7], now).is_err());
            assert_eq!(host.accept(&delayed, &[7], now).is_ok(), turn == 1);
        }
        assert!(host.accept(&withheld, &[109], start + TURN * 9 + INBOX_LIFETIME).is_err());

        let mut later_run = Nonces::default();
        later_run.publish(9, start);
        assert!(later_run.accept(&first, &[5, 7], start).is_err());
    }
}
