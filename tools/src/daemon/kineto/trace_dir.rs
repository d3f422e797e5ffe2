//! Where a process's Kineto agrees to write. Releases before June 2026 write anywhere.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;

use dyn_prof_os::procfs;

use memchr::memmem::Finder;

const VARIABLE: &str = "KINETO_ONDEMAND_TRACE_DIR";
const CHUNK_BYTES: u64 = 4 << 20;
/// Several times the size of the library.
const MAX_BYTES: u64 = 2 << 30;

/// The directory outside which `pid` may put a trace at a default path instead.
pub fn of(pid: u32) -> String {
    procfs::variable(pid, VARIABLE).unwrap_or_else(|| "/tmp".into())
}

/// Whether `pid` is known to write anywhere. Kineto tells no version, but one that has the rule
/// has the variable's name in it.
pub fn writes_anywhere(pid: u32) -> bool {
    let library = procfs::mapped_file(pid, "/libtorch_cpu.so").and_then(|path| {
        // The process chooses the path, and could have put a pipe or a link there.
        let flags = libc::O_NONBLOCK | libc::O_NOFOLLOW;
        File::options().read(true).custom_flags(flags).open(path).ok()
    });
    let is_fit = |file: &File| file.metadata().is_ok_and(|it| it.is_file() && it.len() < MAX_BYTES);
    library.filter(is_fit).is_some_and(|it| matches!(names_variable(it), Ok(false)))
}

fn names_variable(mut library: impl Read) -> io::Result<bool> {
    let (finder, mut window) = (Finder::new(VARIABLE), Vec::new());
    while library.by_ref().take(CHUNK_BYTES).read_to_end(&mut window)? > 0 {
        if finder.find(&window).is_some() {
            return Ok(true);
        }
        window.drain(..window.len().saturating_sub(VARIABLE.len()));
    }
    Ok(false)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_name_is_found_across_two_chunks() {
        let padding = || io::repeat(0).take(CHUNK_BYTES - 5);
        assert!(names_variable(padding().chain(VARIABLE.as_bytes())).unwrap());
        assert!(!names_variable(padding().chain(&b"KINETO_USE_DAEMON"[..])).unwrap());
    }
}
