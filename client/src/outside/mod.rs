//! Jobs that never joined: their processes, their stacks, and making them join.

pub mod attach;
mod launch;
mod remote_exec;
mod roles;
mod stacks;
mod survey;

use std::fs;

pub use self::launch::job_of;
pub use self::roles::Role;
pub use self::stacks::{OtherGroup, other_groups, rank_stacks};
pub use self::survey::{Process, Survey};

/// Whether two processes are in one mount namespace.
fn shares_files(one: u32, other: u32) -> bool {
    let namespace = |pid| fs::read_link(format!("/proc/{pid}/ns/mnt")).ok();
    namespace(one) == namespace(other)
}
