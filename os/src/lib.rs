//! What any program needs of Linux: private directories, whole-file writes and facts of the host.
//!
//! Internal to `dyn_prof`: nothing here is a stable interface.

pub mod counters;
pub mod dir;
pub mod host;
pub mod procfs;
pub mod range_lock;
