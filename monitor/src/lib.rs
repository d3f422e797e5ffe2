//! How requests reach a job's ranks, and how their answers come back.
//!
//! Requests arrive as files in the [`control`] directory. One thread on each host, the [`watcher`],
//! posts them to the [`segment`] that the host's ranks share, and the [`relay`] to the other hosts.
//! A [`snapshot`] is what any process can see of the whole job.
//!
//! Internal to `dyn_prof`: nothing here is a stable interface.

pub mod admission;
pub mod config_file;
pub mod control;
pub mod history;
pub mod hits;
pub mod inbox;
pub mod quota;
pub mod relay;
pub mod replies;
pub mod retention;
pub mod saves;
pub mod segment;
pub mod settings;
pub mod snapshot;
pub mod store;
pub mod triggers;
pub mod watcher;
