//! Files that hold one tensor each, and that PyTorch reads.

mod pickle;
mod pt;
mod safe;

use std::fs;
use std::io::{self, Write};
use std::path::Path;

pub use self::safe::{read_bundle, write_bundle};
use super::{Dtype, Tensor, View, ViewError};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// For `safetensors.torch.load_file`. The tensor is named `tensor`.
    Safetensors,
    /// For `torch.load`, with `weights_only` too.
    Pt,
}

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error(transparent)]
    Io(#[from] io::Error),
    /// Its content makes no sense.
    #[error("it is damaged: {0}")]
    Damaged(String),
    /// It may be whole, but holds something else.
    #[error("it does not hold one plain tensor of a known dtype")]
    Unsupported,
}

impl Format {
    /// Without the dot.
    pub fn extension(self) -> &'static str {
        match self {
            Self::Safetensors => "safetensors",
            Self::Pt => "pt",
        }
    }

    /// The kind that has this [`extension`](Self::extension).
    pub fn from_extension(extension: &str) -> Option<Self> {
        [Self::Safetensors, Self::Pt].into_iter().find(|it| it.extension() == extension)
    }

    /// Whether it can store `dtype`. [`Self::Pt`] can store all.
    pub fn holds(self, dtype: Dtype) -> bool {
        self == Self::Pt || safe::dtype_of(dtype).is_some()
    }

    /// Itself, or the other if it cannot hold `dtype`.
    pub fn or_for(self, dtype: Dtype) -> Self {
        if self.holds(dtype) { self } else { Self::Pt }
    }
}

/// Writes a whole file, with no copy of the values. The small writes around them want a buffer.
pub fn write(format: Format, tensor: &Tensor, mut out: impl Write) -> io::Result<()> {
    let view = View::contiguous(&tensor.bytes, tensor.dtype, &tensor.shape);
    if !view.is_ok_and(|view| view.len() * tensor.dtype.size() == tensor.bytes.len()) {
        return Err(io::Error::new(io::ErrorKind::InvalidInput, "the bytes do not fit the shape"));
    }
    match format {
        Format::Safetensors => safe::write(tensor, &mut out)?,
        Format::Pt => pt::write(tensor, &mut out)?,
    }
    out.flush()
}

/// Reads a file of either format, whatever its name, and runs nothing that it holds.
pub fn read(path: impl AsRef<Path>) -> Result<Tensor, ReadError> {
    // A pipe or a device might never end.
    if !fs::metadata(&path)?.is_file() {
        return Err(ReadError::Unsupported);
    }
    let file = fs::read(path)?;
    if file.starts_with(pt::MAGIC) { pt::read(&file) } else { safe::read(file) }
}

impl From<ViewError> for ReadError {
    fn from(error: ViewError) -> Self {
        damaged(error)
    }
}

fn damaged(why: impl ToString) -> ReadError {
    ReadError::Damaged(why.to_string())
}
