//! Comparisons of hand-made dumps, and the tensor files and distances that they rest on.

#![allow(clippy::unwrap_used, reason = "a helper of the tests fails as they do")]

mod causes;
mod distance;
mod layout;
mod noise;
mod non_finite;
mod scaling;
mod structure;
mod support;
mod tensor_files;
mod values;
