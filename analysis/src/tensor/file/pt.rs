//! The files of `torch.save`: a zip archive, not compressed, of a pickle and the storage it names.

use std::io::{self, Write};

use rawzip::extra_fields::ExtraFieldId;
use rawzip::{
    CompressionMethod, DataDescriptorOutput, Header, ZipArchive, ZipArchiveWriter, ZipSliceArchive,
};

use super::pickle::Object;
use super::{ReadError, damaged};
use crate::tensor::{Dtype, Tensor, View};

pub const MAGIC: &[u8] = b"PK\x03\x04";
/// As torch aligns its records, so that they can be mapped.
const ALIGNMENT: usize = 64;
const PADDING: ExtraFieldId = ExtraFieldId::new(u16::from_le_bytes(*b"FB"));
/// A record's header and that of its padding, without the name.
const HEADER_BYTES: usize = 34;
/// How large a tensor may grow by repeating its storage, as an expanded one does.
const MAX_EXPANDED_BYTES: usize = 256 << 20;

/// Dtypes that came later have no class of their own, and are named beside an untyped storage.
const STORAGES: [(Dtype, &str); 12] = [
    (Dtype::Bool, "BoolStorage"),
    (Dtype::U8, "ByteStorage"),
    (Dtype::I8, "CharStorage"),
    (Dtype::I16, "ShortStorage"),
    (Dtype::I32, "IntStorage"),
    (Dtype::I64, "LongStorage"),
    (Dtype::F16, "HalfStorage"),
    (Dtype::Bf16, "BFloat16Storage"),
    (Dtype::F32, "FloatStorage"),
    (Dtype::F64, "DoubleStorage"),
    (Dtype::Complex64, "ComplexFloatStorage"),
    (Dtype::Complex128, "ComplexDoubleStorage"),
];

pub fn write(tensor: &Tensor, out: &mut dyn Write) -> io::Result<()> {
    let pickle = recipe(tensor).encode();
    let records: [(_, &[u8]); 4] = [
        ("archive/data.pkl", &pickle),
        ("archive/byteorder", b"little"),
        ("archive/version", b"3\n"),
        ("archive/data/0", &tensor.bytes),
    ];
    write_archive(&records, out).map_err(|error| match error.into_kind() {
        rawzip::ErrorKind::IO(error) => error,
        other => io::Error::other(other.to_string()),
    })
}

pub fn read(file: &[u8]) -> Result<Tensor, ReadError> {
    let archive = ZipArchive::from_slice(file).map_err(damaged)?;
    let record = |name: &str| record(&archive, name);
    if record("byteorder").is_ok_and(|order| order != b"little") {
        return Err(ReadError::Unsupported);
    }
    let recipe = Object::decode(record("data.pkl")?);
    let Layout { key, dtype, offset, shape, strides } =
        recipe.as_ref().and_then(Layout::of).ok_or(ReadError::Unsupported)?;
    let storage = record(&format!("data/{key}"))?;
    let bytes = storage.get(offset.saturating_mul(dtype.size())..).unwrap_or_default();
    let view = View::new(bytes, dtype, &shape, &strides)?;
    if view.len() * dtype.size() > bytes.len().max(MAX_EXPANDED_BYTES) {
        return Err(ReadError::Unsupported);
    }
    Ok(view.to_tensor())
}

fn write_archive(records: &[(&str, &[u8])], out: &mut dyn Write) -> Result<(), rawzip::Error> {
    let mut archive = ZipArchiveWriter::new(out);
    for &(name, bytes) in records {
        let start = archive.stream_offset() as usize + HEADER_BYTES + name.len();
        let padding = &[0; ALIGNMENT][..start.next_multiple_of(ALIGNMENT) - start];
        let header = archive.new_file(name).extra_field(PADDING, padding, Header::LOCAL)?;
        let (mut record, _) = header.compression_method(CompressionMethod::STORE).start()?;
        record.write_all(bytes)?;
        record.finish(DataDescriptorOutput::new(crc32fast::hash(bytes), bytes.len() as u64))?;
    }
    archive.finish().map(drop)
}

