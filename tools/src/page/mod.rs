//! The page of `dyn-prof view`: one document, which asks for its parts or has them in it.
//!
//! A `route` names a part, the `site` makes it with the `views`, and the `server` or `offline`
//! delivers it. Rust writes all markup, and the script only places it.

mod actions;
mod document;
mod guard;
mod offline;
mod route;
mod server;
mod site;
mod views;

pub use self::offline::{of_job, of_memory, of_summary};
pub use self::server::Server;
pub use self::site::Site;
