//! Any bytes from a peer are refused, or are frames within the limit that are written as they came.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| dyn_prof_transport::fuzz(bytes));
