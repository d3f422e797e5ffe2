//! Saving one tensor in a file of its own.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{self, BufWriter};

use dyn_prof_analysis::tensor::Tensor;
use dyn_prof_analysis::tensor::file::{self, Format};
use dyn_prof_os::dir::Dir;

/// The file appears whole or not at all. Returns its size.
pub fn write_tensor(dir: &Dir, name: &str, format: Format, tensor: &Tensor) -> io::Result<u64> {
    let draft = dir.draft()?;
    let mut output = BufWriter::new(&draft.file);
    file::write(format, tensor, &mut output)?;
    let bytes = output.into_inner()?.metadata()?.len();
    draft.publish([name.to_owned()]).map(|_| bytes)
}

/// Names of modules and keys are the user's text, and a file's name is short and has no slash.
pub fn file_name(stem: &str, format: Format) -> String {
    const MAX_STEM: usize = 200;
    let is_plain = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-');
    let mut plain: String = stem.chars().filter(|c| is_plain(*c)).take(MAX_STEM).collect();
    if plain != stem {
        plain += &format!("-{:016x}", BuildHasherDefault::<DefaultHasher>::new().hash_one(stem));
    }
    format!("{plain}.{}", format.extension())
}
