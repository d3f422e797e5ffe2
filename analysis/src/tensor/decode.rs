//! Elements of any type, as `f64`.

use super::Dtype;

/// Decodes the elements in `bytes` into the start of `values`.
#[inline(always)] // Into each caller's instruction set.
pub fn decode(dtype: Dtype, bytes: &[u8], values: &mut [f64]) {
    match dtype {
        Dtype::F64 => each(bytes, values, f64::from_le_bytes),
        Dtype::F32 => each(bytes, values, |it| f32::from_le_bytes(it).into()),
        Dtype::F16 => each(bytes, values, |it| f16(it).into()),
        Dtype::Bf16 => each(bytes, values, |it| bf16(it).into()),
        Dtype::I8 => each(bytes, values, |it| i8::from_le_bytes(it).into()),
        Dtype::I16 => each(bytes, values, |it| i16::from_le_bytes(it).into()),
        Dtype::I32 => each(bytes, values, |it| i32::from_le_bytes(it).into()),
        Dtype::I64 => each(bytes, values, |it| i64::from_le_bytes(it) as f64),
        Dtype::U8 => each(bytes, values, |[it]| it.into()),
        Dtype::U16 => each(bytes, values, |it| u16::from_le_bytes(it).into()),
        Dtype::U32 => each(bytes, values, |it| u32::from_le_bytes(it).into()),
        Dtype::U64 => each(bytes, values, |it| u64::from_le_bytes(it) as f64),
        Dtype::Bool => each(bytes, values, |[it]| u8::from(it != 0).into()),
        Dtype::F8E4M3Fn => look_up(bytes, values, &E4M3_FN),
        Dtype::F8E4M3Fnuz => look_up(bytes, values, &E4M3_FNUZ),
        Dtype::F8E5M2 => each(bytes, values, |[it]| f16([0, it]).into()),
        Dtype::F8E5M2Fnuz => look_up(bytes, values, &E5M2_FNUZ),
        Dtype::F8E5M3Fnu => look_up(bytes, values, &E5M3_FNU),
        Dtype::F8E8M0Fnu => each(bytes, values, |[it]| e8m0(it)),
        Dtype::Bcomplex32 => magnitudes(bytes, values, |it| bf16(it).into()),
        Dtype::Complex32 => magnitudes(bytes, values, |it| f16(it).into()),
        Dtype::Complex64 => magnitudes(bytes, values, |it| f32::from_le_bytes(it).into()),
        Dtype::Complex128 => magnitudes(bytes, values, f64::from_le_bytes),
    }
}

#[inline(always)]
fn each<const SIZE: usize>(bytes: &[u8], values: &mut [f64], read: impl Fn([u8; SIZE]) -> f64) {
    for (value, element) in values.iter_mut().zip(bytes.as_chunks().0) {
        *value = read(*element);
    }
}

fn look_up(bytes: &[u8], values: &mut [f64], table: &[f64; 256]) {
    each(bytes, values, |[it]| table[usize::from(it)]);
}

fn magnitudes<const PART: usize>(bytes: &[u8], values: &mut [f64], read: fn([u8; PART]) -> f64) {
    for (value, parts) in values.iter_mut().zip(bytes.as_chunks().0.as_chunks().0) {
        let [real, imaginary] = parts.map(read);
        *value = if real.is_finite() && imaginary.is_finite() {
            real.hypot(imaginary).min(f64::MAX)
        } else {
            // Unlike `hypot`, this does not let an infinity hide a NaN.
            real.abs() + imaginary.abs()
        };
    }
}

#[inline(always)]
pub fn bf16(bytes: [u8; 2]) -> f32 {
    f32::from_bits(u32::from(u16::from_le_bytes(bytes)) << 16)
}

#[inline(always)]
pub fn f16(bytes: [u8; 2]) -> f32 {
    let bits = u32::from(u16::from_le_bytes(bytes));
    let (sign, rest) = (bits >> 15, bits & 0x7fff);
    let magnitude = match rest {
        ..0x0400 => (rest as f32 * power_of_two(-24) as f32).to_bits(),
        0x0400..0x7c00 => (rest << 13) + ((127 - 15) << 23),
        0x7c00.. => (rest << 13) | f32::INFINITY.to_bits(),
    };
    f32::from_bits((sign << 31) | magnitude)
}

fn e8m0(byte: u8) -> f64 {
    if byte == u8::MAX { f64::NAN } else { power_of_two(i32::from(byte) - 127) }
}

static E4M3_FN: [f64; 256] = float8_table(4, 3, 7, [0x7f, 0xff]);
static E4M3_FNUZ: [f64; 256] = float8_table(4, 3, 8, [0x80; 2]);
static E5M2_FNUZ: [f64; 256] = float8_table(5, 2, 16, [0x80; 2]);
static E5M3_FNU: [f64; 256] = float8_table(5, 3, 15, [0xff; 2]);

/// The values of an 8-bit float that has no infinities. A bit that is left over is its sign.
const fn float8_table(
    exponent_bits: i32,
    fraction_bits: i32,
    bias: i32,
    nans: [usize; 2],
) -> [f64; 256] {
    let mut table = [0.0; 256];
    let mut byte = 0;
    while byte < 256 {
        let bits = byte % (1 << (exponent_bits + fraction_bits));
        let exponent = if bits >> fraction_bits == 0 { 1 } else { bits >> fraction_bits };
        let significand = bits - ((exponent - 1) << fraction_bits);
        let magnitude = significand as f64 * power_of_two(exponent - bias - fraction_bits);
        table[byte as usize] = if bits == byte { magnitude } else { -magnitude };
        byte += 1;
    }
    (table[nans[0]], table[nans[1]]) = (f64::NAN, f64::NAN);
    table
}

/// Two to the power of `exponent`, which is from -1022 to 1023.
#[inline]
pub const fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((1023 + exponent) as u64) << 52)
}
