//! Does one thing to several processes at once, so that their windows agree.

use std::sync::Mutex;
use std::thread::Builder;

/// The most processes that are worked on at one time.
const MOST_THREADS: usize = 256;

/// Runs `work` on every item in parallel, and gives the results in order.
///
/// If threads cannot be had, fewer do the work.
pub fn in_parallel<T: Send, R: Send>(
    items: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> R + Sync,
) -> Vec<R> {
    let items: Vec<_> = items.into_iter().collect();
    let threads = items.len().min(MOST_THREADS);
    let mut results: Vec<_> = items.iter().map(|_| None).collect();
    let queue = Mutex::new(items.into_iter().zip(&mut results));
    let next = || queue.lock().ok()?.next();
    let drain = || {
        while let Some((item, result)) = next() {
            *result = Some(work(item));
        }
    };
    std::thread::scope(|scope| {
        for _ in 1..threads {
            if Builder::new().spawn_scoped(scope, drain).is_err() {
                break;
            }
        }
        drain();
    });
    results.into_iter().flatten().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn items_that_wait_for_each_other_all_run() {
        let meeting = std::sync::Barrier::new(100);
        assert_eq!(in_parallel(0..100, |n| (meeting.wait(), n).1), (0..100).collect::<Vec<_>>());
    }
}
