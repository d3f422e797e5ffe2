//! Pure work on data. Internal to `dyn_prof`: nothing here is a stable interface.

pub mod activity;
pub mod compare;
pub mod conditions;
pub mod crosscheck;
pub mod csv;
pub mod dump;
pub mod excerpt;
pub mod explain;
pub mod finding;
pub mod history;
pub mod inspect;
pub mod memory;
pub mod merge;
pub mod ownership;
pub mod parallel;
pub mod spelling;
mod statistics;
pub mod summary;
pub mod tensor;
pub mod trace;
pub mod words;
pub mod work;
