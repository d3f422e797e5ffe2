//! Writes a trace in strict JSON: its top-level members, and then its events.

use std::io::{BufWriter, Write};

use super::json::quote;
use super::{FORMAT, TraceError};

/// A trace that has no events yet.
pub struct Writer<'a> {
    out: BufWriter<&'a mut dyn Write>,
    has_format: bool,
}

impl<'a> Writer<'a> {
    pub fn new(out: &'a mut dyn Write) -> Result<Self, TraceError> {
        let mut writer = Self { out: BufWriter::new(out), has_format: false };
        writer.put(b"{\n")?;
        Ok(writer)
    }

    pub fn member(&mut self, key: &str, json: &str) -> Result<(), TraceError> {
        self.has_format |= key == "format";
        self.put(format!("  {}: {json},\n", quote(key)).as_bytes())
    }

    /// Ends the members.
    pub fn events(mut self) -> Result<Events<'a>, TraceError> {
        if !self.has_format {
            self.member("format", &FORMAT.to_string())?;
        }
        self.put(b"  \"traceEvents\": [")?;
        Ok(Events { writer: self, count: 0 })
    }

    fn put(&mut self, text: &[u8]) -> Result<(), TraceError> {
        self.out.write_all(text).map_err(TraceError::Write)
    }
}

/// A trace's open list of events.
pub struct Events<'a> {
    writer: Writer<'a>,
    count: u64,
}

impl Events<'_> {
    pub fn add(&mut self, json: &[u8]) -> Result<(), TraceError> {
        self.writer.put(if self.count == 0 { b"\n  " } else { b",\n  " })?;
        self.count += 1;
        self.writer.put(json)
    }

    /// Ends the trace, and says how many events it has.
    pub fn finish(mut self) -> Result<u64, TraceError> {
        self.writer.put(b"\n  ]\n}\n")?;
        self.writer.out.flush().map_err(TraceError::Write)?;
        Ok(self.count)
    }
}
