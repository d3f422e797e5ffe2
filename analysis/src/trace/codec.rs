//! Compression, in both directions.

use std::io::{self, Read, Write};
use std::path::Path;

use flate2::{Compression, read::MultiGzDecoder, write::GzEncoder};

const GZIP_MAGIC: &[u8] = &[0x1f, 0x8b];
const ZSTD_MAGIC: &[u8] = &[0x28, 0xb5, 0x2f, 0xfd];

// Low levels, since the job shares its cores with the encoder.
const GZIP_LEVEL: u32 = 3;
const ZSTD_LEVEL: i32 = 3;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Codec {
    #[default]
    Plain,
    /// With gzip, which every viewer opens.
    Gzip,
    /// With Zstandard, which is faster and smaller.
    Zstd,
}

impl Codec {
    /// What follows `.json` in the file's name.
    pub fn extension(self) -> &'static str {
        match self {
            Self::Plain => "",
            Self::Gzip => ".gz",
            Self::Zstd => ".zst",
        }
    }

    /// The one that a file's name asks for.
    pub fn of_path(path: &Path) -> Self {
        let fits = |codec: &Self| path.to_string_lossy().ends_with(codec.extension());
        [Self::Gzip, Self::Zstd].into_iter().find(fits).unwrap_or_default()
    }

    /// Compresses into `out` all that `produce` writes, and ends the stream.
    pub(crate) fn compress<T, E>(
        self,
        mut out: impl Write,
        produce: impl FnOnce(&mut dyn Write) -> Result<T, E>,
    ) -> io::Result<Result<T, E>> {
        Ok(match self {
            Self::Plain => produce(&mut out),
            Self::Gzip => {
                let mut encoder = GzEncoder::new(out, Compression::new(GZIP_LEVEL));
                let produced = produce(&mut encoder);
                if produced.is_ok() {
                    encoder.finish()?;
                }
                produced
            }
            Self::Zstd => {
                let mut encoder = zstd::Encoder::new(out, ZSTD_LEVEL)?;
                encoder.include_checksum(true)?;
                let produced = produce(&mut encoder);
                if produced.is_ok() {
                    encoder.finish()?;
                }
                produced
            }
        })
    }
}

/// The plain text of `source`, whose codec is told by its first bytes.
pub(super) fn decompress<'a>(mut source: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let mut magic = Vec::new();
    source.by_ref().take(ZSTD_MAGIC.len() as u64).read_to_end(&mut magic)?;
    let (gzip, zstd) = (magic.starts_with(GZIP_MAGIC), magic == ZSTD_MAGIC);
    let whole = io::Cursor::new(magic).chain(source);
    Ok(if gzip {
        Box::new(MultiGzDecoder::new(whole))
    } else if zstd {
        Box::new(zstd::Decoder::new(whole)?)
    } else {
        Box::new(whole)
    })
}
