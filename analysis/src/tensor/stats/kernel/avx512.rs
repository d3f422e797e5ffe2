//! Sixteen lanes, with AVX-512.

use std::arch::x86_64::*;
use std::arch::x86_64::{
    __m512 as Narrow, _mm512_abs_ps as abs, _mm512_add_pd as add_wide, _mm512_add_ps as add,
    _mm512_fmadd_ps as mul_add, _mm512_max_ps as max, _mm512_min_ps as min,
    _mm512_reduce_add_pd as total, _mm512_reduce_max_ps as greatest_lane,
    _mm512_reduce_min_ps as least_lane, _mm512_set1_ps as splat,
};
use std::mem::transmute;

use crate::tensor::Dtype;
use crate::tensor::stats::{Totals, narrow, wide};

const LANES: usize = 16;

pub fn is_supported() -> bool {
    is_x86_feature_detected!("avx512f")
        && is_x86_feature_detected!("avx512dq")
        // Processors older than this extension slow their clock, and so the job, after wide work.
        && is_x86_feature_detected!("avx512vbmi2")
}

narrow::define_scan!(#[target_feature(enable = "avx512f,avx512dq")]);

#[inline]
fn load_f32(pair: &[u8; 8 * LANES]) -> [Narrow; 2] {
    // SAFETY: any bits are a valid vector.
    unsafe { transmute(*pair) }
}

/// The even elements and the odd ones, which takes no shuffle.
#[target_feature(enable = "avx512f")]
#[inline]
fn load_bf16(pair: &[u8; 4 * LANES]) -> [Narrow; 2] {
    // SAFETY: any bits are a valid vector.
    let bits: __m512i = unsafe { transmute(*pair) };
    let odd = _mm512_and_si512(bits, _mm512_set1_epi32(-1 << 16));
    [_mm512_castsi512_ps(_mm512_slli_epi32::<16>(bits)), _mm512_castsi512_ps(odd)]
}

#[target_feature(enable = "avx512f")]
#[inline]
fn load_f16(pair: &[u8; 4 * LANES]) -> [Narrow; 2] {
    // SAFETY: any bits are a valid vector.
    let [first, second]: [__m256i; 2] = unsafe { transmute(*pair) };
    [_mm512_cvtph_ps(first), _mm512_cvtph_ps(second)]
}

/// The lanes of `counts` hold integers.
#[target_feature(enable = "avx512f")]
#[inline]
fn count_nonzero(counts: Narrow, magnitudes: Narrow) -> Narrow {
    let ones = _mm512_min_epu32(_mm512_castps_si512(magnitudes), _mm512_set1_epi32(1));
    _mm512_castsi512_ps(_mm512_add_epi32(_mm512_castps_si512(counts), ones))
}

#[target_feature(enable = "avx512f")]
#[inline]
fn total_count(counts: Narrow) -> u32 {
    _mm512_reduce_add_epi32(_mm512_castps_si512(counts)).cast_unsigned()
}

#[target_feature(enable = "avx512f,avx512dq")]
#[inline]
fn widen(values: Narrow) -> __m512d {
    let low = _mm512_cvtps_pd(_mm512_castps512_ps256(values));
    add_wide(low, _mm512_cvtps_pd(_mm512_extractf32x8_ps::<1>(values)))
}

#[target_feature(enable = "avx512f")]
#[inline]
fn equal(a: Narrow, b: Narrow) -> __mmask16 {
    _mm512_cmp_ps_mask::<_CMP_EQ_OQ>(a, b)
}

#[target_feature(enable = "avx512f")]
#[inline]
fn any_below(a: Narrow, b: Narrow) -> bool {
    _mm512_cmp_ps_mask::<_CMP_LT_OQ>(a, b) != 0
}

#[target_feature(enable = "avx512f")]
#[inline]
fn count_where(chosen: __mmask16, counts: Narrow) -> Narrow {
    let counts = _mm512_castps_si512(counts);
    _mm512_castsi512_ps(_mm512_mask_add_epi32(counts, chosen, counts, _mm512_set1_epi32(1)))
}

#[target_feature(enable = "avx512f")]
#[inline]
fn zero_where(chosen: __mmask16, values: Narrow) -> Narrow {
    _mm512_maskz_mov_ps(!chosen, values)
}

#[target_feature(enable = "avx512f")]
#[inline]
fn min_unless(chosen: __mmask16, values: Narrow, least: Narrow) -> Narrow {
    _mm512_mask_min_ps(least, !chosen, values, least)
}
