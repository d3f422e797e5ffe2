//! Any call to the daemon is refused, or makes a config that Kineto reads whole.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| dyn_prof_tools::fuzzing::rpc(bytes));
