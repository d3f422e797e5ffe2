//! A sliding view of a stream.

use std::io::{self, Read};

use crate::trace::TraceError;

/// Small enough that what is read is still in the cache when it is scanned.
const READ_SIZE: usize = 256 << 10;

/// The unread start of a stream. What it shows never depends on how the stream's reads are split.
pub struct Window<R> {
    source: R,
    buffer: Vec<u8>,
    start: usize,
    /// How many bytes it has passed.
    pub passed: u64,
    ended: bool,
    /// Held back until [`Self::finish`], so that the text before it can still be used.
    failure: Option<io::Error>,
}

impl<R: Read> Window<R> {
    pub fn new(source: R) -> Self {
        Self { source, buffer: Vec::new(), start: 0, passed: 0, ended: false, failure: None }
    }

    /// The next `len` bytes, or fewer at the end of the stream.
    pub fn peek(&mut self, len: usize) -> &[u8] {
        if self.buffer.len() - self.start < len && !self.ended {
            self.refill(len.max(READ_SIZE));
        }
        let unread = &self.buffer[self.start..];
        &unread[..len.min(unread.len())]
    }

    /// Passes `len` of the bytes last peeked at.
    pub fn advance(&mut self, len: usize) {
        self.start += len;
        self.passed += len as u64;
    }

    /// Says whether the stream ended by a failure.
    pub fn finish(self) -> Result<(), TraceError> {
        match self.failure {
            None => Ok(()),
            Some(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                Err(TraceError::CutShort)
            }
            Some(error) => Err(TraceError::Read(error)),
        }
    }

    fn refill(&mut self, len: usize) {
        self.buffer.drain(..self.start);
        self.start = 0;
        let missing = len - self.buffer.len();
        self.buffer.reserve_exact(missing);
        self.failure = (&mut self.source).take(missing as u64).read_to_end(&mut self.buffer).err();
        self.ended = self.failure.is_some() || self.buffer.len() < len;
    }
}
