//! From bytes in any Unicode encoding to text whose lines end in LF.

use crate::request::RequestError;

/// Decodes `bytes`, without the byte-order mark.
pub(super) fn decode(bytes: &[u8]) -> Result<String, RequestError> {
    // Without a mark, the zero bytes of the first character, which is ASCII, tell the encoding.
    let (name, (text, whole)) = match bytes {
        [0xFF, 0xFE, 0, 0, ..] | [1..=0x7F, 0, 0, 0, ..] => {
            ("UTF-32", utf32(bytes, u32::from_le_bytes))
        }
        [0, 0, 0xFE, 0xFF, ..] | [0, 0, 0, 1..=0x7F, ..] => {
            ("UTF-32", utf32(bytes, u32::from_be_bytes))
        }
        [0xFF, 0xFE, ..] | [1..=0x7F, 0, ..] => ("UTF-16", utf16(bytes, u16::from_le_bytes)),
        [0xFE, 0xFF, ..] | [0, 1..=0x7F, ..] => ("UTF-16", utf16(bytes, u16::from_be_bytes)),
        _ => ("UTF-8", utf8(bytes)),
    };
    let text = text.trim_start_matches('\u{FEFF}').replace("\r\n", "\n").replace('\r', "\n");
    if whole {
        Ok(text)
    } else {
        Err(RequestError::after(&text, format!("this is not {name} text; save the file as UTF-8")))
    }
}

/// The text up to the first fault, and whether that is all of it.
type Decoded = (String, bool);

fn utf8(bytes: &[u8]) -> Decoded {
    let text = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    (text.to_owned(), text.len() == bytes.len())
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Decoded {
    let units = bytes.as_chunks().0.iter().copied().map(unit);
    let text: String = char::decode_utf16(units).map_while(Result::ok).collect();
    let whole = text.encode_utf16().count() * 2 == bytes.len();
    (text, whole)
}

fn utf32(bytes: &[u8], unit: fn([u8; 4]) -> u32) -> Decoded {
    let units = bytes.as_chunks().0.iter().copied().map(unit);
    let text: String = units.map_while(char::from_u32).collect();
    let whole = text.chars().count() * 4 == bytes.len();
    (text, whole)
}
