//! How far apart two tensors of one shape are, in the best mode that their dumps allow.

use std::path::PathBuf;

use super::described::{Described, is_fill};
use super::gap::{Agreement, Gap, against, brief};
use super::read::Dump;
use super::tolerance::Allowance;
use super::{Mode, statistics};
use crate::tensor::distance::Distance;
use crate::tensor::file;

pub struct Measure<'a> {
    pub dumps: [&'a Dump<'a>; 2],
    /// Those to try, in order.
    pub modes: &'static [Mode],
}

impl Measure<'_> {
    pub fn tensors(&self, [a, b]: [&Described<'_>; 2], allowance: Allowance) -> Agreement {
        let mut verdict = Agreement::default();
        let two_writers = self.dumps[0].is_msprobes != self.dumps[1].is_msprobes;
        let by_statistics = || statistics::gap(a, b, allowance, two_writers);
        let found = self.modes.iter().find_map(|&mode| {
            let gap = match mode {
                Mode::Tensors => self.by_values([a, b], allowance, &mut verdict),
                Mode::Checksums => by_checksums(a, b, by_statistics),
                Mode::Statistics => by_statistics(),
            };
            Some((mode, gap?))
        });
        let (mode, gap) = found.unzip();
        Agreement { gap, mode, ..verdict }
    }

    fn by_values(
        &self,
        described: [&Described<'_>; 2],
        allowance: Allowance,
        verdict: &mut Agreement,
    ) -> Option<Gap> {
        let path = |at: usize| self.dumps[at].tensor_path(described[at].file.as_ref()?);
        let mut read = |path: PathBuf| {
            let explain = |error| verdict.unreadable = Some(format!("{}: {error}", path.display()));
            file::read(&path).map_err(explain).ok()
        };
        let (a, b) = path(0).zip(path(1))?;
        let (a, b) = (read(a)?, read(b)?);
        let are_masked = described.iter().all(|it| it.is_masked());
        let meant = |side: usize, value| match value {
            _ if are_masked && is_fill(value) => f64::NEG_INFINITY,
            _ => value / described[side].divisor,
        };
        let Some(distance) = Distance::after(meant, &a, &b) else {
            return Some(Gap::total("its files differ in dtype or shape".into()));
        };
        verdict.distance = Some(distance);
        // Large integers can differ by less than a float shows.
        if described[0].is_exact() && (distance.max_abs > 0.0 || a.dtype == b.dtype && a != b) {
            let most = distance.max_abs.max(1.0);
            return Some(Gap::total(format!("values differ by up to {most}")));
        }
        if distance.unmatched > 0 {
            let count = distance.unmatched;
            return Some(Gap::total(format!("NaN or Inf does not match in {count} of its values")));
        }
        let gap = |name, gap: f64, scale, allowed| {
            Gap::new(allowance.error(gap, scale), allowed, || {
                format!("the {name} error is {} in values of {}", brief(gap), brief(scale))
            })
        };
        let scatter = allowance.scatter.unwrap_or(allowance.relative);
        let of_values = [
            gap("typical", distance.rms_error, distance.rms, scatter),
            gap("largest", distance.max_abs, distance.magnitude, allowance.outlier),
        ];
        // Noise that is allowed must not hide a wrong factor.
        let of_sums = allowance
            .scatter
            .and_then(|_| statistics::gap(described[0], described[1], allowance, false));
        Gap::widest(of_values.into_iter().chain(of_sums.filter(|it| it.difference.is_some())))
    }
}

fn by_checksums(
    a: &Described<'_>,
    b: &Described<'_>,
    detail: impl Fn() -> Option<Gap>,
) -> Option<Gap> {
    let checksums = a.checksum.as_ref().zip(b.checksum.as_ref()).filter(|_| a.dtype == b.dtype);
    // msprobe keeps two kinds of checksum under one key, and only their lengths tell them apart.
    let (a, b) = checksums.filter(|(a, b)| a.len() == b.len())?;
    if a == b {
        return Some(Gap::default());
    }
    let detail = match detail() {
        Some(Gap { difference: Some(difference), .. }) => format!(", and {difference}"),
        Some(_) => ", though the statistics agree".into(),
        None => String::new(),
    };
    Some(Gap::total(format!("the checksum is {}{detail}", against(a, b))))
}
