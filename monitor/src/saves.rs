//! Deciding when the config file has been saved. Pure: looks and times in, verdicts out.
//!
//! One save is one request, but a save is many file operations, and we may look between any two.
//! So a new state of the file counts only once it has lasted, for a time that depends on how much
//! is known of the writer.

use std::time::{Duration, Instant};

use dyn_prof_protocol::id::Id;
use serde::{Deserialize, Serialize};

/// The writer closed the file. This only leaves it time to set the file's times.
const SETTLE_CLOSED: Duration = Duration::from_millis(2);
/// The content is whole, but nothing is known of the writer.
const SETTLE_POLLED: Duration = Duration::from_millis(50);
/// The writer closed a broken file, and may be about to append the rest.
const SETTLE_BROKEN: Duration = Duration::from_millis(200);
/// The writer may well be at work still.
const SETTLE_OPEN: Duration = Duration::from_secs(1);

const REMEMBERED_IDS: usize = 32;

/// What one look at the file found.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    /// When its content was last written, or what its writer set that time to.
    pub modified_ns: i64,
    /// When anything about it last changed.
    pub changed_ns: i64,
    pub inode: u64,
    /// A hash of its content.
    pub digest: u64,
}

impl Stamp {
    /// The id that its time and content give it, on any host that has a copy.
    pub fn id(self) -> Id {
        Id::of_save(self.modified_ns, self.digest)
    }

    /// Whether it was put in place with another time, as by `cp -p`, `mv` or `rsync -a`.
    fn has_other_time(self) -> bool {
        self.changed_ns.abs_diff(self.modified_ns) > SETTLE_OPEN.as_nanos() as u64
    }
}

/// The saves that have been dealt with.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Saves {
    latest: Option<Stamp>,
    ids: Vec<Id>,
    /// The latest save's [`Stamp::id`], and the id that its request got.
    #[serde(default)]
    latest_ids: Option<(Id, Id)>,
}

impl Saves {
    /// The state of a job that found the file so when it started.
    pub fn starting_from(stamp: Option<Stamp>) -> Self {
        Self { latest: stamp, ids: stamp.map(Stamp::id).into_iter().collect(), latest_ids: None }
    }

    /// Whether the save that left the file so has been dealt with.
    pub fn has(&self, stamp: Stamp) -> bool {
        self.ids.contains(&stamp.id())
    }

    /// The id that the other ranks have for the save that left the file so.
    pub fn id_of(&self, stamp: Stamp) -> Id {
        let known = self.latest_ids.clone().filter(|(own, _)| *own == stamp.id());
        known.map_or_else(|| stamp.id(), |(_, given)| given)
    }

    fn accept(&mut self, stamp: Stamp) -> Id {
        // `cp -p` can bring back both the time and the content of an earlier save.
        let repeats = self.has(stamp);
        let id = match repeats || stamp.has_other_time() {
            true => Id::of_save(stamp.changed_ns, stamp.digest),
            false => stamp.id(),
        };
        self.latest_ids = Some((stamp.id(), id.clone()));
        if !repeats {
            self.ids.insert(0, stamp.id());
            self.ids.truncate(REMEMBERED_IDS);
        }
        self.latest = Some(stamp);
        id
    }
}

/// What file events have told of the writer since the last verdict.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Writer {
    /// Nothing.
    #[default]
    Unknown,
    /// It wrote, and has the file open.
    Writing,
    /// It closed the file, or renamed it into place.
    Finished,
}

/// What to make of a look.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Change {
    Unchanged,
    LookAgain(Instant),
    Saved(Id),
}

#[derive(Debug)]
pub(crate) struct Detector {
    saves: Saves,
    writer: Writer,
    /// Whether content was written since the last verdict, even if it was the same content.
    rewritten: bool,
    candidate: Option<(Stamp, Instant)>,
}

impl Detector {
    pub fn new(saves: Saves) -> Self {
        Self { saves, writer: Writer::Unknown, rewritten: false, candidate: None }
    }

    pub fn saves(&self) -> &Saves {
        &self.saves
    }

    pub fn hear(&mut self, writer: Writer) {
        self.writer = writer;
        self.rewritten |= writer == Writer::Writing;
    }

