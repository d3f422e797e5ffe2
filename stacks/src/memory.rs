//! A process's memory, read through the kernel, so that a stale pointer is no fault.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

pub type Address = u64;

pub struct Memory(File);

impl Memory {
    /// A process needs no privilege for its own, and no seccomp filter forbids reading a file.
    pub fn own() -> io::Result<Self> {
        File::open("/proc/self/mem").map(Self)
    }

    /// Another's takes the right to ptrace it, but does not stop it.
    pub fn of(pid: u32) -> io::Result<Self> {
        File::open(format!("/proc/{pid}/mem")).map(Self)
    }

    pub fn bytes(&self, base: Address, offset: u64, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.0.read_exact_at(&mut bytes, base.checked_add(offset)?).ok()?;
        Some(bytes)
    }

    pub fn array<const N: usize>(&self, base: Address, offset: u64) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        self.0.read_exact_at(&mut bytes, base.checked_add(offset)?).ok()?;
        Some(bytes)
    }

    pub fn word(&self, base: Address, offset: u64) -> Option<u64> {
        self.array(base, offset).map(u64::from_ne_bytes)
    }

    pub fn int(&self, base: Address, offset: u64) -> Option<i32> {
        self.array(base, offset).map(i32::from_ne_bytes)
    }
}

/// The start of an object, which was read in one call.
pub struct Fields<const N: usize>(pub [u8; N]);

impl<const N: usize> Fields<N> {
    pub fn array<const M: usize>(&self, offset: u64) -> Option<[u8; M]> {
        self.0.get(offset as usize..)?.first_chunk().copied()
    }

    pub fn word(&self, offset: u64) -> Option<u64> {
        self.array(offset).map(u64::from_ne_bytes)
    }

    pub fn int(&self, offset: u64) -> Option<i32> {
        self.array(offset).map(i32::from_ne_bytes)
    }
}

/// The page that was read last. From Python 3.11 on, a thread's frames lie side by side.
pub struct Page {
    start: Option<Address>,
    bytes: [u8; Self::BYTES],
}

impl Default for Page {
    fn default() -> Self {
        Self { start: None, bytes: [0; Self::BYTES] }
    }
}

impl Page {
    const BYTES: usize = 4096;

    pub fn array<const N: usize>(&mut self, memory: &Memory, address: Address) -> Option<[u8; N]> {
        let offset = address as usize % Self::BYTES;
        let start = address - offset as u64;
        if offset + N > Self::BYTES {
            return memory.array(address, 0);
        }
        if self.start.take() != Some(start) {
            memory.0.read_exact_at(&mut self.bytes, start).ok()?;
        }
        self.start = Some(start);
        self.bytes[offset..].first_chunk().copied()
    }
}
