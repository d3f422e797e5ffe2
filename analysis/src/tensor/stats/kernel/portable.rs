//! Lanes as arrays, for any processor.

use std::array::from_fn;

use crate::tensor::stats::{Totals, narrow, wide};
use crate::tensor::{Dtype, decode};

const LANES: usize = 4;
type Narrow = [f32; LANES];
type Wide = [f64; LANES];

narrow::define_scan!();

fn load<const SIZE: usize>(pair: &[u8], read: impl Fn([u8; SIZE]) -> f32) -> [Narrow; 2] {
    let elements = pair.as_chunks().0;
    from_fn(|half| from_fn(|lane| read(elements[half * LANES + lane])))
}

fn load_f32(pair: &[u8; 8 * LANES]) -> [Narrow; 2] {
    load(pair, f32::from_le_bytes)
}

fn load_bf16(pair: &[u8; 4 * LANES]) -> [Narrow; 2] {
    load(pair, decode::bf16)
}

fn load_f16(pair: &[u8; 4 * LANES]) -> [Narrow; 2] {
    load(pair, decode::f16)
}

fn splat(value: f32) -> Narrow {
    [value; LANES]
}

fn abs(values: Narrow) -> Narrow {
    values.map(f32::abs)
}

fn add(a: Narrow, b: Narrow) -> Narrow {
    from_fn(|lane| a[lane] + b[lane])
}

fn mul_add(a: Narrow, b: Narrow, c: Narrow) -> Narrow {
    from_fn(|lane| a[lane] * b[lane] + c[lane])
}

fn min(a: Narrow, b: Narrow) -> Narrow {
    from_fn(|lane| if a[lane] < b[lane] { a[lane] } else { b[lane] })
}

fn max(a: Narrow, b: Narrow) -> Narrow {
    from_fn(|lane| if a[lane] > b[lane] { a[lane] } else { b[lane] })
}

fn count_nonzero(counts: Narrow, magnitudes: Narrow) -> Narrow {
    add(counts, magnitudes.map(|it| if it.to_bits() == 0 { 0.0 } else { 1.0 }))
}

fn widen(values: Narrow) -> Wide {
    values.map(f64::from)
}

fn add_wide(a: Wide, b: Wide) -> Wide {
    from_fn(|lane| a[lane] + b[lane])
}

fn least_lane(values: Narrow) -> f32 {
    values.into_iter().fold(f32::INFINITY, f32::min)
}

fn greatest_lane(values: Narrow) -> f32 {
    values.into_iter().fold(f32::NEG_INFINITY, f32::max)
}

fn total_count(counts: Narrow) -> u32 {
    counts.iter().sum::<f32>() as u32
}

fn total(sums: Wide) -> f64 {
    sums.iter().sum()
}
