//! Bytes in atomic words, with a checksum.
//!
//! A reader never waits for a writer, which may be stopped or dead. It copies the words out, and
//! the checksum tells whether it got one whole frame.

use std::sync::atomic::Ordering::Relaxed;

use xxhash_rust::xxh3::xxh3_64;

use super::atomic::AtomicU64;

const HEADER_WORDS: usize = 2;

/// The words that a frame of `bytes` bytes takes.
pub const fn words_for(bytes: usize) -> usize {
    HEADER_WORDS + bytes.div_ceil(8)
}

/// Writes `bytes` from `start` on, wrapping around the end of `ring`.
pub fn write(ring: &[AtomicU64], start: usize, bytes: &[u8]) {
    let body = bytes.chunks(8).map(|chunk| {
        let mut word = [0; 8];
        word[..chunk.len()].copy_from_slice(chunk);
        u64::from_le_bytes(word)
    });
    let words = [bytes.len() as u64, xxh3_64(bytes)].into_iter().chain(body);
    for (cell, word) in cells(ring, start).zip(words) {
        cell.store(word, Relaxed);
    }
}

/// The frame at `start`, if a whole one is there.
pub fn read(ring: &[AtomicU64], start: usize) -> Option<Vec<u8>> {
    let mut words = cells(ring, start).map(|cell| cell.load(Relaxed));
    let length = usize::try_from(words.next()?).ok().filter(|&n| n <= ring.len() * 8)?;
    let checksum = words.next()?;
    let bytes: Vec<u8> = words.flat_map(u64::to_le_bytes).take(length).collect();
    (xxh3_64(&bytes) == checksum).then_some(bytes)
}

fn cells(ring: &[AtomicU64], start: usize) -> impl Iterator<Item = &AtomicU64> {
    let (before, after) = ring.split_at(start % ring.len());
    after.iter().chain(before)
}
