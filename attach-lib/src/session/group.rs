//! Does one thing to several processes at once, so that their windows agree.

use std::sync::Mutex;
use std::thread::{Builder, Scope};
use std::time::Duration;

/// The most processes that are worked on at one time.
const MOST_THREADS: usize = 256;
const FIRST_THREADS: usize = 4;
/// How long an item may wait, with none taken up meanwhile, before there are more threads.
const STALL: Duration = Duration::from_micros(700);

/// Runs `work` on every item in parallel, and gives the results in order.
///
/// A few threads get through quick work sooner than one for each item would. Whenever they all
/// wait, as for a slow call, their number doubles, so no item waits for another's end. If threads
/// cannot be had, fewer do the work: no process is left out for want of one.
pub fn in_parallel<T: Send, R: Send>(
    items: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> R + Sync,
) -> Vec<R> {
    let items: Vec<_> = items.into_iter().collect();
    if items.len() < 2 {
        return items.into_iter().map(work).collect();
    }
    let mut results: Vec<_> = items.iter().map(|_| None).collect();
    let queue = Mutex::new(items.into_iter().zip(&mut results));
    let left = || queue.lock().map_or(0, |queue| queue.len());
    let next = || queue.lock().ok()?.next();
    let drain = || std::iter::from_fn(next).for_each(|(item, result)| *result = Some(work(item)));
    std::thread::scope(|scope| {
        let (mut threads, mut before) = (0, left());
        while before > 0 {
            let wanted = threads.max(FIRST_THREADS).min(before).min(MOST_THREADS - threads);
            let started = spawn(scope, wanted, drain);
            if started == 0 {
                return drain();
            }
            threads += started;
            loop {
                std::thread::sleep(STALL);
                if std::mem::replace(&mut before, left()) == before || before == 0 {
                    break;
                }
            }
        }
    });
    results.into_iter().flatten().collect()
}

/// Starts up to `count` threads, and says how many that were.
fn spawn<'a>(scope: &'a Scope<'a, '_>, count: usize, work: impl Fn() + Copy + Send + 'a) -> usize {
    (0..count).take_while(|_| Builder::new().spawn_scoped(scope, work).is_ok()).count()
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
