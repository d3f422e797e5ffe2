//! Lanes as arrays, for any processor.
//!
//! A sum leaves the loop through `black_box`, which makes the compiler keep it as one vector there.

use std::hint::black_box;

use crate::tensor::stats::{Totals, narrow, wide};
use crate::tensor::{Dtype, decode};

const LANES: usize = 4;
type Narrow = [f32; LANES];
type Wide = [f64; LANES];

narrow::define_scan!();

/// `array::from_fn`, which is not reliably inlined.
#[inline(always)]
fn lanes<T>(lane: impl Fn(usize) -> T) -> [T; LANES] {
    [lane(0), lane(1), lane(2), lane(3)]
}

#[inline(always)]
fn load<const SIZE: usize>(pair: &[u8], read: impl Fn([u8; SIZE]) -> f32) -> [Narrow; 2] {
    let elements = pair.as_chunks().0;
    [lanes(|lane| read(elements[lane])), lanes(|lane| read(elements[LANES + lane]))]
}

#[inline(always)]
fn load_f32(pair: &[u8; 8 * LANES]) -> [Narrow; 2] {
    load(pair, f32::from_le_bytes)
}

#[inline(always)]
fn load_bf16(pair: &[u8; 4 * LANES]) -> [Narrow; 2] {
    load(pair, decode::bf16)
}

#[inline(always)]
fn load_f16(pair: &[u8; 4 * LANES]) -> [Narrow; 2] {
    load(pair, decode::f16)
}

#[inline(always)]
fn splat(value: f32) -> Narrow {
    [value; LANES]
}

#[inline(always)]
fn abs(values: Narrow) -> Narrow {
    lanes(|lane| values[lane].abs())
}

#[inline(always)]
fn add(a: Narrow, b: Narrow) -> Narrow {
    lanes(|lane| a[lane] + b[lane])
}

#[inline(always)]
fn mul_add(a: Narrow, b: Narrow, c: Narrow) -> Narrow {
    lanes(|lane| a[lane] * b[lane] + c[lane])
}

#[inline(always)]
fn min(a: Narrow, b: Narrow) -> Narrow {
    lanes(|lane| if a[lane] < b[lane] { a[lane] } else { b[lane] })
}

#[inline(always)]
fn max(a: Narrow, b: Narrow) -> Narrow {
    lanes(|lane| if a[lane] > b[lane] { a[lane] } else { b[lane] })
}

#[inline(always)]
fn count_nonzero(counts: Narrow, magnitudes: Narrow) -> Narrow {
    add(counts, lanes(|lane| if magnitudes[lane].to_bits() == 0 { 0.0 } else { 1.0 }))
}

#[inline(always)]
fn widen(values: Narrow) -> Wide {
    let values = black_box(values);
    lanes(|lane| values[lane].into())
}

#[inline(always)]
fn add_wide(a: Wide, b: Wide) -> Wide {
    lanes(|lane| a[lane] + b[lane])
}

#[inline(always)]
fn least_lane(values: Narrow) -> f32 {
    black_box(values).into_iter().fold(f32::INFINITY, f32::min)
}

#[inline(always)]
fn greatest_lane(values: Narrow) -> f32 {
    black_box(values).into_iter().fold(f32::NEG_INFINITY, f32::max)
}

#[inline(always)]
fn total_count(counts: Narrow) -> u32 {
    black_box(counts).iter().sum::<f32>() as u32
}

#[inline(always)]
fn total(sums: Wide) -> f64 {
    sums.iter().sum()
}

#[inline(always)]
fn equal(a: Narrow, b: Narrow) -> [bool; LANES] {
    lanes(|lane| a[lane] == b[lane])
}

#[inline(always)]
fn any_below(a: Narrow, b: Narrow) -> bool {
    lanes(|lane| a[lane] < b[lane]).contains(&true)
}

#[inline(always)]
fn count_where(chosen: [bool; LANES], counts: Narrow) -> Narrow {
    add(counts, lanes(|lane| if chosen[lane] { 1.0 } else { 0.0 }))
}

#[inline(always)]
fn zero_where(chosen: [bool; LANES], values: Narrow) -> Narrow {
    lanes(|lane| if chosen[lane] { 0.0 } else { values[lane] })
}

#[inline(always)]
fn min_unless(chosen: [bool; LANES], values: Narrow, least: Narrow) -> Narrow {
    min(lanes(|lane| if chosen[lane] { f32::INFINITY } else { values[lane] }), least)
}
