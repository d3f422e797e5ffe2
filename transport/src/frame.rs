//! Frames, and their bytes. docs/reference/remote-checks.md has the layout.

use std::io::{self, Read, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use xxhash_rust::xxh3::xxh3_64;

use crate::protocol::Fault;

const MAGIC: [u8; 4] = *b"dynX";
const VERSION: u8 = 1;
const HEADER: usize = 48;
/// The part of the header that its own checksum covers.
const GUARDED: usize = HEADER - 4;
/// The largest payload of a frame that is neither a call nor a verdict.
pub const MAX_GREETING: usize = 64;

/// What a frame says. An *answer* is a `Verdict` or a `Failure`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// The client's first: it has the answers below `sequence` of the session in the payload.
    Hello = 1,
    /// The server has the calls below `sequence`. The payload is the session and the largest call.
    Welcome,
    /// The server will not serve this client.
    Refusal,
    Call,
    Verdict,
    Failure,
    /// Its sender has all that it was sent below `sequence`, and is alive.
    Ack,
    /// The client's last.
    Bye,
}

impl Kind {
    const ALL: [Self; 8] = {
        use Kind::*;
        [Hello, Welcome, Refusal, Call, Verdict, Failure, Ack, Bye]
    };
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Frame {
    pub kind: Kind,
    pub rank: u32,
    pub sequence: u64,
    pub step: u64,
    /// Shared, since it is kept for resending while it is written.
    pub payload: Arc<Vec<u8>>,
}

impl Frame {
    pub fn new(kind: Kind, rank: u32, sequence: u64) -> Self {
        Self { kind, rank, sequence, step: 0, payload: Arc::default() }
    }

    pub fn with_numbers(self, numbers: &[u64]) -> Self {
        Self { payload: Arc::new(numbers.iter().flat_map(|it| it.to_le_bytes()).collect()), ..self }
    }

    /// The number at `index` in the payload of a handshake.
    pub fn number(&self, index: usize) -> Result<u64, Fault> {
        let bytes = self.payload.as_chunks().0.get(index).ok_or(Fault::Damaged)?;
        Ok(u64::from_le_bytes(*bytes))
    }

    /// Reads one whose payload has at most `limit` bytes.
    pub fn read(from: &mut impl Read, limit: usize) -> io::Result<Self> {
        Header::read(from, limit)?.read_payload(from, |length| vec![0; length])
    }

    fn header(&self) -> [u8; HEADER] {
        let mut bytes = [0; HEADER];
        bytes[..4].copy_from_slice(&MAGIC);
        (bytes[4], bytes[5]) = (VERSION, self.kind as u8);
        bytes[8..12].copy_from_slice(&self.rank.to_le_bytes());
        let numbers = [self.sequence, self.step, self.payload.len() as u64, xxh3_64(&self.payload)];
        bytes[12..GUARDED].copy_from_slice(numbers.map(u64::to_le_bytes).as_flattened());
        add_checksum(&mut bytes);
        bytes
    }
}

pub fn write(frames: &[Frame], to: &mut impl Write) -> io::Result<()> {
    for frame in frames {
        to.write_all(&frame.header())?;
        to.write_all(&frame.payload)?;
    }
    to.flush()
}

fn guard(header: &[u8; HEADER]) -> [u8; 4] {
    (xxh3_64(&header[..GUARDED]) as u32).to_le_bytes()
}

fn add_checksum(header: &mut [u8; HEADER]) {
    let guard = guard(header);
    header[GUARDED..].copy_from_slice(&guard);
}

/// A frame whose payload is still to come, so that room can be found for it first.
#[derive(Debug)]
pub struct Header {
    frame: Frame,
    pub length: usize,
    checksum: u64,
}

impl Header {
    pub fn read(from: &mut impl Read, limit: usize) -> io::Result<Self> {
        let mut bytes = [0; HEADER];
        from.read_exact(&mut bytes)?;
        Ok(Self::parse(&bytes, limit)?)
    }

    fn parse(bytes: &[u8; HEADER], limit: usize) -> Result<Self, Fault> {
        if bytes[..4] != MAGIC {
            return Err(Fault::Foreign);
        }
        if bytes[GUARDED..] != guard(bytes) {
            return Err(Fault::Damaged);
        }
        if bytes[4] != VERSION {
            return Err(Fault::Version(bytes[4]));
        }
        let kind = Kind::ALL.into_iter().find(|it| bytes[5..8] == [*it as u8, 0, 0]);
        let rank = u32::from_le_bytes(std::array::from_fn(|index| bytes[8 + index]));
        let [sequence, step, length, checksum] =
            std::array::from_fn(|index| u64::from_le_bytes(bytes[12..].as_chunks().0[index]));
        let length = usize::try_from(length).ok().filter(|it| *it <= limit);
        let frame = Frame { step, ..Frame::new(kind.ok_or(Fault::Damaged)?, rank, sequence) };
        Ok(Self { frame, length: length.ok_or(Fault::TooLarge)?, checksum })
    }

