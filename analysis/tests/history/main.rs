//! The recorder, its files and the rules, on simulated jobs.

#![allow(clippy::unwrap_used)]

mod files;
mod memory;
mod plots;
mod recording;
mod redaction;
mod rules;
mod simulation;
