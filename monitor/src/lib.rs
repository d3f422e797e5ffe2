//! How requests reach a job, and how its answers come back.
//!
//! Internal to `dyn_prof`: nothing here is a stable interface.

pub mod request;
