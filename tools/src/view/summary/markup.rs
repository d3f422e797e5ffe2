//! Building HTML.

use dyn_prof_protocol::text::printable;

/// `text` as it may stand in an element or in a quoted attribute.
pub fn escape(text: &str) -> String {
    let entities = [('&', "&amp;"), ('<', "&lt;"), ('>', "&gt;"), ('"', "&quot;"), ('\'', "&#39;")];
    entities.iter().fold(printable(text), |text, (plain, entity)| text.replace(*plain, entity))
}

/// The markup of all `items`, end to end.
pub fn each<T>(items: impl IntoIterator<Item = T>, markup: impl FnMut(T) -> String) -> String {
    items.into_iter().map(markup).collect()
}
