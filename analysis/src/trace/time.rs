//! A trace's decimal microseconds, to and from nanoseconds.
//!
//! Both ways avoid floats, which hold a Unix time only to a quarter of a microsecond.

use std::fmt;

/// Nanoseconds, displayed as microseconds.
pub struct Micros(pub i128);

impl fmt::Display for Micros {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sign = if self.0 < 0 { "-" } else { "" };
        let nanos = self.0.unsigned_abs();
        write!(f, "{sign}{}.{:03}", nanos / 1000, nanos % 1000)
    }
}

/// The nanoseconds in a number of microseconds.
pub fn parse_micros(text: &[u8]) -> Option<i64> {
    match text {
        [] => None,
        [b'-', magnitude @ ..] => plain_decimal(magnitude).map(|nanos| -nanos),
        _ => plain_decimal(text),
    }
    .or_else(|| {
        let micros: f64 = str::from_utf8(text).ok()?.parse().ok()?;
        micros.is_finite().then(|| (micros * 1000.0).round() as i64)
    })
}

fn plain_decimal(text: &[u8]) -> Option<i64> {
    let mut parts = text.splitn(2, |&byte| byte == b'.');
    let (whole, fraction) = (parts.next()?, parts.next().unwrap_or_default());
    if !fraction.iter().all(u8::is_ascii_digit) {
        return None;
    }
    whole.iter().chain(fraction.iter().chain(b"000").take(3)).try_fold(0_i64, |nanos, &digit| {
        nanos.checked_mul(10)?.checked_add(char::from(digit).to_digit(10)?.into())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_number_is_read_to_the_nanosecond() {
        for (text, nanos) in [
            ("1700000000123456.789", Some(1_700_000_000_123_456_789)),
            ("12", Some(12_000)),
            ("-0.5", Some(-500)),
            ("1.23456", Some(1234)),
            ("1.5e3", Some(1_500_000)),
            ("NaN", None),
            ("", None),
        ] {
            assert_eq!(parse_micros(text.as_bytes()), nanos, "{text}");
        }
    }

    #[test]
    fn a_time_just_before_the_base_keeps_its_sign() {
        assert_eq!(Micros(-7).to_string(), "-0.007");
    }
}
