//! The JSON Schema that editors use to complete and check a request file.

use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};

use super::experimental::{Kind, OPTIONS};
use super::keys::{FORMAT, MAX_DURATION_MS};
use super::{MAX_STEP, Request};

/// The schema of the plain form of a request. The reader takes more spellings than it allows.
pub fn schema() -> Value {
    // Draft 7 is the newest that all common editors know in full.
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    let mut schema = settings.into_generator().into_root_schema_for::<Request>().to_value();
    refine(&mut schema, refinements());
    schema
}

/// What the reader checks and the types do not say.
fn refinements() -> Value {
    let positive = json!({"exclusiveMinimum": 0});
    let options: Map<_, _> =
        OPTIONS.iter().map(|&(key, kind)| (key.into(), option(kind))).collect();
    json!({
        "title": "profiler_config.json",
        "additionalProperties": false,
        "properties": {
            "$schema": {"description": "Where editors find this schema.", "type": "string"},
            "format": {"description": "The version of this file's format.", "const": FORMAT},
            "start_step": {"minimum": -1, "maximum": MAX_STEP},
            "warmup": {"maximum": MAX_STEP},
            "active": {"minimum": 1, "maximum": MAX_STEP},
            "duration_ms": {"minimum": 1, "maximum": MAX_DURATION_MS},
            "experimental_config": {"additionalProperties": false, "properties": options},
            "dump": {"additionalProperties": false, "properties": {"scope": {"maxItems": 2}}},
            "crosscheck": {"additionalProperties": false, "properties": {"sample": {"exclusiveMinimum": 0, "maximum": 1}}},
            "limits": {
                "additionalProperties": false,
                "properties": {
                    "max_seconds": positive,
                    "max_memory_mb": positive,
                    "max_disk_mb": positive,
                    "max_total_mb": positive,
                },
            },
        },
    })
}

fn option(kind: Kind) -> Value {
    let mut schema = match kind {
        Kind::Flag { .. } => json!({"type": "boolean"}),
        Kind::Level | Kind::Metric => json!({"enum": kind.choices()}),
        Kind::Threshold => json!({"type": ["number", "null"], "minimum": 0}),
        Kind::Names { choices, .. } => json!({"type": "array", "items": {"enum": choices}}),
        Kind::Domains => json!({"type": "array", "items": {"type": "string"}}),
    };
    schema["default"] = kind.default();
    schema
}

fn refine(schema: &mut Value, refinement: Value) {
    match (schema, refinement) {
        (Value::Object(schema), Value::Object(refinement)) => {
            for (key, value) in refinement {
                refine(schema.entry(key).or_insert(Value::Null), value);
            }
        }
        (schema, refinement) => *schema = refinement,
    }
}
