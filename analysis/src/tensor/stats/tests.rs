//! Each kernel that this processor has, against a plain f64 computation and the portable kernel.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::{BLOCK, Kernel, Layout, SHARE, SHARES_PER_THREAD, Stats, is_finite, measure_with};
use crate::tensor::tests::{bits, decoded, index, layouts, noise, seeded};
use crate::tensor::{Dtype, View};

/// Of the norm and the absolute mean, and of the mean as a share of the absolute mean.
const TOLERANCE: f64 = 1e-6;
/// The types that `encode` can write.
const FLOATS: &[Dtype] = &[Dtype::F32, Dtype::Bf16, Dtype::F64];
const ODD_VALUES: &[f64] = &[f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 0.0, -0.0, 3e38, 1e-44];

fn plain(values: &[f64]) -> Stats {
    let count = |is: fn(f64) -> bool| values.iter().filter(|&&it| is(it)).count() as u64;
    let finite = || values.iter().copied().filter(|it| it.is_finite());
    let peak = finite().map(f64::abs).fold(f64::MIN_POSITIVE, f64::max);
    let sum = |of: fn(f64) -> f64| finite().map(|it| of(it / peak)).reduce(|a, b| a + b);
    let mean = |of| Some(sum(of)? / count(f64::is_finite) as f64 * peak);
    Stats {
        count: values.len() as u64,
        nan_count: count(f64::is_nan),
        pos_inf_count: count(|it| it == f64::INFINITY),
        neg_inf_count: count(|it| it == f64::NEG_INFINITY),
        zero_count: count(|it| it == 0.0),
        min: finite().reduce(f64::min),
        max: finite().reduce(f64::max),
        mean: mean(|it| it),
        abs_mean: mean(f64::abs),
        norm: sum(|it| it * it).map(|squares| (squares.sqrt() * peak).min(f64::MAX)),
    }
}

fn assert_close(actual: Stats, expected: Stats) {
    let exact = |stats| Stats { mean: None, abs_mean: None, norm: None, ..stats };
    assert_eq!(exact(actual), exact(expected));
    let is_close =
        |of: fn(Stats) -> Option<f64>, size: Option<f64>| match (of(actual), of(expected), size) {
            // Subnormal results have few digits.
            (Some(a), Some(b), Some(size)) => (a - b).abs() <= TOLERANCE * size + 1e-322,
            (a, b, _) => a == b,
        };
    assert!(
        is_close(|it| it.mean, expected.abs_mean)
            && is_close(|it| it.abs_mean, expected.abs_mean)
            && is_close(|it| it.norm, expected.norm),
        "{actual:?} is not {expected:?}"
    );
}

fn check_dense(bytes: &[u8], dtype: Dtype) {
    let values = decoded(dtype, bytes);
    let (shifted, layout) = ([&[0], bytes].concat(), Layout::dense(values.len()));
    let measure = |kernel| measure_with(kernel, &shifted[1..], dtype, &layout, 1);
    let (expected, portable) = (plain(&values), measure(Kernel::PORTABLE));
    assert_close(portable, expected);
    assert_eq!(is_finite(&shifted[1..], dtype, &layout), values.iter().all(|it| it.is_finite()));
    for stats in Kernel::vectorised().map(measure) {
        assert_close(stats, expected);
        assert_close(stats, portable);
    }
}

fn encode(dtype: Dtype, values: impl IntoIterator<Item = f64>) -> Vec<u8> {
    let values = values.into_iter();
    match dtype {
        Dtype::F64 => values.flat_map(f64::to_le_bytes).collect(),
        Dtype::F32 => values.flat_map(|it| (it as f32).to_le_bytes()).collect(),
        _ => values.flat_map(|it| (((it as f32).to_bits() >> 16) as u16).to_le_bytes()).collect(),
    }
}

/// From -1 to 1, and one in eight is zero.
fn uniform(seed: u64) -> impl Iterator<Item = f64> {
    bits(seed).map(|it| if it % 8 == 0 { 0.0 } else { it.cast_signed() as f64 / i64::MAX as f64 })
}

