//! `experimental_config`: torch_npu's options, of which we use the marker filters ourselves.

use serde_json::{Map, Value, json};

use super::meaning::Section;
use super::meaning::values::{Checked, choice, flag, list, non_negative, string};
use super::{Request, RequestError};

const INCLUDE: &str = "mstx_domain_include";
const EXCLUDE: &str = "mstx_domain_exclude";

const LEVELS: &[&str] = &["Level0", "Level1", "Level2", "Level_none"];

/// Each metric's name, and the constant behind it, which torch_npu takes as well.
const METRICS: &[(&str, &str)] = &[
    ("AiCoreNone", "ACL_AICORE_NONE"),
    ("PipeUtilization", "ACL_AICORE_PIPE_UTILIZATION"),
    ("ArithmeticUtilization", "ACL_AICORE_ARITHMETIC_UTILIZATION"),
    ("Memory", "ACL_AICORE_MEMORY_BANDWIDTH"),
    ("MemoryL0", "ACL_AICORE_L0B_AND_WIDTH"),
    ("MemoryUB", "ACL_AICORE_MEMORY_UB"),
    ("ResourceConflictRatio", "ACL_AICORE_RESOURCE_CONFLICT_RATIO"),
    ("L2Cache", "ACL_AICORE_L2_CACHE"),
    ("MemoryAccess", "ACL_AICORE_MEMORY_ACCESS"),
];

/// What an option holds, and its default.
#[derive(Clone, Copy)]
pub(super) enum Kind {
    Flag { default: bool },
    Level,
    Metric,
    Threshold,
    Names { choices: &'static [&'static str], default: &'static [&'static str] },
    Domains,
}

const OFF: Kind = Kind::Flag { default: false };

pub(super) const OPTIONS: &[(&str, Kind)] = &[
    (INCLUDE, Kind::Domains),
    (EXCLUDE, Kind::Domains),
    ("profiler_level", Kind::Level),
    ("aic_metrics", Kind::Metric),
    ("l2_cache", OFF),
    ("op_attr", OFF),
    ("gc_detect_threshold", Kind::Threshold),
    ("data_simplification", Kind::Flag { default: true }),
    ("record_op_args", OFF),
    ("export_type", Kind::Names { choices: &["text", "db"], default: &["text"] }),
    ("msprof_tx", OFF),
    ("mstx", OFF),
    (
        "host_sys",
        Kind::Names { choices: &["cpu", "mem", "disk", "network", "osrt", "numa"], default: &[] },
    ),
    ("sys_io", OFF),
    ("sys_interconnection", OFF),
];

impl Kind {
    pub(super) fn default(self) -> Value {
        match self {
            Self::Flag { default } => json!(default),
            Self::Level | Self::Metric => json!(self.choices().first()),
            Self::Threshold => Value::Null,
            Self::Names { default, .. } => json!(default),
            Self::Domains => json!([]),
        }
    }

    /// The names that the option takes, where it takes only some.
    pub(super) fn choices(self) -> Vec<&'static str> {
        match self {
            Self::Level => LEVELS.to_vec(),
            Self::Metric => METRICS.iter().map(|(name, _)| *name).collect(),
            Self::Names { choices, .. } => choices.to_vec(),
            Self::Flag { .. } | Self::Threshold | Self::Domains => Vec::new(),
        }
    }

    /// Checks `value`, and spells it as torch_npu's own file does.
    fn read(self, value: Value) -> Checked<Value> {
        if value.is_null() {
            return Ok(self.default());
        }
        let name = |value| choice(&self.choices(), value);
        Ok(match self {
            Self::Flag { .. } => flag(value)?.into(),
            Self::Level => name(value)?.into(),
            Self::Metric => match METRICS.iter().find(|(_, constant)| value == *constant) {
                Some((name, _)) => (*name).into(),
                None => name(value)?.into(),
            },
            Self::Threshold => non_negative(value)?.into(),
            Self::Names { .. } => match list(name)(value)? {
                names if names.is_empty() => self.default(),
                names => names.into(),
            },
            Self::Domains => list(string)(value)?.into(),
        })
    }
}

/// Reads the options that are given. The others stay absent.
pub(super) fn read(section: &mut Section) -> Result<Map<String, Value>, RequestError> {
    let mut options = Map::new();
    for &(key, kind) in OPTIONS {
        if let Some(value) = section.take(key, |value| kind.read(value))? {
            options.insert(key.into(), value);
        }
    }
    Ok(options)
}

impl Request {
    /// Whether markers of `domain` are recorded. As in torch_npu, an include list decides alone.
    pub fn records_domain(&self, domain: &str) -> bool {
        let names_it = |filter: &[Value]| filter.iter().any(|name| name == domain);
        match self.domains(INCLUDE) {
            [] => !names_it(self.domains(EXCLUDE)),
            included => names_it(included),
        }
    }

    /// The options that only torch_npu acts on, and that differ from its defaults.
    pub fn npu_only_options(&self) -> Vec<String> {
        let changed = |(key, kind): &&(&str, Kind)| {
            !matches!(kind, Kind::Domains)
                && self.experimental_config.get(*key).is_some_and(|value| *value != kind.default())
        };
        OPTIONS.iter().filter(changed).map(|(key, _)| (*key).to_owned()).collect()
    }

    pub(super) fn has_both_domain_filters(&self) -> bool {
        !self.domains(INCLUDE).is_empty() && !self.domains(EXCLUDE).is_empty()
    }

    fn domains(&self, filter: &str) -> &[Value] {
        self.experimental_config.get(filter).and_then(Value::as_array).map_or(&[], Vec::as_slice)
    }
}
