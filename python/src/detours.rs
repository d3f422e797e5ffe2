//! What the next `step()` must do first. It is all in one byte, so an idle step reads only that.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

static WANTED: AtomicU8 = AtomicU8::new(0);

#[derive(Clone, Copy)]
pub enum Detour {
    /// Call `dyn_prof._auto.take_over` instead.
    Intercept = 1,
    /// Tell the recorder what the frameworks know.
    Report = 2,
}

impl Detour {
    #[inline]
    pub fn is_any_wanted() -> bool {
        WANTED.load(Relaxed) != 0
    }

    pub fn want(self) {
        WANTED.fetch_or(self as u8, Relaxed);
    }

    /// Whether it was wanted. It no longer is.
    pub fn take(self) -> bool {
        WANTED.fetch_and(!(self as u8), Relaxed) & self as u8 != 0
    }
}
