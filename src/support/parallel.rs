//! Work on several threads, with results in the order of their inputs.

use std::collections::VecDeque;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result};

/// Items per thread that may be waiting or finished at once. It bounds memory and open files.
const WINDOW: usize = 16;
const MAX_WINDOW: usize = 256;

pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// `produce` hands items to its argument, `work` runs on the threads, and `consume` on the caller's.
pub fn pipeline<T: Send, R: Send>(
    threads: usize,
    produce: impl FnOnce(&mut dyn FnMut(T) -> Result<()>) -> Result<()>,
    work: impl Fn(T) -> R + Sync,
    mut consume: impl FnMut(R) -> Result<()>,
) -> Result<()> {
    if threads <= 1 {
        return produce(&mut |item| consume(work(item)));
    }
    let (sender, receiver) = mpsc::channel::<(T, SyncSender<R>)>();
    let receiver: Mutex<Receiver<(T, SyncSender<R>)>> = Mutex::new(receiver);
    let next = || receiver.lock().unwrap_or_else(PoisonError::into_inner).recv();
    let worker = || {
        // Once a result is not wanted, no later one is.
        while next().is_ok_and(|(item, reply)| reply.send(work(item)).is_ok()) {}
    };
    std::thread::scope(|scope| {
        let sender = sender;
        for _ in 0..threads {
            std::thread::Builder::new().spawn_scoped(scope, worker).context("cannot start a thread; try --jobs 1")?;
        }
        let mut pending: VecDeque<Receiver<R>> = VecDeque::new();
        produce(&mut |item| {
            let (reply, result) = mpsc::sync_channel(1);
            sender.send((item, reply)).ok().context("the workers have stopped")?;
            pending.push_back(result);
            let excess: usize = pending.len().saturating_sub((threads * WINDOW).min(MAX_WINDOW));
            pending.drain(..excess).try_for_each(|result| consume(result.recv()?))
        })?;
        pending.into_iter().try_for_each(|result| consume(result.recv()?))
    })
}

/// Stops at the first error.
pub fn try_map<T: Send, R: Send>(
    threads: usize,
    items: Vec<T>,
    work: impl Fn(T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let mut results: Vec<R> = Vec::with_capacity(items.len());
    let threads: usize = threads.min(items.len());
    pipeline(
        threads,
        |push| items.into_iter().try_for_each(push),
        work,
        |result| result.map(|value| results.push(value)),
    )?;
    Ok(results)
}
