//! How much memory this process has, and how much more it could take.

use dyn_prof_os::counters::Resident;
use dyn_prof_os::memory::Room;

pub const MIB: f64 = (1 << 20) as f64;

/// The bytes of this process's own memory that are in RAM: not files, and not shared.
pub fn resident() -> Option<u64> {
    Resident::open().ok()?.bytes()
}

/// The bytes that the host, and each cgroup above this process, could still give it.
pub fn available() -> Option<u64> {
    Room::read().least()
}

/// Hands freed memory back to the system, which the allocator would otherwise keep for good.
pub fn release_freed() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes no pointers, and locks what it changes.
    unsafe {
        libc::malloc_trim(0);
    }
}
