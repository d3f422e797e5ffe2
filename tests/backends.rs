//! A Rust backend that panics fails its capture, and nothing else.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use dyn_prof::{Backend, Capture, Error, Options, Probe, ProbeTraits};
use parking_lot::Mutex;
use serde_json::Value;

/// Panics once, in the phase that it is set to.
#[derive(Clone, Default)]
struct Mine(Arc<Mutex<Option<&'static str>>>);

impl Mine {
    fn enter(&self, phase: &str) -> Result<(), Error> {
        let is_armed = self.0.lock().take_if(|armed| *armed == phase).is_some();
        assert!(!is_armed, "boom in {phase}");
        Ok(())
    }
}

impl Backend for Mine {
    fn probe(&self, _: &Capture) -> Result<Box<dyn Probe>, Error> {
        self.enter("probe")?;
        Ok(Box::new(Mined(self.clone())))
    }
}

struct Mined(Mine);

impl Probe for Mined {
    fn traits(&self) -> ProbeTraits {
        let _ = self.0.enter("traits");
        ProbeTraits::default()
    }

    fn prepare(&mut self) -> Result<(), Error> {
        self.0.enter("prepare")
    }

    fn start(&mut self, _: u64) -> Result<(), Error> {
        self.0.enter("start")
    }

    fn step(&mut self, _: u64) -> Result<(), Error> {
        self.0.enter("step")
    }

    fn stop(&mut self) -> Result<(), Error> {
        self.0.enter("stop")
    }

    fn finish(&mut self) -> Result<(), Error> {
        self.0.enter("finish")
    }

    fn close(&mut self) -> Result<(), Error> {
        self.0.enter("close")
    }
}

impl Drop for Mined {
    fn drop(&mut self) {
        let _ = self.0.enter("drop");
    }
}

/// Runs a capture to its end, and takes its receipt out of `dir`.
fn capture(dir: &Path) -> Result<Value, Error> {
    let request = dir.join("request.json");
    std::fs::write(&request, r#"{"warmup": 1, "active": 2}"#)?;
    dyn_prof::start(Some(&request));
    let started = Instant::now();
    while !dyn_prof::status().owes.is_empty() {
        assert!(started.elapsed() < Duration::from_secs(60), "no receipt came");
        dyn_prof::step();
        std::thread::yield_now();
    }
    let results = std::fs::read_dir(dir.join("captures"))?.next().ok_or("no capture")??.path();
    let receipt = std::fs::read(results.join("rank0.receipt.json"))?;
    std::fs::remove_dir_all(results)?;
    Ok(serde_json::from_slice(&receipt)?)
}

#[test]
fn a_panic_in_any_phase_fails_only_that_capture() -> Result<(), Error> {
    let (root, mine) = (tempfile::tempdir()?, Mine::default());
    assert!(Options::new().backend(mine.clone()).init(root.path()));
    for phase in ["probe", "traits", "prepare", "start", "step", "stop", "finish", "close", "drop"]
    {
        *mine.0.lock() = Some(phase);
        let receipt = capture(root.path())?;
        assert_eq!(receipt["outcome"], "failed", "{receipt}");
        assert!(receipt["reason"].to_string().contains(&format!("boom in {phase}")), "{receipt}");
        assert_eq!(capture(root.path())?["outcome"], "done", "after {phase}");
    }
    dyn_prof::shutdown();
    Ok(())
}
