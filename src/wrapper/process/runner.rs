//! Runs tasks side by side, a bounded number at a time. It knows nothing of what they are.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

/// How long a thread waits before it asks for a permit again.
const RETRY: Duration = Duration::from_millis(25);

/// Starts the tasks in order, at most `limit` at once, and returns their results in that order.
///
/// The calling thread takes part. So one task needs no thread, and if the system grants no more
/// threads the tasks still run, one after another.
pub fn run_all<T: Sync, R: Send + Sync>(tasks: &[T], limit: usize, work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    run_permitted(tasks, limit, || Some(()), work)
}

/// The same, but each task beside the calling thread's waits for a permit, and holds that while it runs.
pub fn run_permitted<T: Sync, R: Send + Sync, Permit>(
    tasks: &[T],
    limit: usize,
    try_permit: impl Fn() -> Option<Permit> + Sync,
    work: impl Fn(&T) -> R + Sync,
) -> Vec<R> {
    let results: Vec<OnceLock<R>> = tasks.iter().map(|_| OnceLock::new()).collect();
    let next = AtomicUsize::new(0);
    let any_waits = || next.load(Ordering::Relaxed) < tasks.len();
    let run_next = || {
        let index = next.fetch_add(1, Ordering::Relaxed);
        if let Some(task) = tasks.get(index) {
            results[index].get_or_init(|| work(task));
        }
    };
    let helper = || {
        while any_waits() {
            match try_permit() {
                Some(_held) => run_next(),
                None => thread::sleep(RETRY),
            }
        }
    };
    thread::scope(|scope| {
        for _ in 1..limit.min(tasks.len()) {
            let _ = thread::Builder::new().spawn_scoped(scope, helper);
        }
        while any_waits() {
            run_next();
        }
    });
    results.into_iter().filter_map(OnceLock::into_inner).collect()
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    #[test]
    fn the_limit_is_reached_and_never_passed_and_results_keep_their_order() {
        let (running, most, all_three) = (AtomicUsize::new(0), AtomicUsize::new(0), Barrier::new(3));
        let results = run_all(&Vec::from_iter(0..30), 3, |task| {
            most.fetch_max(running.fetch_add(1, Ordering::SeqCst) + 1, Ordering::SeqCst);
            all_three.wait();
            running.fetch_sub(1, Ordering::SeqCst);
            task * 2
        });
        assert_eq!((most.into_inner(), results), (3, Vec::from_iter((0..60).step_by(2))));
    }
}
