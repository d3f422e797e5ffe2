//! Building HTML and SVG.

use dyn_prof_protocol::text::printable;

/// `text` as it may stand in an element or in a quoted attribute.
pub fn escape(text: &str) -> String {
    let entities = [('&', "&amp;"), ('<', "&lt;"), ('>', "&gt;"), ('"', "&quot;"), ('\'', "&#39;")];
    // XML has no way to write these two.
    let text = printable(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
    entities.iter().fold(text, |text, (plain, entity)| text.replace(*plain, entity))
}

/// The markup of all `items`, end to end.
pub fn each<T>(items: impl IntoIterator<Item = T>, markup: impl FnMut(T) -> String) -> String {
    items.into_iter().map(markup).collect()
}

/// `text` in an element, with what stands between backticks as code.
pub fn prose(text: &str) -> String {
    let piece = |(index, it): (usize, &str)| match index % 2 {
        0 => escape(it),
        _ => format!("<code>{}</code>", escape(it)),
    };
    let has_pairs = text.matches('`').count().is_multiple_of(2);
    if has_pairs { each(text.split('`').enumerate(), piece) } else { escape(text) }
}

/// What stands in the place of something that is not there.
pub fn notice(text: &str) -> String {
    format!(r#"<p class="notice">{}</p>"#, prose(text))
}
