//! Finds the longest beginning of a trace that fits the size limit.
//!
//! A trace is not in time order, and its compressed size is known only by compressing it. So this
//! searches among moments to cut at, and tries each by writing the file.

use std::collections::BTreeMap;
use std::io;

use super::Finalized;
use super::output::Output;
use super::source::Source;
use crate::trace::{Event, TraceError};

/// The most moments that are considered at once for a cut within a step.
const MAX_SAMPLES: usize = 2048;

/// Rewrites an output that overflowed after `share` of its events, so that it fits.
pub fn shorten(output: &mut Output<'_>, share: f64) -> Result<Finalized, TraceError> {
    let limit = format!("the trace exceeded its limit of {} bytes", output.max_bytes);
    let (mut finalized, kept) = write_what_fits(output, share)?;
    finalized.cut = true;
    finalized.warnings.push(format!("{limit}: {kept}"));
    Ok(finalized)
}

fn write_what_fits(output: &mut Output<'_>, share: f64) -> Result<(Finalized, String), TraceError> {
    let mut moments = step_ends(output.source)?;
    let steps = moments.len();
    if let Some(finalized) = write_latest_fitting(output, &moments, share)? {
        let kept = format!("it holds the first {} of {steps} steps", finalized.steps.len());
        return Ok((finalized, kept));
    }
    loop {
        moments = sample_starts(output.source, moments.first().copied().unwrap_or(i64::MAX))?;
        if moments.is_empty() {
            break;
        }
        if let Some(finalized) = write_latest_fitting(output, &moments, 0.5)? {
            return Ok((
                finalized,
                "it holds only its earliest events, and no whole step".to_owned(),
            ));
        }
    }
    // A valid file that is a little too large serves better than none.
    output.max_bytes = u64::MAX;
    let finalized = output.rewrite(|_| false)?;
    let finalized =
        finalized.ok_or_else(|| TraceError::Write(io::ErrorKind::FileTooLarge.into()))?;
    Ok((finalized, "not one event fits".to_owned()))
}

/// Writes the trace up to the latest of the sorted `moments` at which it fits, if there is one.
fn write_latest_fitting(
    output: &mut Output<'_>,
    moments: &[i64],
    share: f64,
) -> Result<Option<Finalized>, TraceError> {
    let cuts = Cut::at_each(output.source, moments)?;
    let mut write = |mut cut: Cut| output.rewrite(|event| cut.keeps(event));

    // Cuts before `low` fit, and those from `high` on do not. Each try costs a pass over the
    // trace, so start at the estimate and stride away from it, halving once it is bracketed.
    let (mut low, mut high) = (0, cuts.len());
    let (mut guess, mut stride) = ((cuts.len() as f64 * share) as usize, 1_usize);
    let mut written = None;
    while low < high {
        guess = guess.clamp(low, high - 1);
        written = write(cuts[guess])?;
        if written.is_some() {
            low = guess + 1;
            guess = guess.saturating_add(stride).min(low.midpoint(high));
        } else {
            high = guess;
            guess = guess.saturating_sub(stride).max(low.midpoint(high));
        }
        stride = stride.saturating_mul(4);
    }
    match written {
        None if low > 0 => write(cuts[low - 1]),
        written => Ok(written),
    }
}

/// The last moment of each step, in order.
fn step_ends(source: &Source<'_>) -> Result<Vec<i64>, TraceError> {
    let mut ends = BTreeMap::new();
    source.for_each(|event| {
        if let Some(step) = event.step()
            && let (Some(start), Some(duration)) = (event.start_ns(), event.duration_ns())
        {
            // The next step may start at the very time that this one ends.
            let last = start.saturating_add(duration.max(1) - 1);
            ends.entry(step).and_modify(|end| *end = last.max(*end)).or_insert(last);
        }
        Ok(())
    })?;
    let mut ends: Vec<_> = ends.into_values().collect();
    ends.sort_unstable();
    Ok(ends)
}

/// An even sample of the times before `end` at which events start, in order.
fn sample_starts(source: &Source<'_>, end: i64) -> Result<Vec<i64>, TraceError> {
    let (mut starts, mut seen, mut every) = (Vec::new(), 0_u64, 1);
    source.for_each(|event| {
        let Some(start) = timed_start(event).filter(|&start| start < end) else { return Ok(()) };
        if seen.is_multiple_of(every) {
            starts.push(start);
        }
        seen += 1;
        if starts.len() == MAX_SAMPLES {
            starts = starts.iter().copied().step_by(2).collect();
            every *= 2;
        }
        Ok(())
    })?;
    starts.sort_unstable();
    starts.dedup();
    Ok(starts)
}

/// An event's place in time. Metadata has none, whatever its `ts` says.
fn timed_start(event: &Event<'_>) -> Option<i64> {
    event.start_ns().filter(|_| event.phase() != Some(b'M'))
}

/// Keeps what the host began up to a moment, and the devices' work for it however late that ran.
#[derive(Clone, Copy)]
struct Cut {
    until: i64,
    /// Correlation ids count up, so the last one launched in time stands for them all.
    last_launch: Option<u64>,
    device_until: i64,
}

impl Cut {
    fn at_each(source: &Source<'_>, moments: &[i64]) -> Result<Vec<Self>, TraceError> {
        let mut launches = vec![None; moments.len()];
        source.for_each(|event| {
            if event.phase() == Some(b'X')
                && !event.is_on_device()
                && let Some(start) = event.start_ns()
                && let Some(last) = launches.get_mut(moments.partition_point(|&at| at < start))
            {
                *last = event.correlation().max(*last);
            }
            Ok(())
        })?;
        let mut last_launch = None;
        let cuts = moments.iter().zip(launches).map(|(&until, launch)| {
            last_launch = last_launch.max(launch);
            Self { until, last_launch, device_until: until }
        });
        Ok(cuts.collect())
    }

    fn keeps(&mut self, event: &Event<'_>) -> bool {
        let Some(start) = timed_start(event).filter(|&start| start > self.until) else {
            return true;
        };
        if !event.is_on_device() && event.phase() != Some(b'f') {
            return false;
        }
        match event.correlation() {
            Some(launch) if Some(launch) <= self.last_launch => {
                self.device_until = self.device_until.max(start);
                true
            }
            Some(_) => false,
            // A device's annotations name no launch, but are written after the kernels they cover.
            None => event.is_on_device() && start <= self.device_until,
        }
    }
}
