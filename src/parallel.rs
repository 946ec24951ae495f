//! Does the same work on several items, some at a time.

use std::sync::{Mutex, PoisonError};

/// The result of `work` on each item, in their order. At most `at_once` are worked on at a time.
pub fn map<T: Sync, R: Send>(items: &[T], at_once: usize, work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let (queue, done) = (Mutex::new(items.iter().enumerate()), Mutex::new(Vec::new()));
    let next = || queue.lock().unwrap_or_else(PoisonError::into_inner).next();
    let worker = || {
        while let Some((index, item)) = next() {
            let result = work(item);
            done.lock().unwrap_or_else(PoisonError::into_inner).push((index, result));
        }
    };
    std::thread::scope(|scope| {
        for _ in 1..items.len().min(at_once) {
            // Without a further thread, this one does more.
            let _ = std::thread::Builder::new().spawn_scoped(scope, worker);
        }
        worker();
    });
    let mut done = done.into_inner().unwrap_or_else(PoisonError::into_inner);
    done.sort_by_key(|(index, _)| *index);
    done.into_iter().map(|(_, result)| result).collect()
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    #[test]
    fn items_are_worked_on_together_and_come_back_in_order() {
        let all_three = Barrier::new(3);
        let doubled = super::map(&[1, 2, 3, 4, 5, 6], 3, |item| {
            all_three.wait();
            item * 2
        });
        assert_eq!(doubled, [2, 4, 6, 8, 10, 12]);
    }
}
