//! The scan of one block, compiled for each instruction set and chosen at run time.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod portable;

use super::Totals;
use crate::tensor::Dtype;

/// A scan that this processor can run.
#[derive(Clone, Copy)]
pub struct Kernel(unsafe fn(Dtype, &[u8]) -> Totals);

impl Kernel {
    pub const PORTABLE: Self = Self(portable::scan);

    pub fn best() -> Self {
        Self::vectorised().next().unwrap_or(Self::PORTABLE)
    }

    /// From the fastest to the slowest.
    #[cfg(target_arch = "x86_64")]
    pub fn vectorised() -> impl Iterator<Item = Self> {
        let avx512 = avx512::is_supported().then_some(Self(avx512::scan));
        avx512.into_iter().chain(avx2::is_supported().then_some(Self(avx2::scan)))
    }

    #[cfg(not(target_arch = "x86_64"))]
    pub fn vectorised() -> impl Iterator<Item = Self> {
        std::iter::empty()
    }

    pub fn scan(self, dtype: Dtype, block: &[u8]) -> Totals {
        // SAFETY: a kernel is made only after its target features have been detected.
        unsafe { self.0(dtype, block) }
    }
}
