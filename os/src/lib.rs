//! What any program needs of Linux: private directories, whole-file writes and facts of the host.
//!
//! Internal to `dyn_prof`: nothing here is a stable interface.

mod cgroup;
pub mod counters;
pub mod dir;
pub mod host;
pub mod memory;
pub mod procfs;
pub mod range_lock;
pub mod shared_tensors;
pub mod workers;