fn lengths() -> impl Strategy<Value = usize> {
    prop_oneof![0..100_usize, 100..3 * BLOCK]
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn any_bits_of_any_type(dtype in select(Dtype::ALL), len in lengths(), seed: u64) {
        check_dense(&noise(seed, len * dtype.size()), dtype);
    }

    #[test]
    fn floats_of_any_magnitude_with_a_few_odd_ones(
        dtype in select(FLOATS),
        len in lengths(),
        seed: u64,
        centre in select(&[0.0, 1.0, -100.0]),
        exponents in vec(prop_oneof![-20..20, -150..128, -1074..1017], 1..3),
        odd in vec((any::<Index>(), select(ODD_VALUES)), 0..3),
    ) {
        let scale = |at| f64::from(exponents[at * exponents.len() / (len + 1)]).exp2();
        let mut values: Vec<_> =
            (0..=len).zip(uniform(seed)).map(|(at, it)| (it + centre) * scale(at)).collect();
        for (at, value) in odd {
            *at.get_mut(&mut values) = value;
        }
        check_dense(&encode(dtype, values), dtype);
    }

    #[test]
    fn masked_values(
        dtype in select(FLOATS),
        len in lengths(),
        seed: u64,
        fill in select(&[f64::NEG_INFINITY, -3.38e38, -1e30]),
        masked_below in select(&[-0.999, 0.0, 2.0]),
        (scale, shift) in (select(&[0.0, 1e-30, 1.0]), select(&[-2.0, 0.0, 2.0])),
        odd in vec((any::<Index>(), select(ODD_VALUES)), 0..2),
    ) {
        let masked = |it| if it < masked_below { fill } else { (it + shift) * scale };
        let mut values: Vec<_> = uniform(seed).take(len + 1).map(masked).collect();
        for (at, value) in odd {
            *at.get_mut(&mut values) = value;
        }
        check_dense(&encode(dtype, values), dtype);
    }

    #[test]
    fn finite_f16(len in lengths(), seed: u64) {
        let finite = bits(seed).map(|it| it as u16).filter(|it| it & 0x7c00 != 0x7c00);
        check_dense(&finite.take(len).flat_map(u16::to_le_bytes).collect::<Vec<_>>(), Dtype::F16);
    }

    #[test]
    fn any_strides(dtype in select(FLOATS), (shape, strides) in layouts(), seed: u64) {
        let len = View::span(dtype, &shape, &strides)? / dtype.size();
        let bytes = encode(dtype, uniform(seed).take(len));
        let values = decoded(dtype, &index(&bytes, dtype.size(), &shape, &strides));
        assert_close(View::new(&bytes, dtype, &shape, &strides)?.stats(), plain(&values));
    }
}

#[test]
fn the_ends_of_the_range_neither_overflow_nor_underflow() {
    let f32_ends =
        [f32::MAX, f32::MIN, f32::MIN_POSITIVE, 1e-45, 0.1].map(|it| (Dtype::F32, it.into()));
    let f64_ends = [f64::MAX, f64::MIN, f64::MIN_POSITIVE, 5e-324].map(|it| (Dtype::F64, it));
    for (dtype, value) in f32_ends.into_iter().chain(f64_ends) {
        let bytes = encode(dtype, vec![value; 10_000]);
        check_dense(&bytes, dtype);
        let stats = View::contiguous(&bytes, dtype, &[10_000]).unwrap().stats();
        assert_eq!((stats.mean, stats.abs_mean), (Some(value), Some(value.abs())));
    }
}

#[test]
fn an_expanded_tensor_is_read_once() {
    let bytes = encode(Dtype::F32, [3.0, 0.0, -4.0, f64::NAN]);
    let stats = View::new(&bytes, Dtype::F32, &[1 << 50, 4], &[0, 1]).unwrap().stats();
    assert_eq!((stats.count, stats.nan_count, stats.zero_count), (1 << 52, 1 << 50, 1 << 50));
    assert_eq!(stats.norm, Some(f64::from(5 << 25)));
}

#[test]
fn the_number_of_threads_changes_no_bit() {
    let (rows, columns) = (3 * SHARES_PER_THREAD * SHARE / 1000 + 1, 1000);
    let bytes = encode(Dtype::F32, uniform(1).take(rows * (columns + 1)));
    for row_stride in [columns, columns + 1] {
        let (shape, strides) = ([rows, columns], [row_stride, 1]);
        let view = View::new(&bytes, Dtype::F32, &shape, &strides).unwrap();
        assert_close(view.stats(), plain(&decoded(Dtype::F32, &view.to_tensor().bytes)));
        for threads in [0, 2, 3, usize::MAX] {
            assert_eq!(view.stats_on(threads), view.stats());
        }
    }
}
