//! A training job with no Python: it fits a line, asks itself for a profile, and shows the receipt.
//!
//!     cargo run --example train [DIR]

use std::error::Error;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use dyn_prof::mstx::{self, Domain};

const DATA: Domain = Domain::new("data");

fn main() -> Result<(), Box<dyn Error>> {
    let dir = PathBuf::from(std::env::args_os().nth(1).unwrap_or("run/train".into()));
    if !dyn_prof::init(&dir) {
        return Err("dyn_prof said why above".into());
    }

    let mut slope = 0.0;
    for step in 0..500 {
        let batch = load_batch(step);
        slope -= 0.1 * gradient(slope, &batch);
        dyn_prof::log("slope", slope);
        if step == 100 {
            // What you would do from an editor, or with `dyn-prof profile --active 3`.
            fs::write(dir.join("profiler_config.json"), r#"{"start_step": -1, "active": 3}"#)?;
        }
        dyn_prof::step();
    }
    dyn_prof::shutdown();

    println!("slope: {slope:.3}");
    println!("{}", fs::read_to_string(newest(&dir.join("captures"))?.join("rank0.receipt.json"))?);
    Ok(())
}

fn load_batch(step: u32) -> Vec<(f64, f64)> {
    let _range = DATA.range("load");
    std::thread::sleep(Duration::from_millis(2));
    (0..1000).map(|index| f64::from(step * 1000 + index).sin()).map(|x| (x, 3.0 * x)).collect()
}

fn gradient(slope: f64, batch: &[(f64, f64)]) -> f64 {
    let _range = mstx::range("gradient");
    batch.iter().map(|(x, y)| 2.0 * x * (slope * x - y)).sum::<f64>() / batch.len() as f64
}

/// Ids sort by time.
fn newest(captures: &Path) -> Result<PathBuf, Box<dyn Error>> {
    Ok(fs::read_dir(captures)?.flatten().map(|entry| entry.path()).max().ok_or("no capture")?)
}
