//! Keeps count of what was compared and what was not, and turns that into the report.

use std::io::Write;

use super::blame::{Finding, Kind, culprit};
use super::entry::Item;
use super::find::Place;
use super::judge::Verdict;
use super::read::Dump;
use super::table::{self, Row};
use super::{Difference, Error, Mode, Options, Report};

pub struct Ledger<'a> {
    /// Of the dumps that are being looked at.
    pub place: Place,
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
    /// What ranks the report's first difference against later candidates: the least wins.
    standing: Option<(bool, Option<u64>, u8, usize, Kind)>,
}

#[derive(Default)]
pub struct LeftOut {
    pub entries: usize,
    tensors: usize,
    files: usize,
    first_file: Option<String>,
}

impl<'a> Ledger<'a> {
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
            standing: None,
        })
    }

    /// Notes the `verdict` on `item`, which is one of `items`.
    pub fn value(
        &mut self,
        entry: &str,
        item: &Item,
        items: [Option<&Item>; 2],
        verdict: &Verdict,
    ) -> Result<(), Error> {
        let has_values = item.tensor().is_some_and(|tensor| tensor.len() > 0.0);
        self.judged += usize::from(verdict.gap.is_some());
        self.left_out.tensors += usize::from(has_values && verdict.gap.is_none());
        if let Some(mode) = verdict.mode {
            self.by_mode[mode as usize] += 1;
        }
        if let Some(why) = &verdict.unreadable {
            self.left_out.files += 1;
            self.left_out.first_file.get_or_insert_with(|| why.clone());
        }
        let reason = verdict.gap.as_ref().and_then(|gap| gap.difference.as_deref());
        self.row(&Row { entry, path: &item.path, items, verdict: Some(verdict), reason })
    }

    pub fn row(&mut self, row: &Row<'_>) -> Result<(), Error> {
        self.csv.as_mut().map_or(Ok(()), |csv| row.write(self.place, csv)).map_err(Error::Csv)
    }

    /// Notes all that is wrong in one rank's step.
    pub fn findings(&mut self, findings: &[Finding<'_>], dumps: &[&Dump]) {
        self.report.dumps += 1;
        self.report.warnings.extend(dumps.iter().flat_map(|dump| dump.warnings.iter().cloned()));
        let Place { step, rank } = self.place;
        let difference = |finding: &Finding<'_>| {
            let name = finding.entry.name.as_str();
            // B is the run in doubt, so its code is the one to read.
            let dumps = || dumps.iter().rev();
            Difference {
                entry: Some(name.to_owned()),
                step,
                rank,
                reason: finding.reason.clone(),
                kind: finding.kind,
                value: finding.value.map(str::to_owned),
                parent: dumps().find_map(|dump| dump.parent(name)).map(str::to_owned),
                stack: dumps().find_map(|dump| dump.stack(name)).unwrap_or_default().to_vec(),
            }
        };
        let encloses = |outer: &str, inner: &str| dumps.iter().any(|it| it.encloses(outer, inner));
        if let Some(culprit) = culprit(findings, encloses) {
            let reason = culprit.reason.clone() + culprit.kind.caveat();
            self.nominate(Difference { reason, ..difference(culprit) }, findings[0].position);
        }
        self.list(findings.iter().map(difference));
    }

    /// Notes that the side called `lacking` has no dump here.
    pub fn missing_dump(&mut self, lacking: &str) -> Result<(), Error> {
        let Place { step, rank } = self.place;
        let reason = format!("{lacking} has no dump of {}", self.place);
        self.row(&Row::lacking("", &reason))?;
        let (kind, stack) = (Kind::Unrecorded, Vec::new());
        let difference =
            Difference { entry: None, step, rank, reason, kind, value: None, parent: None, stack };
        self.nominate(difference.clone(), 0);
        self.list([difference].into_iter());
        Ok(())
    }

    /// Refuses to call clean what was not seen.
    pub fn close(self) -> Result<Report, Error> {
        let Self { mut report, left_out, by_mode, .. } = self;
        if self.judged == 0 && report.differences == 0 {
            return Err(Error::NothingSeen);
        }
        let is_used = |mode: &Mode| by_mode[*mode as usize] > 0;
        let mut used = self.options.modes().iter().copied().filter(is_used);
        report.mode = used.next();
        (report.entries, report.unseen) = (self.entries, left_out.tensors);
        if let (Some(asked), Some(best)) = (self.options.mode, report.mode)
            && asked != best
        {
            return Err(Error::NoSuchMode { asked, best, unreadable: left_out.first_file });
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
        if let Some(first) = left_out.first_file {
            warn(left_out.files, &format!("tensor files that cannot be read (such as {first})"));
        }
        if let Some(entry) = self.first_mask.filter(|_| report.differences == 0) {
            let why = "it never becomes NaN or +Inf, so it is taken for a mask";
            report.warnings.push(format!("there is -Inf, first in {entry}; {why}"));
        }
        Ok(report)
    }

    /// `onset` is the position at which its rank first went wrong.
    fn nominate(&mut self, difference: Difference, onset: usize) {
        let Difference { step, kind, .. } = difference;
        // A gap in the record says less than any difference in what both sides have.
        let standing = (kind == Kind::Unrecorded, step, kind.precedence(), onset, kind);
        if self.standing.is_none_or(|best| standing < best) {
            self.standing = Some(standing);
            self.report.first_difference = Some(difference);
        }
    }

    fn list(&mut self, differences: impl ExactSizeIterator<Item = Difference>) {
        self.report.differences += differences.len();
        let room = self.options.listed - self.report.listed.len();
        self.report.listed.extend(differences.take(room));
    }
}
