//! Threads that are still in a backend when exit has given up on them.
//!
//! Before 3.14, a finalizing Python ends any thread that asks for the GIL with `pthread_exit`.
//! That unwinds, which aborts the process at the first Rust frame or C++ destructor, and so changes
//! the job's exit status. Such a thread is parked instead, as 3.14 does itself.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

/// Room for the C library's record of a cleanup handler: 4 words in glibc, 3 in musl.
type Record = [usize; 4];

unsafe extern "C" {
    fn _pthread_cleanup_push(
        record: *mut Record,
        handler: extern "C" fn(*mut c_void),
        argument: *mut c_void,
    );
    fn _pthread_cleanup_pop(record: *mut Record, run: c_int);
}

/// Runs `call`, and parks the thread for good if Python ends it meanwhile.
pub fn if_ended<T>(call: impl FnOnce() -> T) -> T {
    struct Pushed(*mut Record);
    impl Drop for Pushed {
        fn drop(&mut self) {
            // SAFETY: it is this thread's latest record, came from a box, and is not used again.
            unsafe {
                _pthread_cleanup_pop(self.0, 0);
                drop(Box::from_raw(self.0));
            }
        }
    }
    // glibc runs a handler once unwinding has passed its record, and counts one that is not on the
    // stack as passed from the start. So this one runs before any frame is unwound.
    let pushed = Pushed(Box::into_raw(Box::default()));
    // SAFETY: the record is large enough, and lives until it is popped.
    unsafe { _pthread_cleanup_push(pushed.0, park, null_mut()) };
    call()
}

extern "C" fn park(_: *mut c_void) {
    loop {
        // SAFETY: it only waits.
        unsafe { libc::pause() };
    }
}
