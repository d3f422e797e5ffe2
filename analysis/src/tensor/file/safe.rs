//! Safetensors files.

use std::collections::HashMap;
use std::io::{self, Write};

use safetensors::tensor::{Metadata, TensorInfo};
use safetensors::{Dtype as Stored, SafeTensors};

use super::{ReadError, damaged};
use crate::tensor::{Dtype, Tensor, View};

const NAME: &str = "tensor";
/// Loaders take the key `format` for the name of a framework.
const FORMAT: (&str, &str) = ("dyn_prof_format", "1");
const NOTE: &str = "dyn_prof";
const LENGTH_BYTES: usize = size_of::<u64>();

pub fn dtype_of(dtype: Dtype) -> Option<Stored> {
    Some(match dtype {
        Dtype::Bool => Stored::BOOL,
        Dtype::U8 => Stored::U8,
        Dtype::U16 => Stored::U16,
        Dtype::U32 => Stored::U32,
        Dtype::U64 => Stored::U64,
        Dtype::I8 => Stored::I8,
        Dtype::I16 => Stored::I16,
        Dtype::I32 => Stored::I32,
        Dtype::I64 => Stored::I64,
        Dtype::F16 => Stored::F16,
        Dtype::Bf16 => Stored::BF16,
        Dtype::F32 => Stored::F32,
        Dtype::F64 => Stored::F64,
        Dtype::F8E4M3Fn => Stored::F8_E4M3,
        Dtype::F8E4M3Fnuz => Stored::F8_E4M3FNUZ,
        Dtype::F8E5M2 => Stored::F8_E5M2,
        Dtype::F8E5M2Fnuz => Stored::F8_E5M2FNUZ,
        Dtype::Complex64 => Stored::C64,
        // The format has a name for the first, but `safetensors.torch.load` does not know it.
        Dtype::F8E5M3Fnu | Dtype::F8E8M0Fnu => return None,
        Dtype::Bcomplex32 | Dtype::Complex32 | Dtype::Complex128 => return None,
    })
}

pub fn write(tensor: &Tensor, out: &mut dyn Write) -> io::Result<()> {
    write_bundle([(NAME.to_owned(), tensor)], None, out)
}

/// Writes named tensors and a `note` as one safetensors file.
pub fn write_bundle<'a>(
    named: impl IntoIterator<Item = (String, &'a Tensor)>,
    note: Option<String>,
    out: &mut dyn Write,
) -> io::Result<()> {
    // The crate's own writers need a path, or copy the values, so it makes only the header.
    let mut named: Vec<_> = named.into_iter().collect();
    named.sort_by_key(|(_, tensor)| std::cmp::Reverse(tensor.dtype.size()));
    let (mut infos, mut end) = (Vec::new(), 0);
    for (name, tensor) in &named {
        let dtype = dtype_of(tensor.dtype).ok_or_else(|| {
            let remedy = format!("safetensors cannot hold {}; save it as .pt", tensor.dtype);
            io::Error::new(io::ErrorKind::Unsupported, remedy)
        })?;
        let data_offsets = (end, end + tensor.bytes.len());
        infos.push((name.clone(), TensorInfo { dtype, shape: tensor.shape.clone(), data_offsets }));
        end = data_offsets.1;
    }
    let notes =
        [(FORMAT.0.into(), FORMAT.1.into())].into_iter().chain(note.map(|it| (NOTE.into(), it)));
    let header = Metadata::new(Some(notes.collect()), infos).map_err(io::Error::other)?;
    let mut header = serde_json::to_vec(&header)?;
    header.resize(header.len().next_multiple_of(LENGTH_BYTES), b' ');
    out.write_all(&(header.len() as u64).to_le_bytes())?;
    out.write_all(&header)?;
    named.iter().try_for_each(|(_, tensor)| out.write_all(&tensor.bytes))
}

pub fn read(mut file: Vec<u8>) -> Result<Tensor, ReadError> {
    let (header_bytes, header) = SafeTensors::read_metadata(&file).map_err(damaged)?;
    let tensors = Vec::from_iter(header.tensors().into_values());
    let [info] = tensors[..] else { return Err(ReadError::Unsupported) };
    file.drain(..LENGTH_BYTES + header_bytes);
    tensor_of(info, file)
}

/// Reads what [`write_bundle`] wrote.
pub fn read_bundle(file: &[u8]) -> Result<(HashMap<String, Tensor>, String), ReadError> {
    let (header_bytes, header) = SafeTensors::read_metadata(file).map_err(damaged)?;
    let notes =
        header.metadata().as_ref().filter(|it| it.get(FORMAT.0).is_some_and(|it| it == FORMAT.1));
    let note = notes
        .and_then(|it| it.get(NOTE))
        .ok_or_else(|| damaged("it is of another kind or version"))?;
    let data = &file[LENGTH_BYTES + header_bytes..];
    let tensors = header.tensors().into_iter().map(|(name, info)| {
        let bytes =
            data.get(info.data_offsets.0..info.data_offsets.1).ok_or(ReadError::Unsupported)?;
        let tensor = tensor_of(info, bytes.to_vec())?;
        View::contiguous(bytes, tensor.dtype, &tensor.shape).map_err(damaged)?;
        Ok((name, tensor))
    });
    Ok((tensors.collect::<Result<_, ReadError>>()?, note.clone()))
}

fn tensor_of(info: &TensorInfo, bytes: Vec<u8>) -> Result<Tensor, ReadError> {
    let dtype = Dtype::ALL.iter().find(|&&dtype| dtype_of(dtype) == Some(info.dtype));
    Ok(Tensor { dtype: *dtype.ok_or(ReadError::Unsupported)?, shape: info.shape.clone(), bytes })
}
