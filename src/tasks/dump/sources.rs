//! Stacks as text, with the lines of source that they point at.

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;

use dyn_prof_os::dir::read_bounded;
use dyn_prof_protocol::stacks::Frame;

const MAX_SOURCE_BYTES: usize = 8 << 20;

/// Reads each file once. Not for the job's own thread, since it waits for a disk.
#[derive(Default)]
pub struct Sources(HashMap<String, String>);

impl Sources {
    /// `frames` in msprobe's words.
    pub fn describe(&mut self, frames: &[Frame]) -> Vec<String> {
        let describe = |frame @ Frame { file, line, .. }: &Frame| {
            let line = line.unwrap_or(0);
            let text = self.0.entry(file.clone()).or_insert_with(|| text_of(file));
            let source =
                text.lines().nth((line as usize).wrapping_sub(1)).unwrap_or_default().trim();
            format!("{frame}, \n {source}")
        };
        frames.iter().map(describe).collect()
    }
}

fn text_of(path: &str) -> String {
    // A script may have come from a pipe, which opening would wait for.
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path);
    let content = file.and_then(|file| read_bounded(&file, MAX_SOURCE_BYTES)).unwrap_or_default();
    String::from_utf8_lossy(&content).into_owned()
}
