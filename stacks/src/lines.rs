//! CPython's two tables from instructions to lines. Any bytes at all are safe to look up in.
//!
//! An `index` counts two-byte code units, and the answer counts from the code's first line.

/// Python 3.10: pairs of a length in bytes and a change of line.
pub fn in_pairs(table: &[u8], index: i64) -> Option<i64> {
    const NO_LINE: i8 = -128;
    let (mut end, mut line) = (0, 0);
    for &[length, change] in table.as_chunks().0 {
        let change = Some(change as i8).filter(|&change| change != NO_LINE);
        end += i64::from(length);
        line += change.map_or(0, i64::from);
        if index < end / 2 {
            return change.map(|_| line);
        }
    }
    None
}

/// Python 3.11 and later: entries of several forms, and only the first byte of each is 128 or more.
pub fn in_locations(table: &[u8], index: i64) -> Option<i64> {
    let (mut end, mut line) = (0, 0);
    for entry in table.chunk_by(|_, next| *next < 128) {
        let (head, rest) = entry.split_first()?;
        let change = match (head >> 3) & 15 {
            15 => None,
            13 | 14 => Some(signed_varint(rest)),
            form @ 10..=12 => Some(i64::from(form - 10)),
            _ => Some(0),
        };
        end += i64::from(head & 7) + 1;
        line += change.unwrap_or(0);
        if index < end {
            return change.map(|_| line);
        }
    }
    None
}

/// Six bits to a byte, lowest first, with 64 for "more follow". The lowest bit is the sign.
fn signed_varint(bytes: &[u8]) -> i64 {
    let mut value = 0;
    for (byte, shift) in bytes.iter().zip((0..32).step_by(6)) {
        value |= i64::from(byte & 63) << shift;
        if byte & 64 == 0 {
            break;
        }
    }
    if value & 1 == 0 { value >> 1 } else { -(value >> 1) }
}
