//! What a user asks of a job, and the reader of the files that say it.

mod model;

pub use model::{Activity, Compression, Export, Limits, Request, Start, Task};
