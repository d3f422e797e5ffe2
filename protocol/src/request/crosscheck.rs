//! The section `crosscheck` of a request.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use strum::VariantArray;

use super::RequestError;
use super::meaning::values::{
    Checked, flag, list, optional, path, pattern, positive, refuse, string, variant,
};
use super::meaning::{Section, section};
use crate::pattern::Pattern;

section! {
    /// Which operators are checked, and against what.
    pub struct CrosscheckOptions {
        /// Check only these operators. Empty is all.
        pub allow: Vec<Pattern> = Vec::new(), fill(list(operator));
        /// Never check these.
        pub deny: Vec<Pattern> = Vec::new(), fill(list(operator));
        /// The share of each operator's calls to check.
        pub sample: f64 = 1.0, fill(share);
        /// Which calls are saved.
        pub dump_mode: DumpMode = DumpMode::Auto, fill(dump_mode);
        /// The operators that the dump_mode list saves.
        pub dump_list: Vec<Pattern> = Vec::new(), fill(list(operator));
        /// The host:port or the directory of a `dyn-prof reference`. Null is this process's CPU.
        pub reference: Option<String> = None, fill(optional(string));
        /// The certificates for a reference that has TLS.
        pub certs_dir: Option<PathBuf> = None, fill(optional(path));
        /// Run compiled code eagerly, to check its operators. This can change the job's numbers.
        pub force_eager: bool = false, fill(flag);
    }
}

/// Which checked calls are saved, to be replayed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, VariantArray)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum DumpMode {
    /// None.
    Off,
    /// Those that fail.
    Auto,
    /// Those of the operators in dump_list.
    List,
    /// All.
    All,
}

pub(super) fn read(section: &mut Section) -> Result<CrosscheckOptions, RequestError> {
    let has_mode = section.has("dump_mode");
    let mut options = CrosscheckOptions::read_keys(section)?;
    if !has_mode && !options.dump_list.is_empty() {
        options.dump_mode = DumpMode::List;
    }
    if (options.dump_mode == DumpMode::List) == options.dump_list.is_empty() {
        return Err(
            section.error("dump_list", r#"goes with the dump_mode "list"; give both or neither"#)
        );
    }
    Ok(options)
}

/// Torch writes both `aten::mm` and `aten.mm`.
fn operator(value: Value) -> Checked<Pattern> {
    Ok(pattern(value)?.as_str().replace("::", ".").into())
}

fn share(value: Value) -> Checked<f64> {
    let share = positive(value.clone()).ok().filter(|&share| share <= 1.0);
    share.ok_or_else(|| refuse(&value, "a share above 0 and up to 1, as in 0.1"))
}

fn dump_mode(value: Value) -> Checked<DumpMode> {
    if value == false { Ok(DumpMode::Off) } else { variant(value) }
}
