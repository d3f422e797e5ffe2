//! Look inside a running training job without restarting it.
