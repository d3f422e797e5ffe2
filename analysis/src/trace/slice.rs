//! Cuts steps out of a trace, in three passes.

use std::io::{Read, Seek, Write};
use std::ops::RangeInclusive;

use super::choice::{Choice, SliceError, Survey, pass};
use super::write::Writer;
use super::{Codec, Item, TraceError};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sliced {
    /// Its steps, in order.
    pub steps: Vec<u64>,
    pub events: u64,
    pub kernels: u64,
    /// What it lacks, in words for the user.
    pub warnings: Vec<String>,
}

/// Writes the `steps` of `source` to `out`, as a trace in strict JSON.
pub fn slice(
    mut source: impl Read + Seek,
    steps: RangeInclusive<u64>,
    codec: Codec,
    out: impl Write,
) -> Result<Sliced, SliceError> {
    let survey = Survey::of(&mut source, |_| {})?;
    let mut sliced = Sliced { warnings: survey.warnings(), ..Sliced::default() };
    let mut choice = survey.choose(steps)?;
    let written = codec.compress(out, |out| write(&mut source, &mut choice, out, &mut sliced));
    written.map_err(TraceError::Write)??;
    sliced.steps.sort_unstable();
    sliced.steps.dedup();
    Ok(sliced)
}

fn write(
    source: &mut (impl Read + Seek),
    choice: &mut Choice,
    out: &mut dyn Write,
    sliced: &mut Sliced,
) -> Result<(), TraceError> {
    let mut writer = Writer::new(out)?;
    pass(source, |item| match item {
        Item::Member(member) if member.key != "traceEvents" => {
            writer.member(member.key, member.json)
        }
        Item::Event(event) => {
            choice.prepare(event);
            Ok(())
        }
        _ => Ok(()),
    })?;
    let mut events = writer.events()?;
    pass(source, |item| {
        if let Item::Event(event) = item
            && choice.keeps(event)
        {
            events.add(event.json())?;
            sliced.kernels += u64::from(event.is_kernel());
            sliced.steps.extend(event.step());
        }
        Ok(())
    })?;
    sliced.events = events.finish()?;
    Ok(())
}
