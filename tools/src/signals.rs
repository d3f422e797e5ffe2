//! Noticing a signal in a loop that has other work.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

/// Catches `signals` from now on. The function that it returns says whether one has come.
pub fn catch(signals: &[i32]) -> io::Result<impl Fn() -> bool + use<>> {
    let flag = Arc::new(AtomicBool::new(false));
    for &signal in signals {
        signal_hook::flag::register(signal, flag.clone())?;
    }
    Ok(move || flag.load(Relaxed))
}