    pub fn judge(&mut self, stamp: Stamp, is_valid: impl FnOnce() -> bool, now: Instant) -> Change {
        if !self.is_new(stamp) {
            self.saves.latest = Some(stamp);
            self.forget();
            return Change::Unchanged;
        }
        let since = self.candidate.filter(|(seen, _)| *seen == stamp).map_or(now, |(_, at)| at);
        self.candidate = Some((stamp, since));
        let settled_at = since
            + match (self.writer, is_valid()) {
                (Writer::Finished, true) => SETTLE_CLOSED,
                (Writer::Unknown, true) => SETTLE_POLLED,
                (Writer::Finished, false) => SETTLE_BROKEN,
                (Writer::Writing, _) | (Writer::Unknown, false) => SETTLE_OPEN,
            };
        if now < settled_at {
            return Change::LookAgain(settled_at);
        }
        self.forget();
        Change::Saved(self.saves.accept(stamp))
    }

    fn is_new(&self, stamp: Stamp) -> bool {
        let Some(last) = self.saves.latest else { return true };
        let touched = stamp.changed_ns != last.changed_ns;
        if stamp.digest != last.digest || touched && (self.rewritten || stamp.inode != last.inode) {
            return true;
        }
        // A slow `cp -p` sets the time back only after we have taken its save.
        let just_after = stamp.changed_ns.abs_diff(last.changed_ns) < SETTLE_OPEN.as_nanos() as u64;
        let backdated = just_after && stamp.modified_ns < last.modified_ns;
        stamp.modified_ns != last.modified_ns && !backdated
    }

    fn forget(&mut self) {
        (self.writer, self.rewritten, self.candidate) = (Writer::Unknown, false, None);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: i64 = 1_000_000_000;
    const OLD: Stamp = Stamp { modified_ns: SECOND, changed_ns: SECOND, inode: 1, digest: 1 };
    const NEW: Stamp = Stamp { modified_ns: 9 * SECOND, changed_ns: 9 * SECOND, ..OLD };

    fn detector() -> Detector {
        Detector::new(Saves::starting_from(Some(OLD)))
    }

    /// Looks for as long as the detector asks. Returns the save, if any, and the time that it took.
    fn settle(detector: &mut Detector, stamp: Stamp, valid: bool) -> Option<(Id, Duration)> {
        let start = Instant::now();
        let mut now = start;
        loop {
            match detector.judge(stamp, || valid, now) {
                Change::Unchanged => return None,
                Change::LookAgain(at) => now = at,
                Change::Saved(id) => return Some((id, now - start)),
            }
        }
    }

    #[test]
    fn the_same_content_saved_again_is_one_new_request() {
        let mut detector = detector();
        assert_eq!(settle(&mut detector, NEW, true), Some((NEW.id(), SETTLE_POLLED)));
        // The events of that save arrive late.
        detector.hear(Writer::Writing);
        detector.hear(Writer::Finished);
        assert_eq!(settle(&mut detector, NEW, true), None);
    }

    #[test]
    fn a_change_of_mode_is_no_save() {
        assert_eq!(settle(&mut detector(), Stamp { changed_ns: 9 * SECOND, ..OLD }, true), None);
    }

    #[test]
    fn a_half_written_file_is_never_judged() {
        let mut detector = detector();
        let now = Instant::now();
        detector.hear(Writer::Writing);
        let half = Stamp { digest: 2, ..NEW };
        assert_eq!(detector.judge(half, || false, now), Change::LookAgain(now + SETTLE_OPEN));
        detector.hear(Writer::Finished);
        let whole = Stamp { digest: 3, ..NEW };
        assert_eq!(settle(&mut detector, whole, true), Some((whole.id(), SETTLE_CLOSED)));
    }

    #[test]
    fn a_copy_that_keeps_its_time_is_one_save_each_time() {
        let mut detector = detector();
        let mut ids = vec![OLD.id()];
        for round in 1..4 {
            detector.hear(Writer::Writing);
            detector.hear(Writer::Finished);
            let copied = Stamp { changed_ns: round * 9 * SECOND, ..OLD };
            let (id, _) = settle(&mut detector, copied, true).unwrap();
            assert!(!ids.contains(&id));
            ids.push(id);
        }
    }

    #[test]
    fn an_old_file_that_is_put_in_place_gets_the_id_of_that_moment() {
        let (mut detector, moved) = (detector(), Stamp { modified_ns: 0, digest: 2, ..NEW });
        let (id, _) = settle(&mut detector, moved, true).unwrap();
        assert_eq!(id, Id::of_save(NEW.changed_ns, 2));
        assert!(detector.saves().has(moved) && detector.saves().id_of(moved) == id);
    }

    #[test]
    fn setting_the_time_back_just_after_a_save_is_part_of_it() {
        let mut detector = detector();
        assert!(settle(&mut detector, NEW, true).is_some());
        let backdated = Stamp { changed_ns: NEW.changed_ns + 1000, ..OLD };
        assert_eq!(settle(&mut detector, backdated, true), None);
    }
}
