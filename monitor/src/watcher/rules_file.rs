//! The monitor's side of `rules.json`: keeping the triggers current, and showing them the ranks.

use std::io;
use std::time::{Duration, Instant};

use dyn_prof_os::host;
use dyn_prof_protocol::id::Ticket;
use dyn_prof_protocol::message::Command;
use dyn_prof_protocol::request::parse_rules;
use dyn_prof_protocol::status::{RankStatus, State};
use dyn_prof_protocol::watchpoint::Watchpoint;

use super::{ConfigFile, Root, Settings, read_inside};
use crate::control::RULES;
use crate::segment::{LinkState, Segment};
use crate::triggers::{Firing, History, RankSample, TICK, Triggers};

/// A broken file may only be half written, so it is reported once it has stayed so.
const SETTLE: Duration = Duration::from_millis(200);
/// How long a capture that this host cannot see is taken to disturb the job.
const UNSEEN_CAPTURE: Duration = Duration::from_secs(60);

pub struct RulesFile {
    pub triggers: Triggers,
    /// What is wrong with the file. The last valid rules hold meanwhile.
    pub error: Option<String>,
    /// Its watchpoints, until they have been handed to the ranks.
    pub watchpoints: Option<Vec<Watchpoint>>,
    /// Whether the ranks may have any of them.
    has_watchpoints: bool,
    /// The hash of the content that has been dealt with.
    digest: Option<u64>,
    broken: Option<(u64, Instant)>,
    cursor: Ticket,
    inherited: Option<History>,
    /// When a rank was last seen paused.
    paused_at: Duration,
}

impl RulesFile {
    pub fn new(history: History, cursor: Ticket) -> Self {
        Self {
            triggers: Triggers::default(),
            error: None,
            watchpoints: None,
            has_watchpoints: false,
            digest: None,
            broken: None,
            cursor,
            inherited: Some(history),
            paused_at: Duration::ZERO,
        }
    }

    /// Returns when to look again, if a save may be under way.
    pub fn read(
        &mut self,
        root: Root,
        settings: &Settings,
        segment: &Segment,
        now: Instant,
    ) -> Option<Instant> {
        let path = settings.control.path().join(RULES);
        let (digest, rules) = match read_inside(root, &path) {
            Ok(file) if self.digest == Some(file.stamp.digest) => return None,
            Ok(file) => {
                let rules = parse_rules(&file.content);
                (file.stamp.digest, rules.map_err(|error| format!("{}: {error}", path.display())))
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => (0, Ok(Default::default())),
            Err(error) => (1, Err(ConfigFile::unreadable(&path, &error))),
        };
        if self.digest == Some(digest) {
            return None;
        }
        // An editor's save can make the file vanish for a moment, too.
        if rules.is_err() || digest == 0 && self.digest.is_some() {
            let since = self.broken.filter(|it| it.0 == digest).map_or(now, |it| it.1);
            self.broken = Some((digest, since));
            if now < since + SETTLE {
                return Some(since + SETTLE);
            }
        }
        (self.digest, self.broken, self.error) = (Some(digest), None, rules.clone().err());
        match rules {
            Ok(rules) => {
                for warning in rules.warnings {
                    settings.logger.warning(&format!("{}: {warning}", path.display()));
                }
                segment.history().set_level(rules.recorder);
                let had_any =
                    std::mem::replace(&mut self.has_watchpoints, !rules.watchpoints.is_empty());
                self.watchpoints = (had_any || self.has_watchpoints).then_some(rules.watchpoints);
                let history =
                    self.inherited.take().unwrap_or_else(|| self.triggers.history().clone());
                self.triggers = Triggers::new(rules.triggers, history);
            }
            Err(error) => settings.logger.error(&error),
        }
        None
    }

    /// What a trigger asks now, if any does. No step is judged while one `is_firing`.
    pub fn look(
        &mut self,
        segment: &Segment,
        ranks: &[RankStatus],
        is_firing: bool,
    ) -> Option<Firing> {
        let from = std::mem::replace(&mut self.cursor, segment.generation());
        if self.triggers.is_empty() {
            return None;
        }
        let now = Duration::from_nanos(host::now_ns());
        // It may be a short pause, which only a look while it lasts can tell from a slow step.
        if from != self.cursor || ranks.iter().any(|it| it.record.pause_state.is_bound) {
            self.triggers.be_alert(now);
        }
        let has_other_hosts = segment.link().state() == LinkState::Up;
        for (_, message) in segment.messages(from, self.cursor).filter(|_| has_other_hosts) {
            let Command::Capture(spec) = message.command else { continue };
            if let Some(cause) = &spec.trigger {
                self.triggers.hear(&cause.name, spec.request.start_step, now);
            }
            if spec.request.ranks().is_some() {
                self.triggers.be_quiet_until(now + UNSEEN_CAPTURE);
            }
        }
        // A rank that waits for a paused one is neither slow nor stalled.
        if ranks.iter().any(|rank| rank.pause().is_some()) {
            self.paused_at = now;
            self.triggers.be_quiet_until(now + TICK * 2);
        }
        if is_firing {
            self.triggers.be_quiet_until(now + TICK * 2);
        }
        let since_pause = now.saturating_sub(self.paused_at);
        let looks = ranks.iter().filter_map(|rank| {
            let (step, times) = segment.latest_steps(rank.token)?;
            let record = &rank.record;
            let is_finishing =
                record.exporting || record.status == State::Idle && !record.pending.is_empty();
            Some(RankSample {
                token: rank.token,
                rank: record.rank,
                world_size: record.world_size,
                step,
                in_step: Duration::try_from_secs_f64(rank.in_step_ms / 1e3).ok()?.min(since_pause),
                times,
                is_capturing: is_finishing || record.capture.is_some(),
                receipts: record.outcomes.values().fold(0, |sum, count| count.wrapping_add(sum)),
            })
        });
        let notice = if has_other_hosts { Duration::from_secs(1) } else { TICK };
        self.triggers.look(&looks.collect::<Vec<_>>(), now, notice)
    }
}
