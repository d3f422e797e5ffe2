//! The line on stderr that says what a command waits for. It shows only on a terminal.

use std::time::Duration;

use dyn_prof_client::{Absent, words};
use dyn_prof_protocol::text::printable;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::Page;

/// Clears its lines when it is dropped.
#[derive(Debug)]
pub struct Progress(ProgressBar);

impl Progress {
    pub fn under(heading: &Page) -> Self {
        let style = ProgressStyle::with_template("{prefix}\n{spinner} {elapsed} {wide_msg}");
        let bar = ProgressBar::new_spinner()
            .with_style(style.unwrap_or_else(|_| ProgressStyle::default_spinner()))
            .with_prefix(heading.to_string().trim_end().to_owned())
            .with_finish(ProgressFinish::AndClear);
        if !bar.is_hidden() {
            bar.enable_steady_tick(Duration::from_millis(100));
        }
        Self(bar)
    }

    pub fn wait_for(&self, pending: &[Absent]) {
        if !self.0.is_hidden() {
            self.0.set_message(printable(&words::waiting(pending)));
        }
    }
}
