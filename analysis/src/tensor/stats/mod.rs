//! A tensor's statistics, in one pass over its memory.
//!
//! The tensor is cut into shares, for threads, and those into blocks, which fit the first cache. A
//! block of f32, f16 or bf16 is summed in `narrow`, even if it is masked. Any other, and any that
//! turns out to hold NaN, +∞ or extreme values, is summed in `wide`. The cuts depend on the layout
//! alone.

mod kernel;
mod narrow;
#[cfg(test)]
mod tests;
mod totals;
mod wide;

use std::ops::BitAnd;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;

pub use self::totals::Totals;

use self::kernel::Kernel;
use super::Dtype;
use super::layout::{Layout, Walk};

/// In elements.
const BLOCK: usize = 8192;
const BLOCKS_PER_SHARE: usize = 32;
const SHARE: usize = BLOCKS_PER_SHARE * BLOCK;
/// With less work than this, a thread costs more to start than it saves.
const SHARES_PER_THREAD: usize = 4;

/// What a tensor holds. Complex elements count as their magnitudes.
///
/// The figures are of the finite elements, and `None` if there is none. They are always finite.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Stats {
    pub count: u64,
    pub nan_count: u64,
    pub pos_inf_count: u64,
    pub neg_inf_count: u64,
    /// Those that are zero, of either sign.
    pub zero_count: u64,
    pub min: Option<f64>,
    pub max: Option<f64>,
    pub mean: Option<f64>,
    pub abs_mean: Option<f64>,
    /// The Euclidean norm, or `f64::MAX` if it is greater than that.
    pub norm: Option<f64>,
}

impl Stats {
    /// The elements that are infinite, of either sign.
    pub fn inf_count(&self) -> u64 {
        self.pos_inf_count + self.neg_inf_count
    }
}

pub fn measure(bytes: &[u8], dtype: Dtype, layout: &Layout, threads: usize) -> Stats {
    measure_with(Kernel::best(), bytes, dtype, layout, threads)
}

pub fn is_finite(bytes: &[u8], dtype: Dtype, layout: &Layout) -> bool {
    let is_finite: fn(&[u8]) -> bool = match dtype {
        Dtype::F32 => |block| exponents_are_finite(block, u32::from_le_bytes, 0x7f80_0000),
        Dtype::Bf16 => |block| exponents_are_finite(block, u16::from_le_bytes, 0x7f80),
        Dtype::F16 => |block| exponents_are_finite(block, u16::from_le_bytes, 0x7c00),
        _ => {
            let stats = measure(bytes, dtype, layout, 1);
            return stats.nan_count + stats.inf_count() == 0;
        }
    };
    let mut walk = Walk::new(bytes, dtype.size(), layout.in_memory_order(), 0);
    std::iter::from_fn(|| walk.take(BLOCK).map(is_finite)).all(|it| it)
}

/// Only NaN and the infinities have all the bits of their `exponent` set.
fn exponents_are_finite<const SIZE: usize, Bits: BitAnd<Output = Bits> + PartialEq + Copy>(
    block: &[u8],
    bits: impl Fn([u8; SIZE]) -> Bits,
    exponent: Bits,
) -> bool {
    // With no early exit, the compiler makes vector code of it.
    block.as_chunks().0.iter().fold(true, |all, it| all & (bits(*it) & exponent != exponent))
}

fn measure_with(
    kernel: Kernel,
    bytes: &[u8],
    dtype: Dtype,
    layout: &Layout,
    threads: usize,
) -> Stats {
    let distinct = layout.in_memory_order();
    let total_share = |share| {
        let mut walk = Walk::new(bytes, dtype.size(), distinct.clone(), share * SHARE);
        let blocks =
            (0..BLOCKS_PER_SHARE).map_while(|_| Some(kernel.scan(dtype, walk.take(BLOCK)?)));
        blocks.fold(Totals::EMPTY, Totals::merge)
    };
    let shares = distinct.len().div_ceil(SHARE);
    let totals = match threads.min(shares / SHARES_PER_THREAD) {
        0 | 1 => (0..shares).map(total_share).fold(Totals::EMPTY, Totals::merge),
        threads => in_parallel(shares, threads, total_share).fold(Totals::EMPTY, Totals::merge),
    };
    totals.repeated((layout.len() / distinct.len().max(1)) as u64).stats()
}

/// The totals of each share, in order.
fn in_parallel(
    shares: usize,
    threads: usize,
    total_share: impl Fn(usize) -> Totals + Sync,
) -> impl Iterator<Item = Totals> {
    let results = vec![OnceLock::new(); shares];
    let next = AtomicUsize::new(0);
    let work = || {
        loop {
            let share = next.fetch_add(1, Relaxed);
            let Some(result) = results.get(share) else { break };
            result.get_or_init(|| total_share(share));
        }
    };
    thread::scope(|scope| {
        for _ in 1..threads {
            // The shares of a thread that cannot start fall to the others.
            let _ = thread::Builder::new().name("dyn-prof-stats".into()).spawn_scoped(scope, work);
        }
        work();
    });
    results.into_iter().filter_map(OnceLock::into_inner)
}
