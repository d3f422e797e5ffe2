//! Tensor files, whole and damaged.

use std::io::{self, ErrorKind};

use dyn_prof_analysis::tensor::file::{self, Format, ReadError};
use dyn_prof_analysis::tensor::{Dtype, Tensor};

const FORMATS: [Format; 2] = [Format::Safetensors, Format::Pt];

fn tensor(dtype: Dtype, shape: &[usize]) -> Tensor {
    let bytes = (0..shape.iter().product::<usize>() * dtype.size()).map(|it| it as u8).collect();
    Tensor { dtype, shape: shape.to_vec(), bytes }
}

fn written(format: Format, tensor: &Tensor) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file::write(format, tensor, &mut bytes).map(|()| bytes)
}

fn read(bytes: &[u8]) -> Result<Tensor, ReadError> {
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, bytes)?;
    file::read(&file)
}

#[test]
fn what_a_format_holds_comes_back_and_the_rest_is_refused() {
    for format in FORMATS {
        for &dtype in Dtype::ALL {
            for shape in [&[][..], &[0, 3], &[2, 1, 300]] {
                let tensor = tensor(dtype, shape);
                match written(format, &tensor) {
                    Ok(bytes) => assert_eq!(read(&bytes).unwrap(), tensor),
                    Err(error) => assert!(!format.holds(dtype), "{dtype}: {error}"),
                }
            }
        }
    }
    let refusal = written(Format::Safetensors, &tensor(Dtype::Complex128, &[1])).unwrap_err();
    assert!(refusal.to_string().ends_with("save it as .pt"));
}

#[test]
fn a_failed_write_keeps_its_kind_and_a_false_shape_is_refused() {
    for format in FORMATS {
        let whole = tensor(Dtype::F32, &[4]);
        for room in 0..written(format, &whole).unwrap().len() {
            let error = file::write(format, &whole, &mut vec![0; room][..]).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::WriteZero);
        }
        for len in [3, 5] {
            let error = written(format, &Tensor { shape: vec![len], ..whole.clone() }).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::InvalidInput);
        }
    }
}

#[test]
fn damage_is_an_error_or_harmless() {
    for format in FORMATS {
        let whole = tensor(Dtype::I16, &[2, 3]);
        let bytes = written(format, &whole).unwrap();
        for at in 0..bytes.len() {
            assert!(read(&bytes[..at]).is_err(), "{format:?} cut at {at}");
            let mut changed = bytes.clone();
            changed[at] ^= 0xff;
            // Safetensors has no checksum, so only its header is guarded.
            let is_guarded = format == Format::Pt || at < bytes.len() - whole.bytes.len();
            assert!(!is_guarded || read(&changed).ok().is_none_or(|it| it == whole), "byte {at}");
        }
    }
}

#[test]
fn a_damaged_pickle_with_no_checksum_cannot_ask_for_memory() {
    let mut bytes = written(Format::Pt, &tensor(Dtype::F32, &[2, 3])).unwrap();
    let find = |bytes: &[u8], what: &[u8]| memchr::memmem::find(bytes, what).unwrap();
    let checksum = find(&bytes, b"PK\x01\x02") + 16;
    bytes[checksum..checksum + 4].fill(0);
    assert!(read(&bytes).is_ok());
    for at in find(&bytes, b"\x80\x02c")..find(&bytes, b"PK\x07\x08") {
        for byte in [0, 0x7f, 0xff, b'(', b't', b'h'] {
            let mut changed = bytes.clone();
            changed[at] = byte;
            assert!(read(&changed).ok().is_none_or(|it| it.bytes.len() <= 24), "byte {at}");
        }
    }

    // The first dimension becomes 2^40, and its stride 0.
    let (len, stride) = (find(&bytes, b"(\x8a\x08\x02") + 3, find(&bytes, b"(\x8a\x08\x03") + 3);
    (bytes[len + 5], bytes[stride]) = (1, 0);
    assert!(matches!(read(&bytes), Err(ReadError::Unsupported)));
}
