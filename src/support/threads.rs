//! Work on several threads, with results in the order of their inputs.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread;

use anyhow::Result;
use rayon_core::{ThreadPool, ThreadPoolBuilder};

/// The most items that are in work or finished at once. It bounds memory and open files.
const MAX_IN_FLIGHT: usize = 256;
/// The same for each thread of a [pipeline](Threads::pipeline), whose items may each hold a temporary file.
const IN_FLIGHT_PER_THREAD: usize = 16;
/// A thread that waits for nested work takes on other work meanwhile, on the same stack.
const STACK_SIZE: usize = 8 << 20;

/// The number of cores that this process may use.
pub fn cores() -> usize {
    thread::available_parallelism().map_or(1, usize::from)
}

/// A fixed number of threads, shared by work that is nested: the files of a folder, and the bundles of each file.
pub struct Threads {
    count: usize,
    /// Started when there first is work for several. `None` if the caller's thread has to do it all.
    pool: OnceLock<Option<ThreadPool>>,
    /// Held by the one task that starts threads of its own.
    turn: Mutex<()>,
}

impl Threads {
    pub fn new(count: usize) -> Threads {
        Threads { count, pool: OnceLock::new(), turn: Mutex::new(()) }
    }

    /// Runs `work` on each item, and hands the results to `consume` on the caller's thread. Items are started in their
    /// order, and the error is that of the first which fails. `work` may call this again.
    pub fn for_each<T: Send, R: Send>(
        &self,
        items: impl IntoIterator<Item = T>,
        work: impl Fn(T) -> Result<R> + Sync,
        mut consume: impl FnMut(R),
    ) -> Result<()> {
        let mut items = items.into_iter().peekable();
        while items.peek().is_some() {
            self.map_batch(items.by_ref().take(MAX_IN_FLIGHT).collect(), &work)?.into_iter().for_each(&mut consume);
        }
        Ok(())
    }

    fn map_batch<T: Send, R: Send>(&self, batch: Vec<T>, work: &(impl Fn(T) -> Result<R> + Sync)) -> Result<Vec<R>> {
        let Some(pool) = (batch.len() > 1).then(|| self.pool()).flatten() else {
            return batch.into_iter().map(work).collect();
        };
        let first_failure = &AtomicUsize::new(usize::MAX);
        let mut results: Vec<Option<Result<R>>> = batch.iter().map(|_| None).collect();
        pool.scope_fifo(|scope| {
            for (index, (item, result)) in batch.into_iter().zip(&mut results).enumerate() {
                scope.spawn_fifo(move |_| {
                    if index < first_failure.load(Relaxed) && result.insert(work(item)).is_err() {
                        first_failure.fetch_min(index, Relaxed);
                    }
                });
            }
        });
        results.into_iter().flatten().collect()
    }

    /// Like [`Threads::for_each`], for items that `produce` hands to its argument while the earlier ones are being
    /// worked on. It blocks the caller's thread, so it must not be nested in other work.
    pub fn pipeline<T: Send, R: Send>(
        &self,
        produce: impl FnOnce(&mut dyn FnMut(T)),
        work: impl Fn(T) -> R + Sync,
        mut consume: impl FnMut(R),
    ) {
        let Some(pool) = self.pool() else { return produce(&mut |item| consume(work(item))) };
        let window = (self.count * IN_FLIGHT_PER_THREAD).min(MAX_IN_FLIGHT);
        let work = &work;
        pool.in_place_scope_fifo(|scope| {
            let mut pending: VecDeque<Receiver<R>> = VecDeque::new();
            produce(&mut |item| {
                let (reply, result) = mpsc::sync_channel(1);
                scope.spawn_fifo(move |_| drop(reply.send(work(item))));
                pending.push_back(result);
                let excess = pending.len().saturating_sub(window);
                pending.drain(..excess).flatten().for_each(&mut consume);
            });
            pending.into_iter().flatten().for_each(&mut consume);
        });
    }

    /// Waits for the turn of a task that keeps every core busy by itself. Only one such takes memory at a time.
    pub fn take_turn(&self) -> MutexGuard<'_, ()> {
        self.turn.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn pool(&self) -> Option<&ThreadPool> {
        // If the system has no threads to give, the work is only slower.
        let start = || ThreadPoolBuilder::new().num_threads(self.count).stack_size(STACK_SIZE).build().ok();
        self.pool.get_or_init(|| (self.count > 1).then(start).flatten()).as_ref()
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, Instant};

    use anyhow::ensure;

    use super::*;

    fn map<R: Send>(threads: &Threads, count: u32, work: impl Fn(u32) -> Result<R> + Sync) -> Result<Vec<R>> {
        let mut results = Vec::new();
        threads.for_each(0..count, work, |result| results.push(result))?;
        Ok(results)
    }

    #[test]
    fn nested_results_keep_their_order_and_the_first_error_wins() {
        let threads = Threads::new(3);
        let table = map(&threads, 300, |row| map(&threads, 50, |column| Ok(row * 50 + column))).unwrap();
        assert_eq!(table.concat(), (0..15_000).collect::<Vec<_>>());
        let small = |number: u32| {
            ensure!(number < 7, "{number}");
            Ok(())
        };
        assert_eq!(map(&threads, 50, small).unwrap_err().to_string(), "7");
    }

    #[test]
    fn inner_work_gets_the_threads_that_outer_work_leaves() {
        let threads = Threads::new(3);
        let arrived = AtomicUsize::new(0);
        let deadline = Instant::now() + Duration::from_secs(60);
        let meet_the_others = |_| {
            arrived.fetch_add(1, Relaxed);
            while arrived.load(Relaxed) < 3 {
                ensure!(Instant::now() < deadline, "the three did not run at once");
                thread::yield_now();
            }
            Ok(())
        };
        map(&threads, 2, |outer| map(&threads, 3 * outer, meet_the_others)).unwrap();
    }

    #[test]
    fn a_pipeline_keeps_the_order_of_its_items() {
        let mut results = Vec::new();
        Threads::new(3).pipeline(|push| (0..1000).for_each(push), |number| 2 * number, |result| results.push(result));
        assert_eq!(results, (0..2000).step_by(2).collect::<Vec<_>>());
    }
}
