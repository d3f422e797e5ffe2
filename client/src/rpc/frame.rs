//! A count of bytes, as an `i32` in host order, and then that many bytes of JSON.

use std::io::{self, Read, Write};

/// Reads one frame's body, of at most `limit` bytes.
pub fn read(stream: &mut impl Read, limit: usize) -> io::Result<Vec<u8>> {
    let mut count = [0; 4];
    stream.read_exact(&mut count)?;
    let count = usize::try_from(i32::from_ne_bytes(count)).ok();
    let Some(count) = count.filter(|count| (1..=limit).contains(count)) else {
        return Err(io::Error::new(
            io::ErrorKind::InvalidData,
            "it sent no frame of a usable size",
        ));
    };
    // Grown as bytes arrive, so that a count alone claims no memory.
    let mut body = Vec::new();
    stream.take(count as u64).read_to_end(&mut body)?;
    if body.len() < count { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(body) }
}

pub fn write(stream: &mut impl Write, body: &[u8]) -> io::Result<()> {
    let count = i32::try_from(body.len()).map_err(io::Error::other)?;
    stream.write_all(&[&count.to_ne_bytes(), body].concat())?;
    stream.flush()
}
