//! Does one thing to several processes at once, so that their windows agree.

mod limits;

use std::sync::{Mutex, PoisonError, RwLock};
use std::thread::Builder;

pub use limits::{Descriptors, spare_threads};

/// The most processes that are worked on at one time.
const MOST_THREADS: usize = 256;

/// On how many of `items` processes our limits let us work at one time.
fn at_once(items: usize) -> usize {
    if items < 2 {
        return 1;
    }
    let wanted = items.min(MOST_THREADS).min(Descriptors::now().at_once(items));
    // Each takes a thread and a tracer. Half of what is spare stays so: the job may share the limit.
    (spare_threads(4 * wanted) / 4).max(1)
}

/// Runs `work` on every item in parallel, and gives the results in order.
///
/// Short of threads or descriptors, it works on fewer at a time, and leaves a thread for a tracer.
pub fn in_parallel<T: Send, R: Send>(
    items: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> R + Sync,
) -> Vec<R> {
    let items: Vec<_> = items.into_iter().collect();
    in_parallel_on(at_once(items.len()), items, work)
}

/// The same on at most so many threads.
pub fn in_parallel_on<T: Send, R: Send>(
    threads: usize,
    items: Vec<T>,
    work: impl Fn(T) -> R + Sync,
) -> Vec<R> {
    let threads = threads.min(items.len());
    let mut results: Vec<_> = items.iter().map(|_| None).collect();
    let queue = Mutex::new(items.into_iter().zip(&mut results));
    let next = || queue.lock().ok()?.next();
    let drain = || {
        while let Some((item, result)) = next() {
            *result = Some(work(item));
        }
    };
    // How many of the new threads work. The others end at once, and tracers take their places.
    let helpers = &RwLock::new(0);
    std::thread::scope(|scope| {
        if threads > 1 {
            let mut decided = helpers.write().unwrap_or_else(PoisonError::into_inner);
            let start = |index: &usize| {
                let index = *index;
                let help = move || {
                    if helpers.read().is_ok_and(|helpers| index < *helpers) {
                        drain();
                    }
                };
                Builder::new().spawn_scoped(scope, help).is_ok()
            };
            let started = (0..threads).take_while(start).count();
            *decided = if started == threads { started - 1 } else { started.saturating_sub(1) / 2 };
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
        let meeting = std::sync::Barrier::new(24);
        assert_eq!(in_parallel(0..24, |n| (meeting.wait(), n).1), (0..24).collect::<Vec<_>>());
    }
}
