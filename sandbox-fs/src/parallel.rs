//! Spreads work over threads where the sandbox can spare them.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

/// Fewer items than this for each thread are not worth starting one.
const ITEMS_PER_THREAD: usize = 16;

/// Maps `items` in order. Each thread gets its own function from `worker`, and stops at its first
/// `None`; the result is the run of items before any such stop.
///
/// At the pids limit no thread starts, and the calling thread does all the work.
pub(crate) fn map<T: Sync, R: Send, W: FnMut(&T) -> Option<R>>(
    items: &[T],
    threads: usize,
    worker: impl Fn() -> W + Sync,
) -> Vec<R> {
    let next = AtomicUsize::new(0);
    let run = || {
        let mut work = worker();
        let results = std::iter::from_fn(|| {
            let index = next.fetch_add(1, Ordering::Relaxed);
            Some((index, work(items.get(index)?)?))
        });
        results.collect::<Vec<_>>()
    };
    let mut results = thread::scope(|scope| {
        let helpers = (1..threads.min(items.len() / ITEMS_PER_THREAD))
            .filter_map(|_| thread::Builder::new().spawn_scoped(scope, run).ok())
            .collect::<Vec<_>>();
        let mut results = run();
        results.extend(helpers.into_iter().filter_map(|helper| helper.join().ok()).flatten());
        results
    });
    results.sort_unstable_by_key(|(index, _)| *index);
    let unbroken = results.into_iter().enumerate().take_while(|(at, (index, _))| at == index);
    unbroken.map(|(_, (_, result))| result).collect()
}
