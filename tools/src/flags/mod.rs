//! Flags that several commands share, and readers of their values.

mod history;
pub mod hosts;
mod job;
mod request;
pub mod values;

use std::path::Path;

use clap::Arg;
use dyn_prof_client::{Failure, Result};
use dyn_prof_monitor::config_file::ConfigFile;
use serde_json::{Map, Value};

pub use self::history::HistoryChoice;
pub use self::job::JobChoice;
pub use self::request::RequestFlags;

/// Under another name, a `Vec` is one value to clap instead of a repeated flag.
pub type RankList = Vec<u32>;

/// Lets `#[arg(switch = true)]` declare a flag for a key that is true or false.
pub trait Switch {
    /// Alone, the flag means `bare`. `--flag=false` overrules a base file.
    fn switch(self, bare: bool) -> Self;
}

impl Switch for Arg {
    fn switch(self, bare: bool) -> Self {
        self.num_args(0..=1)
            .require_equals(true)
            .default_missing_value(if bare { "true" } else { "false" })
            .value_name("BOOL")
            .hide_possible_values(true)
    }
}

/// The entries of the object `keys` whose flags were given.
pub fn given(keys: Value) -> Map<String, Value> {
    let Value::Object(mut keys) = keys else { return Map::new() };
    keys.retain(|_, value| !value.is_null() && !value.as_object().is_some_and(Map::is_empty));
    keys
}

/// Reads the request file that the user named.
pub fn read_request_file(path: &Path) -> Result<ConfigFile> {
    ConfigFile::read(path).map_err(|error| Failure::bad_input(ConfigFile::unreadable(path, &error)))
}
