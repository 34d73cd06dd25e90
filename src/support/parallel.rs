//! Work on several threads, with results in the order of their inputs.

use std::collections::VecDeque;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Mutex, PoisonError};
use std::thread;

use anyhow::{Context, Result};

/// Items per thread that may be waiting or finished at once. It bounds memory and open files.
const WINDOW: usize = 16;
const MAX_WINDOW: usize = 256;

/// The number of cores that this process may use.
pub fn cores() -> usize {
    thread::available_parallelism().map_or(1, usize::from)
}

/// An item, and where its result is to go.
struct Job<T, R> {
    item: T,
    reply: SyncSender<R>,
}

/// Runs `work` on several threads for each item that `produce` hands to its argument. `produce` and
/// `consume` run on the caller's thread, and `consume` gets the results in the order of the items.
pub fn pipeline<T: Send, R: Send>(
    threads: usize,
    produce: impl FnOnce(&mut dyn FnMut(T) -> Result<()>) -> Result<()>,
    work: impl Fn(T) -> R + Sync,
    mut consume: impl FnMut(R) -> Result<()>,
) -> Result<()> {
    if threads <= 1 {
        return produce(&mut |item| consume(work(item)));
    }
    let (sender, receiver) = mpsc::channel::<Job<T, R>>();
    let receiver = Mutex::new(receiver);
    let next_job = || receiver.lock().unwrap_or_else(PoisonError::into_inner).recv();
    let worker = || {
        while let Ok(job) = next_job() {
            // Once a result is not wanted, no later one is.
            if job.reply.send(work(job.item)).is_err() {
                break;
            }
        }
    };
    let window = (threads * WINDOW).min(MAX_WINDOW);
    thread::scope(|scope| {
        // Moved in here, so that it is dropped and the workers end before the scope waits for them.
        let sender = sender;
        for _ in 0..threads {
            thread::Builder::new().spawn_scoped(scope, worker).context("cannot start a thread; try --jobs 1")?;
        }
        let mut pending: VecDeque<Receiver<R>> = VecDeque::new();
        produce(&mut |item| {
            let (reply, result) = mpsc::sync_channel(1);
            sender.send(Job { item, reply }).ok().context("the workers have stopped")?;
            pending.push_back(result);
            let excess = pending.len().saturating_sub(window);
            pending.drain(..excess).try_for_each(|result| consume(result.recv()?))
        })?;
        pending.into_iter().try_for_each(|result| consume(result.recv()?))
    })
}
