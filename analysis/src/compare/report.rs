//! Keeps count of what was compared and what was not, and turns that into the report.

use std::io::Write;
use std::mem;

use super::blame::{Fault, Kind, culprit};
use super::entry::Item;
use super::find::Place;
use super::gap::Agreement;
use super::ranks::{self, Candidate};
use super::read::Dump;
use super::table::{self, Row};
use super::{Difference, Error, Mode, Options, Report};

pub struct ReportBuilder<'a> {
    /// Of the dumps that are being looked at.
    place: Place,
    pub entries: usize,
    pub left_out: LeftOut,
    /// The first entry with -Inf in a step that has nothing worse.
    pub first_mask: Option<String>,
    pub report: Report,
    options: &'a Options,
    csv: Option<&'a mut dyn Write>,
    /// How many tensors were compared in each mode.
    by_mode: [usize; Mode::ALL.len()],
    /// How many values got a verdict.
    judged: usize,
    /// What the ranks would name in the step at hand, while no earlier step has more to say.
    candidates: Vec<Candidate>,
    /// The other ranks that show the first difference just as the one that is named does.
    peers: Vec<u32>,
    unpaired: Counts,
    undecided: Counts,
    overflows: Counts,
}

#[derive(Default)]
pub struct LeftOut {
    pub entries: usize,
    tensors: usize,
    files: Counts,
}

/// How often something happened, and where first.
#[derive(Default)]
struct Counts {
    count: usize,
    first: Option<String>,
}

impl Counts {
    fn add(&mut self, place: impl FnOnce() -> String) {
        self.count += 1;
        self.first.get_or_insert_with(place);
    }

    fn warning(&self, what: &str) -> Option<String> {
        Some(format!("{what} (such as {}): {}", self.first.as_ref()?, self.count))
    }
}

