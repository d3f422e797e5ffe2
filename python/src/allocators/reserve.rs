//! This library's own allocator: the system's, and a reserve for when that has nothing left.
//!
//! Rust ends the process if an allocation fails, whereas the job would get a `MemoryError` that it
//! may catch. The reserve is mapped with the library, and takes no RAM until it is needed.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ptr::{self, NonNull};
use std::sync::{Mutex, MutexGuard, PoisonError};

use linked_list_allocator::Heap;

const BYTES: usize = 8 << 20;

static mut RESERVE: [u8; BYTES] = [0; BYTES];
static HEAP: Mutex<Heap> = Mutex::new(Heap::empty());

#[global_allocator]
static ALLOCATOR: WithReserve = WithReserve;

struct WithReserve;

fn heap() -> MutexGuard<'static, Heap> {
    let mut heap = HEAP.lock().unwrap_or_else(PoisonError::into_inner);
    if heap.size() == 0 {
        // SAFETY: it is done once, and nothing else uses that memory.
        unsafe { heap.init((&raw mut RESERVE).cast(), BYTES) };
    }
    heap
}

#[cold]
fn from_reserve(layout: Layout) -> *mut u8 {
    heap().allocate_first_fit(layout).map_or(ptr::null_mut(), NonNull::as_ptr)
}

fn is_reserved(block: *mut u8) -> bool {
    block.addr().wrapping_sub((&raw const RESERVE).addr()) < BYTES
}

// SAFETY: each block goes back to where it came from, and both sources keep the contract.
unsafe impl GlobalAlloc for WithReserve {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are passed on.
        let block = unsafe { System.alloc(layout) };
        if block.is_null() { from_reserve(layout) } else { block }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        let block = unsafe { System.alloc_zeroed(layout) };
        let spare = block.is_null().then(|| from_reserve(layout)).filter(|it| !it.is_null());
        // SAFETY: it has that many bytes.
        spare.inspect(|it| unsafe { it.write_bytes(0, layout.size()) }).unwrap_or(block)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller has it from this allocator, and its address says from which source.
        unsafe {
            match is_reserved(block) {
                true => heap().deallocate(NonNull::new_unchecked(block), layout),
                false => System.dealloc(block, layout),
            }
        }
    }

    unsafe fn realloc(&self, old: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller vouches for the block and the size. A failed `realloc` leaves the old
        // block as it was, and a new one does not overlap it.
        unsafe {
            let grown =
                if is_reserved(old) { ptr::null_mut() } else { System.realloc(old, layout, size) };
            if !grown.is_null() {
                return grown;
            }
            let new = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
            if !new.is_null() {
                new.copy_from_nonoverlapping(old, layout.size().min(size));
                self.dealloc(old, layout);
            }
            new
        }
    }
}
