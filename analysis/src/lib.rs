//! Pure work on data. Internal to `dyn_prof`: nothing here is a stable interface.

pub mod dump;
pub mod compare;
pub mod csv;
pub mod summary;
pub mod tensor;
pub mod trace;