impl<'a> ReportBuilder<'a> {
    pub fn new(
        options: &'a Options,
        mut csv: Option<&'a mut (dyn Write + '_)>,
    ) -> Result<Self, Error> {
        csv.as_mut().map(table::write_heading).transpose().map_err(Error::Csv)?;
        Ok(Self {
            place: Place { step: None, rank: None },
            entries: 0,
            left_out: LeftOut::default(),
            first_mask: None,
            report: Report::default(),
            options,
            csv: csv.map(|csv| csv as _),
            by_mode: [0; _],
            judged: 0,
            candidates: Vec::new(),
            peers: Vec::new(),
            unpaired: Counts::default(),
            undecided: Counts::default(),
            overflows: Counts::default(),
        })
    }

    /// Notes the `verdict` on the value of `entry` that each side has as one of `items`.
    pub fn value(
        &mut self,
        entry: &str,
        items: [Option<&Item<'_>>; 2],
        verdict: &Agreement,
    ) -> Result<(), Error> {
        let path = items[0].or(items[1]).map_or("", |it| &it.path);
        let is_unseen = items.iter().flatten().any(|it| it.is_unseen());
        let has_values =
            items.iter().all(|it| it.and_then(Item::tensor).is_some_and(|it| it.len() > 0.0));
        self.judged += usize::from(verdict.gap.is_some());
        if verdict.is_undecided {
            self.undecided.add(|| format!("{path} of {entry}"));
        } else if verdict.gap.is_none() && !verdict.is_formal {
            self.left_out.tensors += usize::from(is_unseen || has_values);
        }
        if let Some(mode) = verdict.mode {
            self.by_mode[mode as usize] += 1;
        }
        if let Some(why) = &verdict.unreadable {
            self.left_out.files.add(|| why.clone());
        }
        let (reason, verdict) = (verdict.difference(), Some(verdict));
        self.row(&Row { entry, path, items, verdict, reason, is_unpaired: false })
    }

    /// Notes an entry that only the run called `side` made, which is no difference by itself.
    pub fn unpaired(&mut self, entry: &str, side: &str) -> Result<(), Error> {
        self.unpaired.add(|| format!("{entry} in {side}"));
        self.row(&Row { is_unpaired: true, ..Row::lacking(entry, &format!("only {side} has it")) })
    }

    /// Notes that the scaled gradients of this dump overflow, first in `entry`.
    pub fn overflow(&mut self, entry: &str) {
        self.overflows.add(|| format!("{}, from {entry} on", self.place));
    }

    pub fn row(&mut self, row: &Row<'_>) -> Result<(), Error> {
        self.csv.as_mut().map_or(Ok(()), |csv| row.write(self.place, csv)).map_err(Error::Csv)
    }

    /// Notes all that is wrong in one rank's step.
    pub fn faults(&mut self, faults: &[Fault], dumps: &[&Dump<'_>]) {
        self.report.dumps += 1;
        self.report.warnings.extend(dumps.iter().flat_map(|dump| dump.warnings.iter().cloned()));
        let Place { step, rank } = self.place;
        let difference = |fault: &Fault| {
            // B is the run in doubt, so its code is the one to read.
            let records = || fault.places(dumps).rev().map(|(dump, at)| &dump.records[at]);
            Difference {
                entry: fault.name(dumps).map(ToString::to_string),
                step,
                rank,
                reason: fault.reason.to_string(),
                kind: fault.kind,
                value: fault.value.as_deref().map(str::to_owned),
                parent: records().find_map(|it| it.parent.as_deref()).map(str::to_owned),
                stack: records().find_map(|it| it.stack()).unwrap_or_default(),
            }
        };
        if let Some(culprit) = culprit(faults, dumps).filter(|_| self.is_open()) {
            let mut named = difference(culprit);
            named.reason += culprit.kind.caveat();
            self.candidates.push(Candidate::new(named, culprit, faults, dumps));
        }
        self.list(faults.iter().map(difference));
    }

    /// Goes on to the dumps at `place`. Steps come in order.
    pub fn enter(&mut self, place: Place) {
        if place.step != self.place.step {
            self.end_step();
        }
        self.place = place;
    }

    /// Notes that the side called `lacking` has no dump here.
    pub fn missing_dump(&mut self, lacking: &str) -> Result<(), Error> {
        let Place { step, rank } = self.place;
        let reason = format!("{lacking} has no dump of {}", self.place);
        self.row(&Row::lacking("", &reason))?;
        let (kind, stack) = (Kind::Unrecorded, Vec::new());
        let difference =
            Difference { entry: None, step, rank, reason, kind, value: None, parent: None, stack };
        self.candidates.push(Candidate::bare(difference.clone()));
        self.list([difference].into_iter());
        Ok(())
    }

    /// Refuses to call clean what was not seen.
    pub fn close(mut self) -> Result<Report, Error> {
        self.end_step();
        let Self { mut report, left_out, by_mode, .. } = self;
        if self.judged == 0 && report.differences == 0 {
            return Err(Error::NothingSeen);
        }
        let is_used = |mode: &Mode| by_mode[*mode as usize] > 0;
        let mut used = self.options.modes(true).iter().copied().filter(is_used);
        report.mode = used.next();
        (report.entries, report.unseen) = (self.entries, left_out.tensors);
        if let (Some(asked), Some(best)) = (self.options.mode, report.mode)
            && asked != best
        {
            return Err(Error::NoSuchMode { asked, best, unreadable: left_out.files.first });
        }
        let mut warn = |count: usize, what: &str| {
            report.warnings.extend((count > 0).then(|| format!("{what}: {count}")));
        };
        for mode in used {
            warn(by_mode[mode as usize], &format!("tensors compared by {} instead", mode.name()));
        }
        warn(left_out.tensors, "tensors left out, since a dump does not show their values");
        warn(
            left_out.entries,
            "entries left out, since the other level or tool does not make them",
        );
        let tallies = [
            (left_out.files, "tensor files that cannot be read"),
            (self.unpaired, "calls that only one run made, which is no difference by itself"),
            (
                self.undecided,
                "tensors left out, since a near tie or a cancelling sum lets rounding decide them",
            ),
            (
                self.overflows,
                "dumps whose gradients overflow under loss scaling, which skips their update",
            ),
        ];
        report.warnings.extend(tallies.iter().filter_map(|(counts, what)| counts.warning(what)));
        if let Some(peer) = self.peers.first() {
            report.warnings.push(format!(
                "other ranks that show it first at the same entry, and may be its origin as well \
                 (such as rank {peer}): {}",
                self.peers.len()
            ));
        }
        if let Some(entry) = self.first_mask.filter(|_| report.differences == 0) {
            let why = "it never becomes NaN or +Inf, so it is taken for a mask";
            report.warnings.push(format!("there is -Inf, first in {entry}; {why}"));
        }
        Ok(report)
    }

    /// Whether a later step may still be named. A gap in the record says less than any difference.
    fn is_open(&self) -> bool {
        self.report.first_difference.as_ref().is_none_or(|it| it.kind == Kind::Unrecorded)
    }

    fn end_step(&mut self) {
        let candidates = mem::take(&mut self.candidates);
        let Some((origin, peers)) = ranks::origin(&candidates) else { return };
        if self.report.first_difference.is_none()
            || self.is_open() && origin.kind != Kind::Unrecorded
        {
            (self.report.first_difference, self.peers) = (Some(origin.clone()), peers);
        }
    }

    fn list(&mut self, differences: impl ExactSizeIterator<Item = Difference>) {
        self.report.differences += differences.len();
        let room = self.options.listed - self.report.listed.len();
        self.report.listed.extend(differences.take(room));
    }
}