    /// Reads the rest into a `buffer` of its length. A peer cannot draw that out by trickling: it
    /// has 10 s, and 1 s a MiB.
    pub fn read_payload(
        self,
        from: &mut impl Read,
        buffer: impl FnOnce(usize) -> Vec<u8>,
    ) -> io::Result<Frame> {
        let deadline = Instant::now() + Duration::from_secs(10 + (self.length >> 20) as u64);
        let mut payload = buffer(self.length);
        let mut filled = 0;
        while filled < payload.len() {
            match from.read(&mut payload[filled..]) {
                Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
                Ok(count) => filled += count,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
            if Instant::now() > deadline {
                return Err(io::ErrorKind::TimedOut.into());
            }
        }
        if xxh3_64(&payload) != self.checksum {
            return Err(Fault::Damaged.into());
        }
        Ok(Frame { payload: Arc::new(payload), ..self.frame })
    }
}

/// Panics unless all that is read from `bytes` is within the limit, and is written as it came.
pub fn fuzz(bytes: &[u8]) {
    const LIMIT: usize = 256;
    // No fuzzer guesses a checksum, so the input is also tried with its first ones put right.
    let mut mended = bytes.to_vec();
    if let Some((header, rest)) = mended.split_first_chunk_mut::<HEADER>() {
        let payload = &rest[..rest.len().min(header[28].into())];
        header[36..GUARDED].copy_from_slice(&xxh3_64(payload).to_le_bytes());
        add_checksum(header);
    }
    for input in [bytes, &mended] {
        let (mut rest, mut written) = (input, Vec::new());
        while let Ok(frame) = Frame::read(&mut rest, LIMIT) {
            assert!(frame.payload.len() <= LIMIT);
            assert!(write(&[frame], &mut written).is_ok());
            assert_eq!(written, input[..input.len() - rest.len()]);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bytes_of(frames: &[Frame]) -> Vec<u8> {
        let mut bytes = Vec::new();
        write(frames, &mut bytes).unwrap();
        bytes
    }

    fn call() -> Frame {
        Frame { step: 9, ..Frame::new(Kind::Call, 3, 7).with_numbers(&[1, 2]) }
    }

    fn fault_in(mut bytes: &[u8], limit: usize) -> Option<Fault> {
        Fault::within(&Frame::read(&mut bytes, limit).unwrap_err())
    }

    #[test]
    fn frames_that_arrive_together_are_all_read_and_an_empty_one_jams_nothing() {
        let frames = [call(), Frame::new(Kind::Call, 3, 8), call()];
        let bytes = bytes_of(&frames);
        let mut rest = &bytes[..];
        assert_eq!([(); 3].map(|()| Frame::read(&mut rest, 16).unwrap()), frames);
        fuzz(&bytes);
    }

    #[test]
    fn the_layout_is_the_documented_one() {
        let bytes = bytes_of(&[call()]);
        assert_eq!(bytes[..12], *b"dynX\x01\x04\0\0\x03\0\0\0");
        assert_eq!(bytes[12..36], *[7u64, 9, 16].map(u64::to_le_bytes).as_flattened());
        assert_eq!(bytes[36..44], xxh3_64(&bytes[48..]).to_le_bytes());
        assert_eq!(bytes[44..48], xxh3_64(&bytes[..44]).to_le_bytes()[..4]);
    }

    #[test]
    fn any_flipped_bit_and_any_cut_is_noticed() {
        let bytes = bytes_of(&[call()]);
        for bit in 0..bytes.len() * 8 {
            let mut damaged = bytes.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert!(matches!(fault_in(&damaged, 16), Some(Fault::Damaged | Fault::Foreign)));
            assert_eq!(fault_in(&bytes[..bit / 8], 16), None);
        }
    }

    #[test]
    fn a_length_over_the_limit_or_another_version_is_refused_by_its_header() {
        let mut header = call().header();
        assert_eq!(fault_in(&header, 15), Some(Fault::TooLarge));
        header[4] = 2;
        add_checksum(&mut header);
        assert_eq!(fault_in(&header, 16), Some(Fault::Version(2)));
    }
}
