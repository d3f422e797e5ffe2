//! This process's memory, read through the kernel, so that a stale pointer is no fault.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

pub type Address = u64;

pub struct Memory(File);

impl Memory {
    /// A process needs no privilege for its own, and no seccomp filter forbids reading a file.
    pub fn open() -> io::Result<Self> {
        File::open("/proc/self/mem").map(Self)
    }

    pub fn bytes(&self, base: Address, offset: u64, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.0.read_exact_at(&mut bytes, base.checked_add(offset)?).ok()?;
        Some(bytes)
    }

    pub fn array<const N: usize>(&self, base: Address, offset: u64) -> Option<[u8; N]> {
        self.bytes(base, offset, N)?.try_into().ok()
    }

    pub fn word(&self, base: Address, offset: u64) -> Option<u64> {
        self.array(base, offset).map(u64::from_ne_bytes)
    }

    pub fn int(&self, base: Address, offset: u64) -> Option<i32> {
        self.array(base, offset).map(i32::from_ne_bytes)
    }
}
