//! The document around the parts, with its style and its script.

use dyn_prof_client::{Failure, Result};
use serde_json::{Map, Value};

use super::guard;
use crate::view::markup::escape;

const STYLE: &str = concat!(include_str!("assets/page.css"), include_str!("assets/plots.css"));
const SCRIPT: &str = concat!(
    include_str!("assets/parts.js"),
    include_str!("assets/tables.js"),
    include_str!("assets/flame.js"),
    include_str!("assets/plots.js"),
    include_str!("assets/timeline.js"),
    include_str!("assets/main.js"),
);

const TABS: &str = r##"<nav aria-label="Views"><a href="#overview">Overview</a>
<a href="#timeline">Timeline</a><a href="#captures">Captures</a><a href="#stacks">Stacks</a></nav>"##;
const BUTTONS: &str = r#"<div id="actions" hidden><button data-ask="profile">Take a profile</button>
<button data-ask="memory">Capture memory</button><button data-ask="stacks">Get stacks</button></div>"#;

pub enum Content {
    /// It asks the server for its parts.
    Served,
    /// It has them, by their routes.
    Saved(Map<String, Value>),
    /// It is this markup alone.
    Single(String),
}

pub fn document(title: &str, state: &str, content: Content) -> Result<String> {
    let nonce = guard::secret().map_err(Failure::bad_answer)?;
    let (controls, reach, parts) = match content {
        Content::Served => ([TABS, BUTTONS].concat(), "'self'", Value::Null),
        Content::Saved(parts) => (TABS.to_owned(), "'none'", parts.into()),
        Content::Single(markup) => {
            (String::new(), "'none'", serde_json::json!({"overview": markup}))
        }
    };
    // Nothing in it can then end its element.
    let parts = parts.to_string().replace('<', "\\u003c");
    let (title, state) = (escape(title), escape(state));
    Ok(format!(
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'nonce-{nonce}'; connect-src {reach}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>dyn-prof: {title}</title>
<style>{STYLE}</style>
<header><h1>dyn-prof <small>{title}</small></h1><p id="state">{state}</p>{controls}</header>
<div id="notices" role="status"></div>
<main tabindex="-1"><noscript>This page needs JavaScript.</noscript></main>
<script type="application/json" id="parts">{parts}</script>
<script type="module" nonce="{nonce}">{SCRIPT}</script>
</html>
"#
    ))
}
