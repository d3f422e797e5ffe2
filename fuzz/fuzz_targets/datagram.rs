//! Any datagram on Kineto's socket is ignored, or is a poll that names its process.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| dyn_prof_tools::fuzzing::datagram(bytes));
