//! A fixed number of threads, shared by work that is nested: the files of a folder, and the bundles of each file.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicIsize, AtomicUsize};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{self, Scope};

use anyhow::{Error, Result};

pub struct Cores {
    /// How many more threads may work. It is below zero for a moment when a thread that has waited goes on.
    idle: AtomicIsize,
    /// Held by the one task that starts threads of its own.
    all: Mutex<()>,
}

impl Cores {
    /// Lets `count` threads work, of which the caller's is one.
    pub fn new(count: usize) -> Cores {
        Cores { idle: AtomicIsize::new(count as isize - 1), all: Mutex::new(()) }
    }

    /// Maps the items in the caller's thread, with the help of any cores that are or become idle. It stops at the
    /// first error. `work` may call this again.
    pub fn try_map<T: Sync, R: Send>(&self, items: &[T], work: impl Fn(&T) -> Result<R> + Sync) -> Result<Vec<R>> {
        let queue = Queue { cores: self, items, work, next: AtomicUsize::new(0), done: Mutex::default() };
        thread::scope(|scope| {
            queue.work_through(scope);
            // While this thread waits for its helpers, they may use its core.
            self.idle.fetch_add(1, SeqCst);
        });
        self.idle.fetch_sub(1, SeqCst);
        let mut done = queue.done.into_inner().unwrap_or_else(PoisonError::into_inner);
        done.sort_by_key(|finished| finished.index);
        done.into_iter().map(|finished| finished.result).collect()
    }

    /// Waits for the turn of a task that keeps every core busy by itself. Only one such takes memory at a time.
    pub fn take_turn(&self) -> MutexGuard<'_, ()> {
        self.all.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn take_idle(&self) -> bool {
        self.idle.fetch_update(SeqCst, SeqCst, |idle| (idle > 0).then(|| idle - 1)).is_ok()
    }
}

/// The items of one call, which its threads take in order.
struct Queue<'a, T, R, F> {
    cores: &'a Cores,
    items: &'a [T],
    work: F,
    next: AtomicUsize,
    done: Mutex<Vec<Finished<R>>>,
}

struct Finished<R> {
    index: usize,
    result: Result<R, Error>,
}

impl<T: Sync, R: Send, F: Fn(&T) -> Result<R> + Sync> Queue<'_, T, R, F> {
    fn work_through<'scope>(&'scope self, scope: &'scope Scope<'scope, '_>) {
        loop {
            let index = self.next.fetch_add(1, SeqCst);
            let Some(item) = self.items.get(index) else { return };
            if index + 1 < self.items.len() && self.cores.take_idle() {
                self.start_helper(scope);
            }
            let result = (self.work)(item);
            if result.is_err() {
                self.next.fetch_max(self.items.len(), SeqCst);
            }
            self.done.lock().unwrap_or_else(PoisonError::into_inner).push(Finished { index, result });
        }
    }

    fn start_helper<'scope>(&'scope self, scope: &'scope Scope<'scope, '_>) {
        let help = move || {
            self.work_through(scope);
            self.cores.idle.fetch_add(1, SeqCst);
        };
        // If the system has no thread to give, the core stays taken and the others do the work.
        let _ = thread::Builder::new().spawn_scoped(scope, help);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use anyhow::ensure;

    use super::*;

    #[test]
    fn nested_results_keep_their_order_and_the_first_error_wins() {
        let cores = Cores::new(3);
        let numbers: Vec<u32> = (0..50).collect();
        let table = cores.try_map(&numbers, |row| cores.try_map(&numbers, |column| Ok(row * 50 + column))).unwrap();
        assert_eq!(table.concat(), (0..2500).collect::<Vec<_>>());
        let small = |number: &u32| {
            ensure!(*number < 7, "{number}");
            Ok(())
        };
        assert_eq!(cores.try_map(&numbers, small).unwrap_err().to_string(), "7");
        assert_eq!(cores.idle.load(SeqCst), 2);
    }

    /// With fewer threads than items, the barrier would never open.
    #[test]
    fn inner_work_gets_the_cores_that_outer_work_leaves() {
        let cores = Cores::new(3);
        let barrier = Barrier::new(3);
        let leaders = cores.try_map(&[()], |_| cores.try_map(&[(); 3], |_| Ok(barrier.wait().is_leader()))).unwrap();
        assert_eq!(leaders[0].iter().filter(|&&is_leader| is_leader).count(), 1);
    }
}
