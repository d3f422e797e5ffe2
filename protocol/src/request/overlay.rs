//! Lays the command's flags over a file, before either is checked.

use serde_json::{Map, Value};

use super::RequestError;
use super::meaning::fold;
use super::text::MAX_DEPTH;

type Object = Map<String, Value>;

/// Lays `overrides` over `file`, whose keys may be spelt in any way.
pub(super) fn apply(file: &mut Object, overrides: Object) -> Result<(), RequestError> {
    // Flags bypass the text layer, but the job must be able to read what they make.
    if let Some((key, _)) = overrides.iter().find(|(_, value)| !fits(value, MAX_DEPTH - 1)) {
        return Err(RequestError::Key {
            key: key.escape_debug().to_string(),
            message: format!("nested more than {MAX_DEPTH} levels deep; flatten it"),
        });
    }
    merge(file, overrides);
    Ok(())
}

fn merge(base: &mut Object, overrides: Object) {
    for (key, value) in overrides {
        let folded = fold(&key);
        let spelling = base.keys().find(|spelling| fold(spelling) == folded).cloned();
        let under = spelling.and_then(|spelling| base.shift_remove(&spelling));
        let merged = match (under, value) {
            (Some(Value::Object(mut under)), Value::Object(over)) => {
                // The keys of metadata are the user's own, so each spelling is another key.
                if folded == "metadata" {
                    under.extend(over);
                } else {
                    merge(&mut under, over);
                }
                Value::Object(under)
            }
            (_, value) => value,
        };
        base.retain(|spelling, _| fold(spelling) != folded);
        base.insert(key, merged);
    }
}

/// Whether `value` has at most `levels` of objects and lists.
fn fits(value: &Value, levels: usize) -> bool {
    match value {
        Value::Array(items) => levels > 0 && items.iter().all(|item| fits(item, levels - 1)),
        Value::Object(object) => levels > 0 && object.values().all(|item| fits(item, levels - 1)),
        _ => true,
    }
}
