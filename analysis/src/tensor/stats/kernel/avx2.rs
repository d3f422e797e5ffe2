//! Eight lanes, with AVX2, FMA and F16C.

use std::arch::x86_64::*;
use std::arch::x86_64::{
    __m256 as Narrow, _mm256_add_pd as add_wide, _mm256_add_ps as add, _mm256_fmadd_ps as mul_add,
    _mm256_max_ps as max, _mm256_min_ps as min, _mm256_set1_ps as splat,
};
use std::mem::transmute;

use crate::tensor::Dtype;
use crate::tensor::stats::{Totals, narrow, wide};

const LANES: usize = 8;

pub fn is_supported() -> bool {
    is_x86_feature_detected!("avx2")
        && is_x86_feature_detected!("fma")
        && is_x86_feature_detected!("f16c")
}

narrow::define_scan!(#[target_feature(enable = "avx2,fma,f16c")]);

#[inline]
fn load_f32(pair: &[u8; 8 * LANES]) -> [Narrow; 2] {
    // SAFETY: any bits are a valid vector.
    unsafe { transmute(*pair) }
}

/// The even elements and the odd ones, which takes no shuffle.
#[target_feature(enable = "avx2")]
#[inline]
fn load_bf16(pair: &[u8; 4 * LANES]) -> [Narrow; 2] {
    // SAFETY: any bits are a valid vector.
    let bits: __m256i = unsafe { transmute(*pair) };
    let odd = _mm256_and_si256(bits, _mm256_set1_epi32(-1 << 16));
    [_mm256_castsi256_ps(_mm256_slli_epi32::<16>(bits)), _mm256_castsi256_ps(odd)]
}

#[target_feature(enable = "f16c")]
#[inline]
fn load_f16(pair: &[u8; 4 * LANES]) -> [Narrow; 2] {
    // SAFETY: any bits are a valid vector.
    let [first, second]: [__m128i; 2] = unsafe { transmute(*pair) };
    [_mm256_cvtph_ps(first), _mm256_cvtph_ps(second)]
}

#[target_feature(enable = "avx2")]
#[inline]
fn abs(values: Narrow) -> Narrow {
    _mm256_andnot_ps(splat(-0.0), values)
}

/// The lanes of `counts` hold integers.
#[target_feature(enable = "avx2")]
#[inline]
fn count_nonzero(counts: Narrow, magnitudes: Narrow) -> Narrow {
    let ones = _mm256_min_epu32(_mm256_castps_si256(magnitudes), _mm256_set1_epi32(1));
    _mm256_castsi256_ps(_mm256_add_epi32(_mm256_castps_si256(counts), ones))
}

#[target_feature(enable = "avx2")]
#[inline]
fn widen(values: Narrow) -> __m256d {
    let low = _mm256_cvtps_pd(_mm256_castps256_ps128(values));
    add_wide(low, _mm256_cvtps_pd(_mm256_extractf128_ps::<1>(values)))
}

#[inline]
fn lanes(values: Narrow) -> [f32; LANES] {
    // SAFETY: any bits are valid numbers.
    unsafe { transmute(values) }
}

#[inline]
fn least_lane(values: Narrow) -> f32 {
    lanes(values).into_iter().fold(f32::INFINITY, f32::min)
}

#[inline]
fn greatest_lane(values: Narrow) -> f32 {
    lanes(values).into_iter().fold(f32::NEG_INFINITY, f32::max)
}

#[inline]
fn total_count(counts: Narrow) -> u32 {
    lanes(counts).into_iter().map(f32::to_bits).sum()
}

#[inline]
fn total(sums: __m256d) -> f64 {
    // SAFETY: any bits are valid numbers.
    let sums: [f64; LANES / 2] = unsafe { transmute(sums) };
    sums.iter().sum()
}

#[target_feature(enable = "avx2")]
#[inline]
fn equal(a: Narrow, b: Narrow) -> Narrow {
    _mm256_cmp_ps::<_CMP_EQ_OQ>(a, b)
}

#[target_feature(enable = "avx2")]
#[inline]
fn any_below(a: Narrow, b: Narrow) -> bool {
    _mm256_movemask_ps(_mm256_cmp_ps::<_CMP_LT_OQ>(a, b)) != 0
}

#[target_feature(enable = "avx2")]
#[inline]
fn count_where(chosen: Narrow, counts: Narrow) -> Narrow {
    // A chosen lane is all ones, which is -1.
    _mm256_castsi256_ps(_mm256_sub_epi32(_mm256_castps_si256(counts), _mm256_castps_si256(chosen)))
}

#[target_feature(enable = "avx2")]
#[inline]
fn zero_where(chosen: Narrow, values: Narrow) -> Narrow {
    _mm256_andnot_ps(chosen, values)
}

#[target_feature(enable = "avx2")]
#[inline]
fn min_unless(chosen: Narrow, values: Narrow, least: Narrow) -> Narrow {
    // All ones is a NaN too, for which `min` gives its second operand.
    min(_mm256_or_ps(chosen, values), least)
}