/// The bytes of `name`, in the one folder that all records share.
fn record<'a>(archive: &'a ZipSliceArchive<&[u8]>, name: &str) -> Result<&'a [u8], ReadError> {
    let mut headers = archive.entries();
    while let Some(header) = headers.next_entry().map_err(damaged)? {
        let mut path = header.file_path().as_bytes().splitn(2, |&byte| byte == b'/');
        if path.nth(1) != Some(name.as_bytes()) {
            continue;
        }
        if header.compression_method() != CompressionMethod::STORE {
            return Err(ReadError::Unsupported);
        }
        let bytes = archive.get_entry(header.wayfinder()).map_err(damaged)?.data();
        // Torch can be told to write no checksums.
        if ![0, crc32fast::hash(bytes)].contains(&header.crc32()) {
            return Err(damaged(format!("{name} fails its checksum")));
        }
        return Ok(bytes);
    }
    Err(damaged(format!("it has no {name}")))
}

/// The call that makes `tensor` of the record `data/0`.
fn recipe(tensor: &Tensor) -> Object<'static> {
    let Tensor { dtype, shape, bytes } = tensor;
    let typed = STORAGES.iter().find(|(it, _)| it == dtype);
    let (class, length) = match typed {
        Some((_, class)) => (Object::Global("torch", class), bytes.len() / dtype.size()),
        None => (Object::Global("torch.storage", "UntypedStorage"), bytes.len()),
    };
    let [tag, key, device] = ["storage", "0", "cpu"].map(Object::Text);
    let stride =
        |at: usize| shape[at + 1..].iter().fold(1, |all, &it| it.max(1).saturating_mul(all));
    let mut arguments = vec![
        Object::Stored([tag, class, key, device, Object::Count(length)].into()),
        Object::Count(0),
        Object::Tuple(shape.iter().copied().map(Object::Count).collect()),
        Object::Tuple((0..shape.len()).map(stride).map(Object::Count).collect()),
        Object::Bool(false),
        Object::Call("collections", "OrderedDict", [].into()),
    ];
    if typed.is_some() {
        return Object::Call("torch._utils", "_rebuild_tensor_v2", arguments.into());
    }
    arguments.push(Object::Global("torch", dtype.name().trim_start_matches("torch.")));
    Object::Call("torch._utils", "_rebuild_tensor_v3", arguments.into())
}

/// Where a tensor lies in the storage called `key`, in elements.
struct Layout<'a> {
    key: &'a str,
    dtype: Dtype,
    offset: usize,
    shape: Vec<usize>,
    strides: Vec<usize>,
}

impl<'a> Layout<'a> {
    fn of(recipe: &Object<'a>) -> Option<Self> {
        use Object::{Call, Count, Global, Stored, Text};
        let Call("torch._utils", function, arguments) = recipe else { return None };
        if *function == "_rebuild_parameter" {
            return Self::of(arguments.first()?);
        }
        let [Stored(id), Count(offset), shape, strides, _, _, rest @ ..] = &arguments[..] else {
            return None;
        };
        let [Text("storage"), Global(_, class), Text(key), ..] = &id[..] else { return None };
        let dtype = match (*function, rest) {
            ("_rebuild_tensor_v2", []) => STORAGES.iter().find(|(_, it)| it == class)?.0,
            ("_rebuild_tensor_v3", [Global("torch", name)]) => {
                Dtype::from_name(&format!("torch.{name}"))?
            }
            _ => return None,
        };
        Some(Self { key, dtype, offset: *offset, shape: counts(shape)?, strides: counts(strides)? })
    }
}

fn counts(tuple: &Object<'_>) -> Option<Vec<usize>> {
    let Object::Tuple(items) = tuple else { return None };
    items
        .iter()
        .map(|item| if let Object::Count(count) = item { Some(*count) } else { None })
        .collect()
}
