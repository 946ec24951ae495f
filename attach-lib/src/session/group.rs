//! Does one thing to several processes at once, so that their windows agree.

use std::sync::Mutex;

/// The most processes that are worked on at one time.
const MOST_THREADS: usize = 256;

/// Runs `work` on each item, each on a thread of its own, and gives the results in order.
///
/// If threads cannot be had, fewer do the work: no process is left out for want of one.
pub fn in_parallel<T: Send, R: Send>(
    items: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> R + Sync,
) -> Vec<R> {
    let items: Vec<_> = items.into_iter().collect();
    let mut results: Vec<_> = items.iter().map(|_| None).collect();
    let threads = items.len().min(MOST_THREADS);
    let queue = Mutex::new(items.into_iter().zip(&mut results));
    let next = || queue.lock().ok()?.next();
    let drain = || std::iter::from_fn(next).for_each(|(item, result)| *result = Some(work(item)));
    std::thread::scope(|scope| {
        (1..threads).for_each(|_| drop(std::thread::Builder::new().spawn_scoped(scope, drain)));
        drain();
    });
    results.into_iter().flatten().collect()
}
