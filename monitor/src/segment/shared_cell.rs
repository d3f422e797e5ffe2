//! A value that one process replaces and any may read.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::atomic::AtomicU64;
use super::frame;

/// Two pages, so that the last value stays readable while the next is written.
#[repr(C)]
pub struct SharedCell<const WORDS: usize> {
    pub(super) edition: AtomicU64,
    pub(super) pages: [[AtomicU64; WORDS]; 2],
}

impl<const WORDS: usize> SharedCell<WORDS> {
    /// Replaces the value. One that does not fit is refused.
    pub fn write(&self, bytes: &[u8]) -> bool {
        if frame::words_for(bytes.len()) > WORDS {
            return false;
        }
        let next = self.edition.load(Relaxed).wrapping_add(1);
        frame::write(self.page(next), 0, bytes);
        self.edition.store(next, Release); // pairs with `read`
        true
    }

    /// The value, unless there is none or it is damaged.
    pub fn read(&self) -> Option<Vec<u8>> {
        // A try fails only if the writer started its second value since the try began.
        (0..8).find_map(|_| frame::read(self.page(self.edition.load(Acquire)), 0))
    }

    fn page(&self, edition: u64) -> &[AtomicU64] {
        &self.pages[(edition % 2) as usize]
    }
}
