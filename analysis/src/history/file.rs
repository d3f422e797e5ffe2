//! A history file: blocks that are appended one at a time, each with a checksum.
//!
//! A block is [`MAGIC`], the format as one byte, the length and the CRC-32 of its body as
//! little-endian `u32`s, and the body, which is a [`Block`] in postcard's encoding.

use std::collections::HashMap;
use std::io::{self, BufRead, Read, Seek, SeekFrom};

use serde::{Deserialize, Serialize};

use super::symbols::{Additions, Renaming};
use super::{History, Process, Symbols};

const MAGIC: [u8; 7] = *b"\xd7dynprf";
const FORMAT: u8 = 1;
const HEADER_BYTES: usize = 16;

/// Several processes may append to a file, so each writer has a table of symbols of its own.
#[derive(Serialize)]
struct Block {
    writer: u64,
    symbols: Additions,
    processes: Vec<Process>,
}

/// Makes one writer's blocks for one file. Each leaves out the symbols of those before it.
pub struct Encoder {
    writer: u64,
    symbols: Symbols,
}

impl Encoder {
    /// No other writer of the file may have the same number.
    pub fn new(writer: u64) -> Self {
        Self { writer, symbols: Symbols::default() }
    }

    pub fn stack_count(&self) -> usize {
        self.symbols.stack_count()
    }

    pub fn encode(&mut self, parts: impl IntoIterator<Item = History>) -> io::Result<Vec<u8>> {
        let (known, mut processes) = (self.symbols.size(), Vec::new());
        // They are not joined, since another writer may have written some of them already.
        for mut part in parts {
            let mut renaming = Renaming::default();
            for span in part.processes.iter_mut().flat_map(|it| &mut it.spans) {
                span.rename(&mut renaming, &part.symbols, &mut self.symbols);
            }
            processes.append(&mut part.processes);
        }
        let block = Block { writer: self.writer, symbols: self.symbols.since(known), processes };
        let body = postcard::to_stdvec(&block).map_err(io::Error::other)?;
        let length = u32::try_from(body.len()).map_err(io::Error::other)?;
        let checksum = crc32fast::hash(&body);
        Ok([&MAGIC[..], &[FORMAT], &length.to_le_bytes(), &checksum.to_le_bytes(), &body].concat())
    }
}

impl History {
    /// Absorbs the processes of `file` that are wanted. Returns how many blocks were damaged, which
    /// a torn end is not.
    pub fn read(
        &mut self,
        file: impl BufRead + Seek,
        mut is_wanted: impl FnMut(&Process) -> bool,
    ) -> io::Result<usize> {
        let mut tables: HashMap<u64, (Symbols, Renaming)> = HashMap::new();
        read_blocks(file, |body| {
            // A block is taken one process at a time, so that each reuses the memory of the last.
            let mut decoder = postcard::Deserializer::from_bytes(body);
            let (writer, symbols, count): (u64, Additions, usize) =
                Deserialize::deserialize(&mut decoder)?;
            let (table, renaming) = tables.entry(writer).or_default();
            // Without its symbols, it still has its times.
            let is_whole = table.extend(symbols);
            for _ in 0..count {
                let process = Some(Process::deserialize(&mut decoder)?);
                self.add(process.filter(&mut is_wanted), table, renaming);
            }
            Ok(is_whole)
        })
    }
}

/// Gives each block's body to `take`, which says whether it was whole. Returns how many were not.
fn read_blocks(
    mut file: impl BufRead + Seek,
    mut take: impl FnMut(&[u8]) -> postcard::Result<bool>,
) -> io::Result<usize> {
    let size = file.seek(SeekFrom::End(0))?;
    file.rewind()?;
    let (mut start, mut damaged, mut is_in_damage) = (0, 0, false);
    let (mut header, mut body) = ([0; HEADER_BYTES], Vec::new());
    // Damage that looks like many long blocks would have the rest of the file read for each.
    let mut wasted = 0;
    while start + HEADER_BYTES as u64 <= size && wasted <= size * 16 {
        file.read_exact(&mut header)?;
        let [magic @ .., format, l0, l1, l2, l3, c0, c1, c2, c3] = header;
        let length = u64::from(u32::from_le_bytes([l0, l1, l2, l3]));
        let end = start + HEADER_BYTES as u64 + length;
        body.clear();
        let is_plausible = magic == MAGIC && end <= size;
        if is_plausible {
            (&mut file).take(length).read_to_end(&mut body)?;
        }
        if is_plausible && crc32fast::hash(&body) == u32::from_le_bytes([c0, c1, c2, c3]) {
            if format > FORMAT {
                let newer = "it is from a newer dyn_prof; use the command that came with that";
                return Err(io::Error::other(newer));
            }
            let is_whole = take(&body).unwrap_or(false);
            damaged += usize::from(std::mem::take(&mut is_in_damage)) + usize::from(!is_whole);
            start = end;
        } else {
            (is_in_damage, wasted) = (true, wasted + body.len() as u64);
            file.seek_relative(1 - (HEADER_BYTES + body.len()) as i64)?;
            start += file.skip_until(MAGIC[0])? as u64;
            file.seek_relative(-1)?;
        }
    }
    Ok(damaged)
}
