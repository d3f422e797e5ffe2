//! Writes the file, as many times as it takes to fit.

use std::fs::File;
use std::io::{self, BufWriter, Seek, Write};

use super::Finalized;
use super::source::Source;
use crate::trace::{Codec, Event, TraceError};

const BUFFER_SIZE: usize = 256 << 10;

/// How one try at writing the file ended.
pub enum Attempt {
    Fits(Finalized),
    /// The limit was reached after about this share of the source's events.
    Overflows {
        share: f64,
    },
}

/// The file, and all that goes into it.
pub struct Output<'a> {
    pub source: &'a Source<'a>,
    pub header: String,
    pub codec: Codec,
    pub max_bytes: u64,
    pub file: &'a mut File,
}

impl Output<'_> {
    /// Writes a whole trace of the events that `keeps` accepts, into the empty file.
    pub fn write(&mut self, keeps: impl FnMut(&Event<'_>) -> bool) -> Result<Attempt, TraceError> {
        let mut finalized = Finalized::default();
        let mut file = Capped { file: self.file, room: self.max_bytes, overflowed: false };
        let written = self.codec.compress(&mut file, |out| {
            write_text(&self.header, self.source, keeps, out, &mut finalized)
        });
        if file.overflowed {
            return Ok(Attempt::Overflows {
                share: finalized.events as f64 / self.source.len.max(1) as f64,
            });
        }
        written.map_err(TraceError::Write)??;
        finalized.bytes = self.max_bytes - file.room;
        finalized.steps.sort_unstable();
        finalized.steps.dedup();
        Ok(Attempt::Fits(finalized))
    }

    /// Like [`Self::write`], in place of an earlier attempt.
    pub fn rewrite(
        &mut self,
        keeps: impl FnMut(&Event<'_>) -> bool,
    ) -> Result<Option<Finalized>, TraceError> {
        self.file.set_len(0).and_then(|()| self.file.rewind()).map_err(TraceError::Write)?;
        Ok(match self.write(keeps)? {
            Attempt::Fits(finalized) => Some(finalized),
            Attempt::Overflows { .. } => None,
        })
    }
}

fn write_text(
    header: &str,
    source: &Source<'_>,
    mut keeps: impl FnMut(&Event<'_>) -> bool,
    out: &mut dyn Write,
    finalized: &mut Finalized,
) -> Result<(), TraceError> {
    let mut out = BufWriter::with_capacity(BUFFER_SIZE, out);
    let mut put = |text: &[u8]| out.write_all(text).map_err(TraceError::Write);
    put(header.as_bytes())?;
    finalized.dropped = source.for_each(|event| {
        if keeps(event) {
            put(if finalized.events == 0 { b"\n  " } else { b",\n  " })?;
            put(event.json())?;
            finalized.events += 1;
            finalized.kernels += u64::from(event.is_kernel());
            finalized.repaired += u64::from(event.repaired);
            finalized.steps.extend(event.step());
        }
        Ok(())
    })?;
    put(b"\n  ]\n}\n")?;
    out.flush().map_err(TraceError::Write)
}

/// Refuses to grow the file past the limit, even for a moment.
struct Capped<'a> {
    file: &'a mut File,
    room: u64,
    overflowed: bool,
}

impl Write for Capped<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.overflowed |= bytes.len() as u64 > self.room;
        if self.overflowed {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let len = self.file.write(bytes)?;
        self.room -= len as u64;
        Ok(len)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}
