//! A watchpoint, as flags.

use clap::Args;
use dyn_prof_analysis::conditions;
use dyn_prof_client::{Failure, Result};
use dyn_prof_protocol::request::{RequestError, parse_watchpoints};
use dyn_prof_protocol::watchpoint::Watchpoint;
use serde_json::{Map, Value, json};

use crate::flags::{given, values};

#[derive(Debug, Args)]
pub struct WatchpointFlags {
    #[arg(long, value_name = "NAME", help = condition_help())]
    condition: Option<String>,
    /// A parameter of the condition, such as max_gt=100; repeat it for more
    #[arg(long, value_name = "KEY=VALUE", value_parser = values::entries, num_args = 1, requires = "condition")]
    param: Vec<Map<String, Value>>,
    /// Look only at these modules, classes or tensors: names or globs [default: all]
    #[arg(long = "match", value_name = "GLOB", value_delimiter = ',', requires = "condition")]
    patterns: Vec<String>,
    /// The recommended set of watchpoints
    #[arg(long)]
    recommended: bool,
}

fn condition_help() -> String {
    format!("What to look for: {}", conditions::names().collect::<Vec<_>>().join(", "))
}

impl WatchpointFlags {
    /// The watchpoints that these flags make with `keys`, which may be none.
    pub fn read(&self, keys: &Value) -> Result<Vec<Watchpoint>> {
        let params: Map<_, _> = self.param.iter().flat_map(Map::clone).collect();
        let own = self
            .condition
            .as_ref()
            .map(|name| json!({"condition": name, "params": params, "match": self.patterns}));
        let recommended = self.recommended.then(|| json!({"condition": "recommended"}));
        let mut watchpoints = Vec::new();
        for written in own.into_iter().chain(recommended) {
            let mut written = given(written);
            written.extend(given(keys.clone()));
            watchpoints.extend(parse_watchpoints(written.into()).map_err(|error| match error {
                RequestError::Key { key, message } => Failure::bad_input(format!(
                    "{}: {message}",
                    key.trim_start_matches("watchpoint.")
                )),
                other => Failure::bad_input(other),
            })?);
        }
        Ok(watchpoints)
    }
}
