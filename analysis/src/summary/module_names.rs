//! What the name of a module's range says.

use super::role::MODULE_PREFIX;
use super::timeline::Label;

pub fn name_of(label: &Label) -> &str {
    parse(label).0
}

/// Its path, its class and the size of its parameters.
pub fn parse(label: &Label) -> (&str, &str, u64) {
    let Some(text) = label.name.strip_prefix(MODULE_PREFIX) else {
        return (&label.name, "compiled", 0);
    };
    let parts = text.strip_suffix(" parameters)").and_then(|text| {
        let (text, size) = text.rsplit_once(", ")?;
        let (path, class) = text.rsplit_once(" (")?;
        Some((path, class, size.parse().ok()?))
    });
    parts.unwrap_or((text, "Module", 0))
}
