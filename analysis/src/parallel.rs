//! Work on several threads, which still gets done if none can be started.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;

pub fn cores() -> usize {
    thread::available_parallelism().map_or(1, usize::from)
}

/// Does `work` for each of `items` on up to `threads` threads, and returns the results in order.
pub fn map<I: Sync, T: Send + Sync>(
    items: &[I],
    threads: usize,
    work: impl Fn(&I) -> T + Sync,
) -> Vec<T> {
    let results: Vec<_> = items.iter().map(|_| OnceLock::new()).collect();
    let next = AtomicUsize::new(0);
    let worker = || {
        let indices = std::iter::repeat_with(|| next.fetch_add(1, Relaxed));
        for index in indices.take_while(|&index| index < items.len()) {
            results[index].get_or_init(|| work(&items[index]));
        }
    };
    thread::scope(|scope| {
        for _ in 1..items.len().min(threads) {
            // A login node may limit threads. The share of one that cannot start falls to the rest.
            let _ = thread::Builder::new().spawn_scoped(scope, worker);
        }
        worker();
    });
    results.into_iter().filter_map(OnceLock::into_inner).collect()
}
