//! The page's parts, as markup. Text from the job enters only through `escape`.

mod captures;
mod chart;
mod findings;
mod flame;
mod memory;
mod overview;
mod plots;
mod stacks;
mod timeline;

pub use self::captures::{capture, captures};
pub use self::findings::choice_of;
pub use self::flame::flames;
pub use self::memory::memory;
pub use self::overview::{overview, state};
pub use self::plots::plots;
pub use self::stacks::{last_stacks, saved_stacks};
pub use self::timeline::timeline;
pub use crate::view::markup::notice;
