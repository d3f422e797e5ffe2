//! Views against plain indexing, and what the tests of the kernel share with them.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::{Dtype, View, ViewError, decode};

pub fn seeded(cases: u32) -> ProptestConfig {
    let rng_seed = RngSeed::Fixed(7);
    ProptestConfig { cases, rng_seed, failure_persistence: None, ..ProptestConfig::default() }
}

/// Shapes and strides: dense in any order, sliced, expanded, overlapping or empty.
pub fn layouts() -> impl Strategy<Value = (Vec<usize>, Vec<usize>)> {
    let len = prop_oneof![1 => Just(0), 4 => Just(1), 20 => 2..24_usize];
    let gap = prop_oneof![4 => Just(None), 1 => (0..40_usize).prop_map(Some)];
    let axes = vec((len, gap), 0..5).prop_map(|axes| {
        let mut dense = 1;
        let place = |(len, stride): (usize, Option<usize>)| {
            dense *= len.max(1);
            (len, stride.unwrap_or(dense / len.max(1)))
        };
        axes.into_iter().map(place).collect::<Vec<_>>()
    });
    axes.prop_shuffle().prop_map(|axes| axes.into_iter().unzip())
}

/// The bytes of each element, in row-major order.
pub fn index(bytes: &[u8], size: usize, shape: &[usize], strides: &[usize]) -> Vec<u8> {
    let offsets = shape.iter().zip(strides).fold(vec![0], |offsets, (&len, stride)| {
        offsets.iter().flat_map(|offset| (0..len).map(move |at| offset + at * stride)).collect()
    });
    offsets.iter().flat_map(|offset| &bytes[offset * size..][..size]).copied().collect()
}

pub fn decoded(dtype: Dtype, bytes: &[u8]) -> Vec<f64> {
    let mut values = vec![0.0; bytes.len() / dtype.size()];
    decode::decode(dtype, bytes, &mut values);
    values
}

/// Endless random bits (SplitMix64).
pub fn bits(seed: u64) -> impl Iterator<Item = u64> {
    (1..).map(move |step: u64| {
        let mix = |it: u64, shift: u32, factor| (it ^ (it >> shift)).wrapping_mul(factor);
        let state = seed.wrapping_add(step.wrapping_mul(0x9e37_79b9_7f4a_7c15));
        mix(mix(mix(state, 30, 0xbf58_476d_1ce4_e5b9), 27, 0x94d0_49bb_1331_11eb), 31, 1)
    })
}

pub fn noise(seed: u64, len: usize) -> Vec<u8> {
    bits(seed).flat_map(u64::to_le_bytes).take(len).collect()
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn a_view_reads_in_logical_order(
        dtype in select(Dtype::ALL), (shape, strides) in layouts(), seed: u64, block in 1..700_usize
    ) {
        let bytes = noise(seed, 1 + View::span(dtype, &shape, &strides)?);
        let unaligned = &bytes[1..];
        let view = View::new(unaligned, dtype, &shape, &strides)?;
        let expected = index(unaligned, dtype.size(), &shape, &strides);

        prop_assert_eq!(view.len(), shape.iter().product::<usize>());
        prop_assert_eq!(view.crc32(), crc32fast::hash(&expected));
        prop_assert!(view.to_tensor().view().to_tensor().bytes == expected);

        let (mut reader, mut buffer) = (view.values(), vec![0.0; block]);
        for part in decoded(dtype, &expected).chunks(block) {
            prop_assert_eq!(reader.fill(&mut buffer), part.len());
            prop_assert!(part.iter().zip(&buffer).all(|(a, b)| a == b || a.is_nan() && b.is_nan()));
        }
        prop_assert_eq!(reader.fill(&mut buffer), 0);
    }
}

#[test]
fn the_checksum_is_zlibs() {
    assert_eq!(View::contiguous(b"123456789", Dtype::U8, &[3, 3]).unwrap().crc32(), 0xcbf4_3926);
}

#[test]
fn a_view_never_reaches_past_its_bytes() {
    let error = |shape: &[_], strides: &[_]| View::new(&[0; 23], Dtype::F32, shape, strides).err();
    assert_eq!(error(&[2, 3], &[3, 1]), Some(ViewError::OutOfBounds { needed: 24, present: 23 }));
    assert_eq!(error(&[2, 3], &[1]), Some(ViewError::Strides));
    assert_eq!(error(&[3], &[usize::MAX]), Some(ViewError::TooLarge));
    assert_eq!(error(&[1 << 40, 1 << 40], &[0, 0]), Some(ViewError::TooLarge));
    assert_eq!(error(&[usize::MAX, usize::MAX, 0], &[usize::MAX; 3]), None);
    assert_eq!(error(&[1, 5], &[usize::MAX, 1]), None);
}

#[test]
fn every_f16_has_its_value() {
    for bits in 0..=u16::MAX {
        let (exponent, fraction) = (i32::from(bits >> 10 & 31), f64::from(bits & 1023) / 1024.0);
        let magnitude = match exponent {
            0 => fraction * 2_f64.powi(-14),
            31 if fraction == 0.0 => f64::INFINITY,
            31 => f64::NAN,
            _ => (1.0 + fraction) * 2_f64.powi(exponent - 15),
        };
        let expected = if bits >> 15 == 1 { -magnitude } else { magnitude };
        let value = f64::from(decode::f16(bits.to_le_bytes()));
        assert!(value == expected || value.is_nan() && expected.is_nan(), "{bits:#x}");
    }
}
